use optask::prelude::*;

#[op_task(forward {
    x[i] = 0.0;
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
