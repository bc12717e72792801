use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
    if y[i] < 0.0 { y[i] = 0.0; }
    if ids[n] >= 0 { let at = ids[n]; y[at] = x[n]; }
    y[ids[n]] mean= x[n];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
