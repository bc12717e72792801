use optask::prelude::*;

#[op_task(forward {
    let a[t] = b[t - 1].or(0.0) + x[t];
    let b[t] = a[t + 2].or(0.0) * x[t];
    let c[t] = d[t] + x[t];
    let d[t] = c[t] * x[t];
    let e[t] = y[t - 1].or(0.0) + x[t];
    let total = sum(|t| e[t]);
    y[t] = x[t] / total;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
