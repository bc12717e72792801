use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * scale;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(default = 1)]
    scale: f32,
}

fn main() {}
