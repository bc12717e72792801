use optask::prelude::*;

#[derive(Module)]
pub struct Layer {
    #[module(ignore)]
    bias: Param,
}

fn main() {}
