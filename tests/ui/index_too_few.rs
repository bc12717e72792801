use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
