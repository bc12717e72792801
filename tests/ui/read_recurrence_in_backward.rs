use optask::prelude::*;

#[op_task(
    forward { y[t] = x[t] + sum(|j: 0..t| y[j]); },
    backward { x.grad[t] = y.grad[t] + sum(|j: t + 1..N| x.grad[j]); }
)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
