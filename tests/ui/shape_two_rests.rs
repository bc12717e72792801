use optask::prelude::*;

#[op_task(forward {
    y[..] = x[..];
})]
pub struct Example {
    #[input([.., D, ..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

fn main() {}
