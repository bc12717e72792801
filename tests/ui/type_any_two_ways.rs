use optask::prelude::*;

#[op_task(forward {
    y[i] = sqrt(x[x[i]]);
})]
pub struct Example {
    #[input([N], any)]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
