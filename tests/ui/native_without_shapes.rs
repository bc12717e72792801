use optask::prelude::*;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output]
    y: Tensor,
}

impl Native for Example {
    fn forward(_: ExampleForward<'_>) -> Result<()> {
        Ok(())
    }
}

fn main() {}
