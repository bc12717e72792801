use optask::prelude::*;

#[op_task(forward {
    y[i] = sum(|k| x[i + k].or(0.0));
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
