use optask::prelude::*;

#[op_task(
    forward {
        y[i] = x[i];
    },
    backward {
        x.grad[i] = y.grad[i];
    }
)]
pub struct Example {
    #[input([N], untrainable)]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
