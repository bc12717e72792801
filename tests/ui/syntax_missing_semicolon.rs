use optask::prelude::*;

#[op_task(forward {
    let t[i] = x[i] * x[i]
    y[i] = t[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
