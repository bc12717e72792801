use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
    y[i] -= 1.0;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
