//! Tries the features that are ways to send launches: several in one, and as a graph whose addresses change.
#![allow(unsafe_code)]

use super::graph::Graph;
use super::queue::command;
use super::{Code, Cuda, bundle};
use crate::base::Result;
use crate::plan::Feature;
use crate::runtime::bundles::Bundle;
use crate::runtime::compile::Built;
use crate::runtime::location::Location;
use crate::runtime::trial::Trial;

pub const TRIALS: u8 = 3;

/// The results of all `trials` of `built`, which is one launch with no workspace, when they are sent by `feature`.
pub fn results(
    cuda: &Cuda,
    feature: Feature,
    built: &Built<Code>,
    trials: &mut [Trial<'_, Cuda>],
) -> Result<Vec<Vec<Vec<u8>>>> {
    trials.iter_mut().try_for_each(Trial::clear)?;
    let [first, second, third] = [0, 1, 2].map(|at| {
        let addresses = trials[at].addresses(&built.lowered.invocations[0]);
        let arguments = Vec::from_iter((0..addresses.len()).map(Location::View));
        let address = |location, _| match location {
            Location::View(at) => addresses[at],
            _ => unreachable!("all are views"),
        };
        // SAFETY: each trial has the memory for its launch, and is read before it is dropped.
        unsafe { command(built, 0, &[], &arguments, address) }
    });
    if feature == Feature::SharedLaunches {
        let loaded = bundle::load(cuda, &Bundle::of_probe(&built.lowered))?;
        // SAFETY: both members are this kernel, and the trials share no memory.
        let commands = unsafe { bundle::join(&loaded, &[(0, first), (1, second), (0, third)]) };
        let turn = cuda.stream.turn()?;
        commands.iter().try_for_each(|command| command.submit(None, &turn))?;
        turn.wait()?;
    } else {
        // The launch that is queued must keep the addresses that the next one replaces.
        let (turn, recorded) = (cuda.stream.turn()?, vec![first, second.clone()]);
        let mut graph = Graph::record(cuda, &turn, recorded.clone())?;
        graph.replay(&turn, &recorded)?;
        graph.replay(&turn, &[third, second])?;
        turn.wait()?;
    }
    trials.iter().map(Trial::outputs).collect()
}
