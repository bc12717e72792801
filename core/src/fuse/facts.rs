//! What fusion's decisions need to know of the whole formula.

use std::rc::Rc;

use crate::base::IdVec;
use crate::index::{ArrayId, Formula};
use crate::plan::cost::model::Model;
use crate::plan::cost::profile::Profile;

/// A transformer's hidden layer is this much wider than its input, and is best stored.
pub const FREE_EXPANSION: f64 = 4.0;

pub struct Facts {
    /// One for each statement.
    pub profiles: Vec<Rc<Profile>>,
    pub producers: IdVec<ArrayId, Option<usize>>,
    /// The positions of the statements that read each array, ascending.
    pub readers: IdVec<ArrayId, Vec<usize>>,
    pub is_output: IdVec<ArrayId, bool>,
    /// How many times larger each array is than all that it is made from, and than all that is made from it.
    /// For attention's scores, that is the length over the width of a head.
    pub expansions: IdVec<ArrayId, f64>,
}

impl Facts {
    pub fn of(formula: &mut Formula) -> Self {
        let profiles = Vec::from_iter(
            (0..formula.statements.len()).map(|at| Rc::new(Profile::of(formula, at))),
        );
        let (mut producers, mut is_output) =
            (formula.arrays.map(|_| None), formula.arrays.map(|_| false));
        let mut readers: IdVec<ArrayId, Vec<usize>> = formula.arrays.map(|_| Vec::new());
        formula.outputs.iter().for_each(|&output| is_output[output] = true);

        // Walking away from an array, the largest of the first that are smaller than it, or that end the way.
        let (mut sources, mut sinks) = (formula.arrays.map(|_| 1), formula.arrays.map(|_| 1));
        for (at, profile) in profiles.iter().enumerate() {
            let (target, size) = (profile.write.array, profile.write.elements);
            producers[target] = Some(at);
            for read in &profile.reads {
                let goes_on = read.elements >= size && producers[read.array].is_some();
                let source = if goes_on {
                    sources[read.array]
                } else {
                    profile.places(read).min(read.elements)
                };
                sources[target] = sources[target].max(source);
                if readers[read.array].last() != Some(&at) {
                    readers[read.array].push(at);
                }
            }
        }
        let mut expansions = formula.arrays.map(|_| 0.0);
        for profile in profiles.iter().rev() {
            let (target, size) = (profile.write.array, profile.write.elements);
            if is_output[target] {
                sinks[target] = size;
            }
            expansions[target] = size as f64 / sources[target].max(sinks[target]) as f64;
            for read in &profile.reads {
                sinks[read.array] =
                    sinks[read.array].max(if size >= read.elements { sinks[target] } else { size });
            }
        }
        Self { profiles, producers, readers, is_output, expansions }
    }

    /// What it is worth, in cycles of one worker, never to store an array of so many `bytes`.
    ///
    /// Time alone would store attention's scores, whose memory grows as the square of all else. So one that
    /// is much larger than what comes before and after it pays rent, and a vast one pays without limit.
    pub fn rent(&self, model: &Model, array: ArrayId, bytes: f64) -> f64 {
        /// In trips to main memory: the most for a small array, and the bytes for which that grows by one.
        const MOST: f64 = 12.0;
        const BYTES_FOR_A_TRIP: f64 = (32 << 20) as f64;
        let trips = (3.0 * (self.expansions[array] - FREE_EXPANSION))
            .clamp(0.0, MOST + bytes / BYTES_FOR_A_TRIP);
        trips * model.stream(bytes, f64::INFINITY)
    }
}
