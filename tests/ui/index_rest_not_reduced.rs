use optask::prelude::*;

#[op_task(forward {
    loss[] = x[..];
})]
pub struct Example {
    #[input([..])]
    x: Tensor,
    #[output([])]
    loss: Tensor,
}

fn main() {}
