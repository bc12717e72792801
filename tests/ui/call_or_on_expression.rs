use optask::prelude::*;

#[op_task(forward {
    y[i] = (x[i - 1] * 2.0).or(0.0);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
