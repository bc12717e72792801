use optask::prelude::*;

#[op_task(forward {
    y[i] = summ(|d| x[i, d]);
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
