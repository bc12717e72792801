use optask::prelude::*;

#[op_task(foward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
