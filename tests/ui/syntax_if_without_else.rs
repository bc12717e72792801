use optask::prelude::*;

#[op_task(forward {
    y[i] = if x[i] > 0.0 { x[i] };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
