use optask::prelude::*;

#[op_task(forward {
    y[..] = sum(|i| x[i]);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

fn main() {}
