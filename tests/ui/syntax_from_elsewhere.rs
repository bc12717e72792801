use optask::prelude::*;

#[op_task(forward {
    let a: f32 = 1.0;
    let b[i] = x[i, :];
    let c[i] = sum(|d in 0..D| x[i, d]);
    y[i, j] = x[i, j] / float(x.shape[1]);
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

fn main() {}
