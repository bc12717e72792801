use optask::prelude::*;

#[op_task(require(x[0] > 0.0), forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
