//! However one rank ends, the job ends, and says why once.

use std::time::Duration;

use optask::Error;
use optask::distributed::World;
use optask::prelude::*;

use super::job;
use crate::{assert_mentions, outputs};

/// Rank 1 does `ending` while the others go on.
#[track_caller]
fn assert_ends_with(words: &[&str], ending: fn() -> Result<()>, others: fn(World) -> Result<()>) {
    let body = |world: World| if world.rank() == 1 { ending() } else { others(world) };
    let [_, log] = outputs(&mut job(3, body), false);
    assert_mentions(&log, words);
    assert_eq!(log.matches("error: ").count(), 1, "{log}");
}

fn add(world: World) -> Result<()> {
    world.sum(&Tensor::new([1f32, 2.0])?)?.eval()
}

fn fail() -> Result<()> {
    Err(Error::message("the disk is on fire"))
}

#[test]
fn a_rank_that_finishes_early() {
    assert_ends_with(
        &["rank 0: a sum of f32[2]", "rank 1: the end of its program"],
        || Ok(()),
        add,
    );
}

#[test]
fn a_rank_that_fails() {
    assert_ends_with(&["error: rank 1: the disk is on fire\n"], fail, add);
}

#[test]
fn a_rank_that_panics() {
    assert_ends_with(&["error: rank 1: it panicked: no way"], || panic!("no way"), add);
}

#[test]
fn a_rank_that_fails_while_the_others_never_listen() {
    let sleep = |_| loop {
        std::thread::sleep(Duration::from_secs(1));
    };
    assert_ends_with(&["error: rank 1: the disk is on fire\n"], fail, sleep);
}

/// Copies a number, and panics on a negative one.
#[op_task(native)]
struct Touchy {
    #[input([], f32)]
    x: Tensor,
    #[output([], f32)]
    y: Tensor,
}

impl Native for Touchy {
    fn forward(mut task: TouchyForward<'_>) -> Result<()> {
        let x = task.x.as_slice::<f32>()?[0];
        assert!(x >= 0.0, "it is negative");
        task.y.set(0, x)?;
        Ok(())
    }
}

#[test]
fn a_rank_that_panics_between_two_collectives() {
    fn twice(x: f32) -> Result<()> {
        let world = World::current()?;
        let own = (world.sum(&Tensor::new(1f32)?)? * x)?;
        world.sum(&Touchy::new(&own).apply()?)?.eval()
    }
    assert_ends_with(&["error: rank 1: ", "it is negative"], || twice(-1.0), |_| twice(1.0));
}

#[test]
fn ranks_that_all_fail_alike() {
    assert_ends_with(&["error: the disk is on fire\n"], fail, |_| fail());
}
