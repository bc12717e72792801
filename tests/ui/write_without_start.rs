use optask::prelude::*;

#[op_task(forward {
    y[ids[n]] max= x[n];
    if x[i] > 0.0 { z[i] = x[i]; }
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    z: Tensor,
}

fn main() {}
