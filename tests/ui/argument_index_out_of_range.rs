use optask::prelude::*;

#[op_task(forward {
    y[i] = x[i + shift[2]].or(0.0);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    shift: [i64; 2],
}

fn main() {}
