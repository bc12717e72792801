use optask::prelude::*;

#[op_task(forward {
    let a[i] = if 0 <= i < N { 1.0 } else { 0.0 };
    let b[i] = if i > 0 and i < N { 1.0 } else { 0.0 };
    let c[i] = if i > 0 & i < N { 1.0 } else { 0.0 };
    let d[i] = if i > 0 { 1.0; } else { 0.0 };
    let e[i] = match i { 0 => 1.0, _ => 0.0 };
    y[i, j] = x[i, j];
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

fn main() {}
