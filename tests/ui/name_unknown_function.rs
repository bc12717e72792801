use optask::prelude::*;

#[op_task(forward {
    y[i] = sigmod(x[i]);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
