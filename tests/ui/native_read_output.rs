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
        let first = task.y.floats()?[0];
        task.y.set(0, first + 1.0)
    }
}

fn main() {}
