use optask::prelude::*;

#[op_task(forward {
    y[i] = if apply { -x[i] } else { x[i] };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(default = true)]
    apply: bool,
}

fn main() {}
