use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * i as f32;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
