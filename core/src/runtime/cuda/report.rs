//! Says which of NVIDIA's libraries and GPUs this machine has.

use super::driver::{self, Properties};
use super::verdict::Verdict;
use super::{backend, blas, graph, nccl, nvrtc};
use crate::base::{Device, Error, Result};
use crate::plan::{Feature, Features};
use crate::runtime::settings;

pub fn findings() -> Vec<(String, Result<String>)> {
    let driver = driver::version().map(|version| match version < graph::OLDEST_DRIVER {
        true => format!("CUDA {version}; steps replay as graphs from {} on", graph::OLDEST_DRIVER),
        false => format!("CUDA {version}"),
    });
    let blas = blas::release().map(|release| release.description.clone()).map_err(|problem| {
        Error::message(format!(
            "{problem}, so plain matrix products use slower, generated kernels. Install the CUDA \
             toolkit, or `pip install nvidia-cublas` (`nvidia-cublas-cu12` for a CUDA 12 driver), and \
             put the folder of libcublas first on LD_LIBRARY_PATH"
        ))
    });
    let mut findings = vec![
        ("NVIDIA driver".to_owned(), driver),
        ("NVRTC".to_owned(), nvrtc::description()),
        ("cuBLAS".to_owned(), blas),
        ("NCCL".to_owned(), nccl::version()),
    ];
    // With a driver and no GPU, the attempt to open the first says why.
    let count = driver::device_count().map_or(0, |count| count.max(1));
    for ordinal in 0..count {
        findings.push((Device::Cuda(ordinal).to_string(), describe(ordinal)));
        if backend(ordinal).is_ok() {
            findings
                .extend(Features::ALL.iter().map(|it| (it.name().to_owned(), check(ordinal, it))));
        }
    }
    findings
}

fn check(ordinal: usize, feature: Feature) -> Result<String> {
    if settings::avoided()?.contains(feature) {
        return Ok("not used: OPTASK_AVOID names it".to_owned());
    }
    let cuda = backend(ordinal)?;
    match cuda.verdict(feature, &cuda.kernels.supplies()[0], true)? {
        Verdict::Passed => Ok("agrees with the plain plan".to_owned()),
        Verdict::Unchecked(why) => Ok(format!("not checked: {why}")),
        Verdict::Failed(why) => Err(Error::message(why)),
    }
}

fn describe(ordinal: usize) -> Result<String> {
    backend(ordinal)?;
    let Properties { name, capability, memory_bytes, multiprocessors, .. } =
        Properties::of(ordinal)?;
    let gibibytes = memory_bytes as f64 / f64::from(1 << 30);
    Ok(format!(
        "{name}, compute capability {capability}, {multiprocessors} multiprocessors, {gibibytes:.0} GiB"
    ))
}
