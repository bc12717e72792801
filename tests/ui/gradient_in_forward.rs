use optask::prelude::*;

#[op_task(forward {
    y[i] = x.grad[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
