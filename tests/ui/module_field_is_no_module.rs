use optask::prelude::*;

pub struct Tokenizer;

#[derive(Module)]
pub struct Model {
    bias: Param,
    tokenizer: Tokenizer,
}

fn main() {}
