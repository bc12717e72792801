use optask::prelude::*;

fn main() -> Result<()> {
    Tensor::from_slice(&[1f64, 2.0], &[2])?;
    Tensor::full(&[2], 1f64)?;
    Tensor::new([1f64, 2.0])?;
    Ok(())
}
