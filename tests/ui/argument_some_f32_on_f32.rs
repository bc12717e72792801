use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] + eps;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(some_f32)]
    eps: f32,
}

fn main() {}
