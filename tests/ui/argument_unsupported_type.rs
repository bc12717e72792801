use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * scale;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    scale: u32,
}

fn main() {}
