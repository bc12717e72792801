use optask::prelude::*;

#[op_task(forward {
    let a[i] = x[i] ^ 2.0;
    let b[i] = (x[i] > 0.0) & (i > 0);
    let c[i] = x[i] << 1;
    let d[i] = any(|k| x[k] * x[i]);
    y[i] = !x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
