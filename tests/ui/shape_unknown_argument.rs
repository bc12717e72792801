use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i * stride];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N / strid])]
    y: Tensor,
    #[arg]
    stride: usize,
}

fn main() {}
