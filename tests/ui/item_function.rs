use optask::prelude::*;

#[op_task(forward { y[i] = x[i]; })]
pub fn copy(x: Tensor) -> Tensor {
    x
}

fn main() {}
