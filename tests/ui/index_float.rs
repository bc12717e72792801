use optask::prelude::*;

#[op_task(forward {
    y[i] = x[positions[i]];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([N])]
    positions: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
