use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i] + self.eps;
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(default = 1e-5)]
    eps: f32,
}

fn main() {}
