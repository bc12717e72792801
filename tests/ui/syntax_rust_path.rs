use optask::prelude::*;

#[op_task(forward {
    y[i] = max(x[i], f32::MIN);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
