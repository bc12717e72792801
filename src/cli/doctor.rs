//! `optask doctor`

use crate::__private::{builds_kernels, findings};
use crate::{Device, Error, Result, Tensor};

/// Most machines lack something, so this fails only if the default device does not work.
pub fn execute() -> Result<()> {
    for (subject, outcome) in findings() {
        let text = outcome.unwrap_or_else(|error| format!("NO: {error}"));
        super::print(&format!("{subject:16}{text}\n"))?;
    }
    let device = Device::current()?;
    // What a program has shipped does not include the kernel below.
    if !builds_kernels(device)? {
        let text = format!("{device}, which runs only the kernels that were built before");
        return super::print(&format!("{:16}{text}\n", "default device"));
    }
    let total: f32 = (Tensor::from_slice(&[1f32, 2.0], &[2])? * 3.0)?.to_vec::<f32>()?.iter().sum();
    if total != 9.0 {
        return Err(Error::message(format!("{device} computed 1 * 3 + 2 * 3 as {total}")));
    }
    super::print(&format!("{:16}{device}, which built and ran a kernel\n", "default device"))
}
