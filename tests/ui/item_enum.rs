use optask::prelude::*;

#[op_task(forward { y[i] = x[i]; })]
pub enum Activation {
    Relu(Tensor),
    Tanh(Tensor),
}

fn main() {}
