use optask::prelude::*;

#[op_task(forward {
    y[i, j] = x[i, j];
}, backward {
    x.grad[i, j] = dy[i, j];
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[output([N, D])]
    y: Tensor,
}

fn main() {}
