use optask::prelude::*;

#[op_task(forward {
    y[.., d] = x[d];
})]
pub struct Example {
    #[input([.., D])]
    x: Tensor,
    #[output([.., D])]
    y: Tensor,
}

fn main() {}
