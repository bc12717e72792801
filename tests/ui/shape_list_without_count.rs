use optask::prelude::*;

#[op_task(forward {
    y[..] = sum(|l| xs[l, ..]);
})]
pub struct Example {
    #[input([..])]
    xs: Vec<Tensor>,
    #[output([..])]
    y: Tensor,
}

fn main() {}
