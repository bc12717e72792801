use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N], any)]
    y: Tensor,
}

fn main() {}
