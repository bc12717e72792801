use optask::prelude::*;

#[derive(Clone)]
pub struct Mode;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    mode: Mode,
}

impl Native for Example {
    fn forward(_: ExampleForward<'_>) -> Result<()> {
        Ok(())
    }
}

fn main() {}
