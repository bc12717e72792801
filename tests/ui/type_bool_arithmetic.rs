use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * mask[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([N], bool)]
    mask: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
