use optask::prelude::*;

pub const SCALE: f32 = 2.0;

#[op_task(forward {
    let a[i] = sum(|d: usize| x[i, d]);
    let b[i] = max(x[i, 0], NEG_INFINITY) / float(x.len());
    y[i, j] = powi(x[i, j], 2.0) * SCALE;
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

fn main() {}
