use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] * gain;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[weight([N])]
    gain: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
