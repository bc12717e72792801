//! What a kernel is planned and built for, in a form that can be written down.

use std::env::consts::{ARCH, OS};
use std::fmt;
use std::path::Path;

use super::cuda::{self, Version, nvrtc};
use super::{cpu, settings};
use crate::base::Result;
use crate::emit::NVRTC_FLAGS;
use crate::ir::VectorUnit;
use crate::plan::{Cpu, Gpu, Machine, ProductLibrary};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Platform {
    Cpu { unit: VectorUnit, threads: usize, caches: [usize; 3] },
    Gpu { capability: Version, multiprocessors: usize, shared_bytes: usize, has_blas: bool },
}

/// Text for a compiler.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Generated(&'a str),
    /// The CUDA C of a native task, which gets NVRTC's defaults.
    Native(&'a str),
}

impl<'a> Source<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Generated(text) | Self::Native(text)) = self;
        text
    }
}

impl Platform {
    pub fn of_cpu(Cpu { unit, threads, caches, .. }: Cpu) -> Self {
        Self::Cpu { unit, threads, caches }
    }

    /// As plans see it. `library` speaks for its cuBLAS.
    pub fn machine(self, library: Option<&'static dyn ProductLibrary>) -> Machine {
        match self {
            Self::Cpu { unit, threads, caches } => Machine::Cpu(Cpu::new(unit, threads, caches)),
            Self::Gpu { capability, multiprocessors, shared_bytes, has_blas } => {
                let (has_groups, library) =
                    (capability == Version::HOPPER, library.filter(|_| has_blas));
                Machine::Cuda(Gpu {
                    multiprocessors,
                    shared_bytes,
                    has_groups,
                    library,
                    ..Gpu::H100
                })
            }
        }
    }

    /// Its name in `OPTASK_PREPARE`.
    pub fn name(self) -> String {
        match self {
            Self::Cpu { unit, .. } => settings::unit_name(unit).to_owned(),
            Self::Gpu { capability, .. } => capability.architecture(),
        }
    }

    /// One line that identifies this machine's compiler for it, or why there is none.
    pub fn compiler(self) -> Result<String> {
        match self {
            Self::Cpu { .. } => cpu::cc::identity(),
            Self::Gpu { capability, .. } => nvrtc::identity(capability),
        }
    }

    /// What the compiler is told for `source`.
    pub fn flags(self, source: Source<'_>) -> Vec<String> {
        match (self, source) {
            (Self::Cpu { unit, .. }, _) => cpu::cc::flags(unit),
            (Self::Gpu { capability, .. }, Source::Generated(_)) => {
                nvrtc::flags(NVRTC_FLAGS, capability)
            }
            (Self::Gpu { capability, .. }, Source::Native(_)) => nvrtc::flags(&[], capability),
        }
    }

    /// Has the compiler write the code of `source` to `path`.
    pub fn compile(self, source: &str, flags: &[String], path: &Path) -> Result<()> {
        match self {
            Self::Cpu { .. } => cpu::cc::build(source, flags, path),
            Self::Gpu { .. } => nvrtc::build(source, flags, path),
        }
    }

    /// Whether both are processors, or both GPUs.
    pub fn is_like(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    /// How far `other` is from this platform, which is the machine's own, or why the code that `compiler`
    /// makes for it cannot run here. Only speed depends on threads, caches and multiprocessors.
    pub fn distance(self, other: Self, compiler: &str) -> Result<Vec<usize>, String> {
        match (self, other) {
            (
                Self::Cpu { unit: own_unit, threads: own_threads, caches: own_caches },
                Self::Cpu { unit, threads, caches },
            ) => {
                let is_fixed = settings::variable("OPTASK_VECTOR").is_some();
                match settings::vector_units().iter().position(|&known| known == unit) {
                    None => Err("this processor lacks that vector unit".to_owned()),
                    Some(_) if is_fixed && unit != own_unit => {
                        Err(format!("OPTASK_VECTOR is {}", self.name()))
                    }
                    // Caches can change the order of a sum, so they decide before the threads do. A plan for
                    // too few threads leaves some idle, and one for too many only has smaller tasks.
                    Some(narrowness) => {
                        let by_threads =
                            [(threads < own_threads).into(), threads.abs_diff(own_threads)];
                        Ok([&[narrowness, (caches != own_caches).into()][..], &caches, &by_threads]
                            .concat())
                    }
                }
            }
            (
                Self::Gpu {
                    capability: own_capability,
                    multiprocessors: own_count,
                    shared_bytes: own_bytes,
                    has_blas: finds_blas,
                },
                Self::Gpu { capability, multiprocessors, shared_bytes, has_blas },
            ) => {
                if capability != own_capability {
                    return Err(format!("this GPU is {}", self.name()));
                }
                if shared_bytes > own_bytes {
                    return Err("this GPU has less shared memory".to_owned());
                }
                cuda::check_driver(compiler)?;
                if has_blas && !finds_blas {
                    return Err(
                        "they call cuBLAS, and `optask doctor` says why it is missing".into()
                    );
                }
                Ok(vec![(has_blas != finds_blas).into(), multiprocessors.abs_diff(own_count)])
            }
            _ => Err("they are for another device".to_owned()),
        }
    }

    /// The inverse of `to_string`, except for processors of another system.
    pub fn parse(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.split([' ', '=', ',']));
        let positive = |word: &str| word.parse::<u32>().ok().filter(|&it| it > 0).map(|it| it as _);
        let platform = match words[..] {
            [unit, "threads", threads, "caches", first, second, third, _] => Self::Cpu {
                unit: settings::unit_called(unit)?,
                threads: positive(threads)?,
                caches: [positive(first)?, positive(second)?, positive(third)?],
            },
            [name, "multiprocessors", count, "shared", bytes, "cublas", has_blas] => Self::Gpu {
                capability: Version::of_architecture(name)?,
                multiprocessors: positive(count)?,
                shared_bytes: positive(bytes)?,
                has_blas: has_blas.parse().ok()?,
            },
            _ => return None,
        };
        (platform.to_string() == text).then_some(platform)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        match self {
            Self::Cpu { threads, caches: [first, second, third], .. } => {
                write!(f, "{name} threads={threads} caches={first},{second},{third} {ARCH}-{OS}")
            }
            Self::Gpu { multiprocessors: count, shared_bytes, has_blas, .. } => {
                write!(f, "{name} multiprocessors={count} shared={shared_bytes} cublas={has_blas}")
            }
        }
    }
}
