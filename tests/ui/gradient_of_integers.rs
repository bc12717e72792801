use optask::prelude::*;

#[op_task(
    forward {
        y[i] = x[ids[i]];
    },
    backward {
        ids.grad[i] = y.grad[i];
    }
)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
