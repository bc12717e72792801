use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N], optional)]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
