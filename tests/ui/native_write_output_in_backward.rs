use optask::prelude::*;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Native for Example {
    fn forward(_: ExampleForward<'_>) -> Result<()> {
        Ok(())
    }
}

impl NativeBackward for Example {
    fn backward(mut task: ExampleBackward<'_>) -> Result<()> {
        task.y.set(0, 1.0f32)
    }
}

fn main() {}
