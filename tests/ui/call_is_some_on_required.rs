use optask::prelude::*;

#[op_task(forward {
    y[i] = if x.is_some() { x[i] } else { 0.0 };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
