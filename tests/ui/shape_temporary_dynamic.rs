use optask::prelude::*;

#[op_task(forward {
    let head[i: count] = x[i];
    y[i] = head[i].or(0.0);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(dynamic)]
    count: usize,
}

fn main() {}
