use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] + bias[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[weight([N])]
    bias: Option<Tensor>,
    #[output([N])]
    y: Tensor,
}

fn main() {}
