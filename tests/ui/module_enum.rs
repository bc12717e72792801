use optask::prelude::*;

#[derive(Module)]
pub enum Layer {
    Bias(Param),
}

fn main() {}
