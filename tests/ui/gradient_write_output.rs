use optask::prelude::*;

#[op_task(
    forward {
        y[i] = x[i];
    },
    backward {
        y.grad[i] = x[i];
    }
)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
