use optask::prelude::*;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[random([N])]
    noise: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Native for Example {
    fn forward(_: ExampleForward<'_>) -> Result<()> {
        Ok(())
    }
}

fn main() {}
