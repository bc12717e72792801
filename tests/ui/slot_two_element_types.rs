use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N], f32, f16)]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
