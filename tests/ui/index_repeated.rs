use optask::prelude::*;

#[op_task(forward {
    y[i, i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N, N])]
    y: Tensor,
}

fn main() {}
