use optask::prelude::*;

#[op_task(forward {
    y[i] = x[1..N];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
