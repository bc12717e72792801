//! The start and the end of a job.

use std::fmt::Display;
use std::process::{ExitCode, Termination};

use super::World;
use crate::{Error, Result};

/// Where Open MPI, MPICH and its relatives, and MVAPICH give the number of ranks.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"];

/// `srun` sets this for a shell too, so one task alone is no sign of a job.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// Launchers that give no size give a rank.
const RANKS: [&str; 3] = ["PMIX_RANK", "PMI_RANK", "PALS_RANKID"];

/// What the environment says of the launcher that started this process.
pub(super) struct Launch {
    variable: &'static str,
    /// The job has at least this many ranks.
    pub ranks: usize,
}

impl Launch {
    pub fn find() -> Option<Self> {
        let read = |variable: &'static str, more: usize| {
            let number: usize = std::env::var(variable).ok()?.trim().parse().ok()?;
            Some(Self { variable, ranks: number.saturating_add(more) })
        };
        (SIZES.into_iter().find_map(|variable| read(variable, 0)))
            .or_else(|| read(SLURM_SIZE, 0).filter(|launch| launch.ranks > 1))
            .or_else(|| RANKS.into_iter().find_map(|variable| read(variable, 1)))
    }

    /// Says that each rank would work alone, and `why`.
    pub fn refusal(&self, why: &str) -> Error {
        Error::message(format!(
            "this process is one of several ranks, as {} shows, but {why}",
            self.variable
        ))
    }
}

/// Runs `body` on this rank, and gives what `main` should return. A process calls it once, first of all.
///
/// If `body` fails or panics on any rank, the job ends: the message is printed once, on standard error,
/// and the status is a failure. A rank that loses the others ends its process with an error, after
/// `OPTASK_RANK_TIMEOUT` seconds (300 by default).
///
/// ```
/// fn main() -> std::process::ExitCode {
///     optask::distributed::run(|world| -> optask::Result<()> {
///         println!("rank {} of {}", world.rank(), world.size());
///         Ok(())
///     })
/// }
/// ```
pub fn run<T: Termination, E: Display>(body: impl FnOnce(World) -> Result<T, E>) -> ExitCode {
    let body = |world| body(world).map(Termination::report).map_err(|error| error.to_string());
    let alone = match Launch::find() {
        #[cfg(feature = "mpi")]
        Some(launch) => return super::mpi::run(&launch, body),
        _ => World::current(),
    };
    alone.map_err(|error| error.to_string()).and_then(body).unwrap_or_else(fail)
}

pub(super) fn fail(message: impl Display) -> ExitCode {
    eprintln!("error: {message}");
    ExitCode::FAILURE
}
