use optask::prelude::*;

#[op_task(forward {
    y[i] = if x[i] { 1.0 } else { 0.0 };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
