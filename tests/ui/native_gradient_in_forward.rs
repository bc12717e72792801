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
        task.y.set(0, task.x.grad.floats()?[0])
    }
}

fn main() {}
