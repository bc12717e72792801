use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] + eps;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    eps: f32,
}

fn main() {}
