use optask::prelude::*;

#[op_task(forward {
    y[t] = y[t - 1].or(0.0) + x[t];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
