use optask::prelude::*;

#[op_task(forward {
    y[i] = clamp(x[i], 0.0);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
