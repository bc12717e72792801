use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * noise[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[random([N], f16)]
    noise: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
