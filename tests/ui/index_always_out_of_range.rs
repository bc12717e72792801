use optask::prelude::*;

#[op_task(forward {
    y[i, j] = x[-1, j] + x[N, j] + x[i, 3] + x[-1, j].or(0.0);
    y[i, 3] += 1.0;
})]
pub struct Example {
    #[input([N, 3])]
    x: Tensor,
    #[output([N, 3])]
    y: Tensor,
}

fn main() {}
