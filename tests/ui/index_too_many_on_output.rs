use optask::prelude::*;

#[op_task(forward {
    y[i, j] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
