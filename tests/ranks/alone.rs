//! What needs no MPI.

use std::process::ExitCode;

use optask::__private::ranks::{Communicator, Job, Place, Transfer, Transport};
use optask::distributed::{self, DataParallel, World};
use optask::prelude::*;
use optask::{Error, profile};

use crate::{again, assert_mentions, every_scenario, if_child, outputs};

#[test]
fn a_program_for_many_ranks_runs_as_one_process() {
    let status = distributed::run(|world| Device::Reference.scope(|| every_scenario(world)));
    assert_eq!(status, ExitCode::SUCCESS);
}

#[test]
fn ranks_that_are_not_connected_refuse_to_train_copies() {
    if_child(|| match cfg!(feature = "mpi") {
        true => DataParallel::new(&()).map(|_| ExitCode::SUCCESS).unwrap(),
        false => distributed::run(|_| Ok::<_, Error>(())),
    });
    let advice = if cfg!(feature = "mpi") { "distributed::run" } else { "feature `mpi`" };
    for (variable, value) in
        [("OMPI_COMM_WORLD_SIZE", "2"), ("SLURM_STEP_NUM_TASKS", "8"), ("PMIX_RANK", "1")]
    {
        let [_, log] = outputs(again(None).env(variable, value), false);
        assert_mentions(&log, &[variable, advice]);
    }
    outputs(again(None).env("SLURM_STEP_NUM_TASKS", "1").env("SLURM_NTASKS", "8"), true);
}

/// The hosts' side of a job of one rank.
struct Solo;

impl Transport for Solo {
    fn is_unanimous(&self, _: u64) -> bool {
        true
    }

    fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        vec![bytes.to_vec()]
    }

    fn abort(&self) -> ! {
        std::process::exit(1)
    }
}

impl Communicator for Solo {
    #[allow(unsafe_code)]
    unsafe fn start(&self, _: Vec<Transfer>) -> Result<()> {
        Err(Error::message("every tensor should have gone through NCCL"))
    }

    fn wait(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

/// This also runs on a real GPU, with no MPI installed.
#[test]
#[ignore = "needs sim/run, or a GPU and NCCL"]
fn a_job_of_one_rank_goes_through_nccl() {
    if_child(|| {
        let place =
            Place { rank: 0, size: 1, local_rank: 0, local_size: 1, cores: 1, warning: None };
        let job = Job::join(place, &Solo, &Solo);
        let world = World::current().unwrap();
        Device::Cuda(0).set_default().and_then(|()| every_scenario(world)).unwrap();
        let (_, seen) = profile::capture(|| world.sum(&Tensor::ones(&[3])?)?.eval()).unwrap();
        assert!(seen.records().kernels.iter().any(|task| task.name == "collective"));
        assert_eq!(job.session().unwrap().leave(None), None);
        ExitCode::SUCCESS
    });
    eprint!("{}", outputs(&mut again(None), true).concat());
}
