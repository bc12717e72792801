use optask::prelude::*;

#[op_task(forward {
    let a[t] = b[t - 1].or(1.0);
    let b[t] = a[t] * 2.0;
    y[t] = b[t] * x[t];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
