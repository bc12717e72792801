use optask::prelude::*;

#[op_task(compose, forward {
    y[i] = x[i];
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Compose for Example {
    fn compose(&self) -> Result<Tensor> {
        Ok(self.x.clone())
    }
}

fn main() {}
