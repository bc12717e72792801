use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([count])]
    y: Tensor,
    #[arg(dynamic)]
    count: usize,
}

fn main() {}
