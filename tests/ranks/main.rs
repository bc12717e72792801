//! Several ranks. Most of these tests need real MPI, and exist only with the feature:
//!
//! ```sh
//! cargo test --workspace --features mpi --test ranks
//! sim/run cargo test --workspace --features mpi --test ranks -- --ignored
//! ```
//!
//! A scenario holds for any number of ranks. Each rank finds the expected values for itself, by doing the
//! whole of the work alone on the reference device.

mod alone;
mod data_parallel;
#[cfg(feature = "mpi")]
mod jobs;
mod operators;

use std::process::{Command, ExitCode};

use optask::distributed::World;
use optask::prelude::*;

fn every_scenario(world: World) -> Result<()> {
    operators::parts_lie_along_any_axis_and_each_operator_has_the_others_gradient(world)?;
    operators::parts_may_have_any_extents_and_types(world)?;
    operators::sums_are_wide_and_of_any_length(world)?;
    operators::a_block_split_by_columns_and_rows_is_the_whole_one(world)?;
    operators::a_model_in_parts_is_clipped_as_a_whole_and_restored_by_rank(world)?;
    data_parallel::ranks_combine_sums_and_counts(world)?;
    data_parallel::a_loss_may_look_at_the_rows_of_other_ranks(world)?;
    data_parallel::a_state_that_is_infinite_on_some_ranks_is_infinite(world)?;
    data_parallel::training_follows_one_process(world)?;
    data_parallel::several_ranks_are_not_tuned(world)?;
    data_parallel::batches_of_like_sizes_share_their_programs(world)?;
    data_parallel::ranks_come_to_one_loss_scale_though_only_one_overflows(world)?;
    data_parallel::a_step_that_fails_on_one_rank_changes_nothing_on_any(world)
}

/// Asserts the shape, and each element relative to itself plus the typical magnitude.
#[track_caller]
fn assert_close(what: &str, actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape(), "{what}");
    let [found, wanted] = [actual, expected].map(floats);
    let typical = (wanted.iter().map(|x| x * x).sum::<f32>() / wanted.len() as f32).sqrt();
    let close = |(a, e): (&f32, &f32)| (a - e).abs() <= 2e-5 * (e.abs() + typical);
    assert!(found.iter().zip(&wanted).all(close), "{what} is\n{actual}\nand not\n{expected}");
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_device(Device::Reference).and_then(|x| x.cast(DType::F32)?.to_vec()).unwrap()
}

#[track_caller]
fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in: {text}");
    }
}

/// Numbers between -1 and 1 on the current device, the same for the same seed.
fn tensor(shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 2.0 * rng.f32() - 1.0);
    Tensor::from_slice(&Vec::from_iter(values), shape)
}

/// A process joins one job in its life, so a test runs itself again in others, which this marks.
const CHILD: &str = "OPTASK_TEST_CHILD";

/// In such a child, runs `body` and exits.
fn if_child(body: impl FnOnce() -> ExitCode) {
    if std::env::var_os(CHILD).is_some() {
        std::process::exit((body() != ExitCode::SUCCESS).into());
    }
}

/// Runs the calling test again, as the last arguments of `launcher` if there is one.
fn again(launcher: Option<Command>) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut command = match launcher {
        Some(mut launcher) => {
            launcher.arg(program);
            launcher
        }
        None => Command::new(program),
    };
    command.arg(std::thread::current().name().unwrap()).env(CHILD, "1");
    command.args(["--exact", "--include-ignored", "--nocapture"]);
    command
}

/// The standard output and error of a command that must succeed, or must fail.
#[track_caller]
fn outputs(command: &mut Command, succeeds: bool) -> [String; 2] {
    let output = command.output().unwrap();
    let [out, log] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert_eq!(output.status.success(), succeeds, "{out}{log}");
    [out, log]
}
