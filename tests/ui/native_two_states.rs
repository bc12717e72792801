use optask::prelude::*;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[state]
    sines: Vec<f32>,
    #[state]
    cosines: Vec<f32>,
}

impl Native for Example {
    fn forward(_: ExampleForward<'_>) -> Result<()> {
        Ok(())
    }
}

fn main() {}
