//! Which GPU the simulator claims to be, and the environment variables that change it.

use std::ffi::c_char;
use std::path::PathBuf;

use super::defect::Defect;
use super::status::{Code, Error, Outcome, refuse};
use super::{Out, export, put};
use crate::device::Device;
use crate::launch::{DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_GRID, MAX_THREADS};

const DRIVER_VERSION: i32 = 13_000;
pub(super) const REGISTERS_PER_BLOCK: u32 = 65_536;

pub(super) struct Settings {
    pub architecture: u32,
    multiprocessors: u32,
    /// The most shared memory that a block may opt in to.
    pub shared_bytes: usize,
    pub counter_log: Option<PathBuf>,
    /// How many more launches and cuBLAS calls there are up to the one that is made to fail.
    pub until_failure: Option<u64>,
    /// Whether cuBLASLt finds an algorithm for a product.
    pub has_algorithms: bool,
    pub defect: Option<Defect>,
}

impl Settings {
    pub fn from_environment(device: &mut Device) -> Outcome<Self> {
        device.capacity = number("OPTASK_SIM_MEMORY")?.unwrap_or(device.capacity as u64) as usize;
        device.step_limit = number("OPTASK_SIM_STEPS")?.unwrap_or(device.step_limit);
        for detector in std::env::var("OPTASK_SIM_ALLOW").unwrap_or_default().split_terminator(',')
        {
            match detector {
                "races" => device.detect_races = false,
                "uninitialised" => device.detect_uninitialised = false,
                _ => {
                    return refuse(
                        Code::INVALID_VALUE,
                        format!(
                            "OPTASK_SIM_ALLOW takes `races` and `uninitialised`, not `{detector}`"
                        ),
                    );
                }
            }
        }
        let (architecture, multiprocessors, shared_bytes) = match number("OPTASK_SIM_ARCH")? {
            Some(80) => (80, 108, 163 << 10),
            Some(90) | None => (90, 132, 227 << 10),
            Some(other) => {
                return refuse(
                    Code::INVALID_VALUE,
                    format!("OPTASK_SIM_ARCH is 80 or 90, not {other}"),
                );
            }
        };
        let counter_log = std::env::var_os("OPTASK_SIM_COUNTERS").map(PathBuf::from);
        Ok(Self {
            architecture,
            multiprocessors,
            shared_bytes,
            counter_log,
            until_failure: number("OPTASK_SIM_FAIL")?,
            has_algorithms: number("OPTASK_SIM_ALGORITHMS")? != Some(0),
            defect: std::env::var("OPTASK_SIM_DEFECT")
                .ok()
                .map(|it| Defect::parse(&it))
                .transpose()?,
        })
    }

    /// The numbers are those of `CUdevice_attribute`.
    fn attribute(&self, attribute: usize) -> Option<u32> {
        Some(match attribute {
            1 => MAX_THREADS,
            2..=4 => MAX_BLOCK[attribute - 2],
            5..=7 => MAX_GRID[attribute - 5],
            8 => DEFAULT_SHARED_BYTES as u32,
            9 => 64 << 10,                  // constant memory
            10 => 32,                       // warp size
            12 | 82 => REGISTERS_PER_BLOCK, // for a block, and for a multiprocessor
            16 => self.multiprocessors,
            17 | 18 => 0,   // no watchdog, not integrated
            38 => 40 << 20, // L2 cache
            39 => 2048,     // threads on a multiprocessor
            41 => 1,        // unified addressing
            75 => self.architecture / 10,
            76 => self.architecture % 10,
            81 => self.shared_bytes as u32 + 1024, // on a multiprocessor
            83 | 95 => 0,                          // no managed memory, no cooperative launch
            97 => self.shared_bytes as u32,
            106 => 32, // blocks on a multiprocessor
            115 => 1,  // stream-ordered allocation
            _ => return None,
        })
    }
}

pub(super) fn number(variable: &str) -> Outcome<Option<u64>> {
    let parse = |text: String| {
        let message = format!("{variable} must be a whole number, not `{text}`");
        text.parse().map_err(|_| Error::new(Code::INVALID_VALUE, message))
    };
    std::env::var(variable).ok().map(parse).transpose()
}

fn device_count() -> Outcome<i32> {
    Ok(number("OPTASK_SIM_GPUS")?.map_or(1, |count| count as i32))
}

pub(super) fn check_device(device: i32) -> Outcome {
    match device_count()? {
        count if (0..count).contains(&device) => Ok(()),
        count => refuse(Code::INVALID_DEVICE, format!("there is no device {device} among {count}")),
    }
}

export! { call(_):
    fn cuDriverGetVersion(out: Out<i32>) {
        put(out, number("OPTASK_SIM_DRIVER")?.map_or(DRIVER_VERSION, |version| version as i32))
    }
}

export! { with_driver(_):
    fn cuDeviceGetCount(out: Out<i32>) {
        put(out, device_count()?)
    }

    fn cuDeviceGet(out: Out<i32>, ordinal: i32) {
        check_device(ordinal)?;
        put(out, ordinal)
    }
}

export! { with_driver(driver):
    fn cuDeviceGetName(out: *mut c_char, capacity: i32, device: i32) {
        check_device(device)?;
        if out.is_null() || capacity < 1 {
            return refuse(Code::INVALID_VALUE, "there is no room for the name");
        }
        // A program may remember what a model of GPU gets wrong, so one that is made to fail is another model.
        let is_failing = ["OPTASK_SIM_FAIL", "OPTASK_SIM_STEPS"].iter().any(|it| std::env::var_os(it).is_some());
        let flaw = std::env::var("OPTASK_SIM_DEFECT").ok().or(is_failing.then(|| "failing".to_owned()));
        let flaw = flaw.map(|flaw| format!(", {flaw}")).unwrap_or_default();
        let mut name =
            format!("optask simulator (sm_{}{flaw})", driver.settings.architecture).into_bytes();
        name.truncate(capacity as usize - 1);
        name.push(0);
        // SAFETY: the caller gives room for `capacity` bytes.
        unsafe { out.copy_from(name.as_ptr().cast(), name.len()) };
        Ok(())
    }

    fn cuDeviceGetAttribute(out: Out<u32>, attribute: u32, device: i32) {
        check_device(device)?;
        match driver.settings.attribute(attribute as usize) {
            Some(value) => put(out, value),
            None => refuse(
                Code::NOT_SUPPORTED,
                format!("device attribute {attribute} is not simulated"),
            ),
        }
    }

    fn cuDeviceTotalMem_v2(out: Out<usize>, device: i32) {
        check_device(device)?;
        put(out, driver.device.capacity)
    }
}
