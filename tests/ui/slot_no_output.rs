use optask::prelude::*;

#[op_task(forward {
    let total = sum(|i| x[i]);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
}

fn main() {}
