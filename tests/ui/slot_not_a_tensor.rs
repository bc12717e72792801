use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * scale[];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([])]
    scale: f32,
    #[output([N])]
    y: Tensor,
}

fn main() {}
