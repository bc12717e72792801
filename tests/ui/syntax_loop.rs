use optask::prelude::*;

#[op_task(forward {
    for i in 0..N { y[i] = x[i]; }
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
