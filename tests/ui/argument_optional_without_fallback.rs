use optask::prelude::*;

#[op_task(forward {
    y[i] = min(x[i], limit);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    limit: Option<f32>,
}

fn main() {}
