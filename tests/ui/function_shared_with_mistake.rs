use optask::prelude::*;

optask::functions! {
    mod curves {
        fn square(v: f32) { v * v }
    }
}

optask::functions! {
    fn cube(v) { v * v * v }
}

#[op_task(use curves, forward { y[i] = square(x[i]); })]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
