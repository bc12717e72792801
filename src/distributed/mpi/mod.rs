//! A job on MPI: its start, its small messages and its end.
//!
//! Collectives come from the `Lane`'s thread while it has any, and else from the one that holds the session.
//! They take turns at MPI with the `Heartbeat`. An error inside MPI ends the job, which is MPI's default.

mod collectives;
mod heartbeat;
mod lane;
mod waiting;
mod watchdog;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi::{Count, Threading};

use super::launch::{Launch, fail};
use super::{World, cores};
use crate::__private::ranks::{Job, Place, Transport};
use heartbeat::Heartbeat;
use lane::Lane;
use waiting::{complete, in_turn};
use watchdog::{Phase, Watchdog};

/// How long a rank that has failed waits for the others to hear of it, before it ends the job by force.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Mpi {
    /// When this rank failed, and what it will say if it has to end the job.
    failure: OnceLock<(Instant, String)>,
}

/// Runs `body` as one rank of the job that `launch` started.
pub(super) fn run(
    launch: &Launch,
    body: impl FnOnce(World) -> Result<ExitCode, String>,
) -> ExitCode {
    let watched = |watchdog: Watchdog| {
        let status = run_watched(launch, &watchdog, body);
        watchdog.enter(Phase::Over);
        status
    };
    Watchdog::spawn().map_or_else(fail, watched)
}

fn run_watched(
    launch: &Launch,
    watchdog: &Watchdog,
    body: impl FnOnce(World) -> Result<ExitCode, String>,
) -> ExitCode {
    // Dropping it ends MPI, which waits for all ranks. So no rank exits before the message is out.
    let Some((_universe, threading)) = mpi::initialize_with_threading(Threading::Serialized) else {
        return fail("MPI has been started before, and `distributed::run` must start it itself");
    };
    let place = place();
    if place.size < launch.ranks {
        return fail(launch.refusal(
            "MPI has not connected them; use the `mpirun` of the MPI that it was built with, or `srun --mpi=pmix`",
        ));
    }
    if threading < Threading::Serialized {
        return fail("this MPI library does not support MPI_THREAD_SERIALIZED, which optask needs");
    }
    let (rank, transport) = (place.rank, &*Box::leak(Box::<Mpi>::default()));
    let threads =
        Heartbeat::spawn(watchdog.clone()).and_then(|heartbeat| Ok((heartbeat, Lane::spawn()?)));
    let (heartbeat, lane) = threads.unwrap_or_else(|error| {
        fail(format!("rank {rank}: cannot start a thread: {error}"));
        transport.abort()
    });
    watchdog.enter(Phase::Running { rank });
    let job = Job::join(place, transport, lane);

    let outcome = catch_unwind(AssertUnwindSafe(|| body(World { job: Some(job) })));
    let outcome = outcome.unwrap_or_else(|panic| Err(describe_panic(&*panic)));
    if let Err(message) = &outcome {
        transport.failure.get_or_init(|| (Instant::now(), format!("rank {rank}: {message}")));
    }
    let session = job.session().unwrap_or_else(|error| job.abort(&error.to_string()));
    let status = match session.leave(outcome.clone().err()) {
        Some(message) if rank == 0 => fail(message),
        Some(_) => ExitCode::FAILURE,
        None => outcome.unwrap_or(ExitCode::FAILURE),
    };
    heartbeat.stop();
    watchdog.enter(Phase::Ending);
    status
}

fn describe_panic(panic: &dyn Any) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("(no message)"))
}

fn place() -> Place {
    let world = SimpleCommunicator::world();
    let local = world.split_shared(world.rank());
    let masks = gather_among(&local, &cores::allowed("self"));
    let local_rank = local.rank() as usize;
    let (cores, warning) = cores::share(&masks, local_rank);
    let (rank, size) = (world.rank() as usize, world.size() as usize);
    let warning = warning.filter(|_| rank == 0);
    Place { rank, size, local_rank, local_size: masks.len(), cores, warning }
}

fn gather_among(ranks: &SimpleCommunicator, bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut lengths: Vec<Count> = vec![0; in_turn(|| ranks.size()) as usize];
    // The address of an empty slice is 1, which Open MPI takes for `MPI_IN_PLACE`.
    let bytes = &[bytes, &[0]].concat()[..];
    let length = bytes.len() as Count;
    scope(|scope| {
        let lengths = &mut lengths[..];
        complete(0, &|| true, || ranks.immediate_all_gather_into(scope, &length, lengths));
    });
    let starts = Vec::from_iter(
        lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))),
    );
    let mut all = vec![0; lengths.iter().sum::<Count>() as usize];
    let (total, parts) =
        (all.len(), &mut PartitionMut::new(&mut all[..], &lengths[..], &starts[..]));
    scope(|scope| {
        complete(total, &|| true, || ranks.immediate_all_gather_varcount_into(scope, bytes, parts))
    });
    let part =
        |(&start, &length): (&Count, &Count)| all[start as usize..][..length as usize - 1].to_vec();
    starts.iter().zip(&lengths).map(part).collect()
}

impl Mpi {
    fn abort_if_overdue(&self) {
        if let Some((since, message)) = self.failure.get()
            && since.elapsed() > GRACE
        {
            fail(message);
            self.abort();
        }
    }
}

impl Transport for Mpi {
    /// This is where ranks wait for each other, perhaps for long.
    fn is_unanimous(&self, word: u64) -> bool {
        self.abort_if_overdue();
        let (own, mut any) = ([word, !word], [0u64; 2]);
        scope(|scope| {
            let (world, or) = (SimpleCommunicator::world(), SystemOperation::bitwise_or());
            let (any, is_urgent) = (&mut any[..], || {
                self.abort_if_overdue();
                true
            });
            complete(0, &is_urgent, || world.immediate_all_reduce_into(scope, &own[..], any, or));
        });
        // No bit was 1 on one rank and 0 on another.
        any[0] & any[1] == 0
    }

    fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        gather_among(&SimpleCommunicator::world(), bytes)
    }

    fn abort(&self) -> ! {
        in_turn(|| SimpleCommunicator::world().abort(1))
    }
}
