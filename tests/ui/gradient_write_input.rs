use optask::prelude::*;

#[op_task(
    forward {
        y[i] = x[i];
    },
    backward {
        x[i] = y.grad[i];
    }
)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
