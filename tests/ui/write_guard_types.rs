use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
    let seen[i: N] = false;
    if ids[n] { y[ids[n]] min= x[n]; seen[ids[n]] = true; }
    seen[ids[n]] max= true;
    y[ids[n]] = y[n];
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
