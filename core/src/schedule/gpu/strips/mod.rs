//! Runs one pass of a 16-bit [chain](super::chain) with its scores in registers.
//!
//! Each warp owns a strip of rows, and the block sweeps along the columns. The tensor cores leave a
//! product's sums in the very layout in which they take a left operand. So scores become weights, and
//! weights feed the next product, without leaving their thread. Only operands go through shared
//! memory, where the next tile arrives while this one is multiplied.
//!
//! Skipping what a mask hides is exact only if the values behind it are finite. So a sweep leaves
//! evidence of that, and the general schedule [runs the pass again](rerun) if there is any doubt.

mod finish;
mod pass;
mod place;
mod rerun;
mod shape;
mod slabs;
mod sweep;
mod weights;

use super::Gpu;
use crate::base::{IdVec, Result};
use crate::index::ArrayId;
use crate::schedule::stages::Partial;
use crate::schedule::tiling::Survey;
use crate::schedule::{Binding, Schedule};
use pass::Pass;
use rerun::Doubts;
use shape::Shape;

pub struct Strips {
    pass: Pass,
    shape: Shape,
}

/// What a sweep leaves to do.
pub struct Swept {
    pub partials: Vec<(Partial, Binding)>,
    /// Present if its results can be in doubt.
    pub doubts: Option<Doubts>,
}

impl Strips {
    /// Fails unless the kernel is such a pass, and a strip fits in registers.
    pub fn new(survey: &Survey<'_>, gpu: Gpu) -> Option<Self> {
        let pass = Pass::new(survey)?;
        Some(Self { shape: Shape::choose(&pass, gpu)?, pass })
    }

    pub fn write(
        mut self,
        schedule: &mut Schedule,
        name: &str,
        mut bindings: IdVec<ArrayId, Binding>,
        gpu: Gpu,
    ) -> Result<Swept> {
        slabs::pack(schedule, name, &mut self.pass, &mut bindings, gpu)?;
        sweep::write(schedule, &format!("{name}_strips"), &self.pass, self.shape, &bindings)
    }
}
