use optask::prelude::*;

#[op_task(native)]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Native for Example {
    fn forward(mut task: ExampleForward<'_>) -> Result<()> {
        task.x.set(0, 1.0f32)
    }
}

fn main() {}
