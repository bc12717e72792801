use optask::prelude::*;

#[op_task(forward {
    y[k] = x[k];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([k])]
    y: Tensor,
    #[arg]
    k: usize,
}

fn main() {}
