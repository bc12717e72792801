use optask::prelude::*;

#[op_task(forward {
    y[i, j] = sum(|k| a[i, k] * b[k, j]);
})]
pub struct Example {
    #[input([M, K])]
    a: Tensor,
    #[input([L, N])]
    b: Tensor,
    #[output([M, N])]
    y: Tensor,
}

fn main() {}
