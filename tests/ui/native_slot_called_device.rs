use optask::prelude::*;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    device: usize,
}

impl Native for Example {
    fn forward(_: ExampleForward<'_>) -> Result<()> {
        Ok(())
    }
}

fn main() {}
