//! Training on several processes and machines. The guide is `docs/distributed.md`.
//!
//! A program that uses this module runs as one process, unless it was built with the feature `mpi` and
//! started by `mpirun` or `srun`.

mod batch_norm;
mod buckets;
#[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "its tests need no MPI"))]
mod cores;
mod data_parallel;
mod launch;
#[cfg(feature = "mpi")]
mod mpi;
mod operators;
mod owners;
mod states;
mod world;

pub(crate) use batch_norm::normalise_over_ranks;
pub use data_parallel::DataParallel;
pub use launch::run;
pub use operators::{Combine, Reduction, Repartition, Replicate};
pub(crate) use owners::Owners;
pub use world::World;
