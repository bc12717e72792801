use optask::prelude::*;

#[op_task(forward {
    let ramp[t] = float(t);
    y[i] = x[i] * ramp[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
