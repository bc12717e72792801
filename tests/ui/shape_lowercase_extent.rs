use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([batch])]
    x: Tensor,
    #[output([batch])]
    y: Tensor,
}

fn main() {}
