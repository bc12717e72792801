use optask::prelude::*;

#[op_task(forward {
    fn spare(v) { log(v) }
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
