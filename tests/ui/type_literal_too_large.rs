use optask::prelude::*;

#[op_task(forward {
    y[i] = min(x[i], 1e100);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
