use optask::prelude::*;

#[op_task(compose, backward { x.grad[i] = y.grad[i]; })]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
