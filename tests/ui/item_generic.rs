use optask::prelude::*;

#[op_task(forward { y[i] = x[i]; })]
pub struct Scale<T> {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    factor: T,
}

fn main() {}
