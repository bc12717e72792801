use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] + w[i] + b[i];
})]
pub struct Example {
    #[input([N])]
    x: &Tensor,
    #[weight(shape = [N])]
    w: Tensor,
    #[weight([N], double)]
    b: Tensor,
    #[output([-1])]
    y: Tensor,
}

fn main() {}
