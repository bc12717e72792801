use optask::prelude::*;

#[op_task(forward { y[i] = x[i]; })]
pub struct Copy(#[input([N])] Tensor, #[output([N])] Tensor);

fn main() {}
