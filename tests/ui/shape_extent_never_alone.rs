use optask::prelude::*;

#[op_task(forward {
    y[i] = x[2 * i];
})]
pub struct Example {
    #[input([2 * N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
