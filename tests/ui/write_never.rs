use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([])]
    total: Tensor,
}

fn main() {}
