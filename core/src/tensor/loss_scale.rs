//! Loss scaling, which keeps gradients that pass through f16 within its range.
//!
//! The backward starts from a power of two in place of 1, and its results are divided by that in f32. A
//! gradient call computes them at once, and tries another power if they overflow or are faint. So they are
//! right whatever reads them, and no batch is lost. An update leaves the power that worked with the
//! parameters, where the next call starts.

use std::ops::RangeInclusive;
use std::sync::Arc;

use optask_macros::op_task;

use super::eval::evaluate;
use super::{Tensor, apply_parallel, loop_depth, snapshot};
use crate::base::{DType, Result};
use crate::capture;
use crate::graph::{Kept, Parallel, Value};

/// After an overflow, the scale stays down for this many updates, unless all gradients are faint. It then
/// doubles once in as many.
const PATIENCE: u32 = 100;

/// How far the exponent falls after an overflow, and rises where a gradient is faint.
const FALL: i32 = 4;
const RISE: i32 = 8;

/// A scaled gradient whose largest element is below this has few bits left in its smaller ones.
const FAINT: f32 = 1.0 / 16.0;

/// What the loss scaling of a parameter has learnt from its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LossScale {
    /// The scale is 2 to this power.
    pub exponent: i32,
    /// The updates since the last overflow.
    pub calm: u32,
    /// The updates in a row that were left out, since no scale gave finite gradients.
    pub skipped: u32,
}

impl Default for LossScale {
    fn default() -> Self {
        Self { exponent: 16, calm: PATIENCE, skipped: 0 }
    }
}

impl LossScale {
    pub(super) fn after_update(self) -> Self {
        let calm = self.calm.saturating_add(1);
        Self { exponent: self.exponent + i32::from(calm.is_multiple_of(PATIENCE)), calm, ..self }
    }
}

/// Multiplies each element by a number.
#[op_task(forward { y[..] = x[..] * factor; })]
struct ScaleGradient {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    /// A power of two.
    #[arg(default = 1.0)]
    factor: f32,
}

/// Adds to three counts: of the gradients that are not finite, that are faint, and that are neither.
#[op_task(forward {
    let largest = max(|..| abs(x[..]));
    let kind = if !(largest < INFINITY) { 0 } else if largest < faint { 1 } else { 2 };
    y[k] = counts[k].or(0.0) + if k == kind { 1.0 } else { 0.0 };
})]
struct InspectGradient {
    #[input([..], untrainable)]
    x: Tensor,
    #[input([3], f32, untrainable)]
    counts: Option<Tensor>,
    #[output([3], f32, untrainable)]
    y: Tensor,
    /// What the largest element of a faint gradient stays below.
    #[arg(default = 1.0)]
    faint: f32,
}

/// The first gradient where none that it came with is broken, and else the second.
#[op_task(forward { y[..] = if counts[0] == 0.0 { first[..] } else { second[..] }; })]
struct ChooseGradient {
    #[input([3], f32, untrainable)]
    counts: Tensor,
    #[input([..])]
    first: Tensor,
    #[input([..])]
    second: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Multiplies `gradient` by 2 to a power.
pub(super) fn shifted(gradient: Arc<Value>, exponent: i32) -> Result<Arc<Value>> {
    Ok(ScaleGradient::new(&Tensor(gradient)).factor(2f32.powi(exponent)).apply()?.0)
}

/// What one backward has shown.
#[derive(Default)]
struct Findings {
    some_are_broken: bool,
    some_are_faint: bool,
    some_are_clear: bool,
    /// It is looked at only after an overflow.
    loss_is_broken: bool,
}

/// One gradient call's search for a scale.
pub(super) struct Search<'a> {
    /// Gives lazy f32 gradients of their true size, from a backward that is scaled by 2 to a power.
    pub backward: &'a mut dyn FnMut(i32) -> Result<Vec<Tensor>>,
    /// The loss, and what else the same program should compute.
    pub alongside: &'a [Tensor],
}

impl Search<'_> {
    /// The gradients, and the scale that gave them.
    pub fn run(mut self, start: LossScale) -> Result<(Vec<Tensor>, LossScale)> {
        // The scale is the loss's own gradient, and has its type.
        let range: RangeInclusive<i32> =
            if self.alongside[0].dtype() == DType::F16 { -14..=15 } else { -32..=60 };
        let within = |exponent: i32| exponent.clamp(*range.start(), *range.end());
        let mut scale = LossScale { exponent: within(start.exponent), skipped: 0, ..start };
        if loop_depth() > 0 {
            return Ok((self.without_reading(scale.exponent)?, scale));
        }
        let (mut faint_but_finite, mut kept, mut has_fallen) = (None, Kept::Escaped, false);
        loop {
            let gradients = (self.backward)(scale.exponent)?;
            let found = self.inspect(&gradients, scale.exponent, kept, has_fallen)?;
            // At a low enough scale, a gradient rounds to 0 before it meets the infinity in a forward.
            let is_broken = found.some_are_broken || found.some_are_faint && found.loss_is_broken;
            let may_rise = !has_fallen && (scale.calm >= PATIENCE || !found.some_are_clear);
            // The earlier attempt holds on to the forward, as a tensor of the user's would.
            kept = Kept::Shared;
            let next = within(scale.exponent + if is_broken { -FALL } else { RISE });
            let is_last = next == scale.exponent;
            if !is_broken && (!found.some_are_faint || !may_rise || is_last) {
                return Ok((gradients, scale));
            }
            if !is_broken {
                faint_but_finite = Some((gradients, scale));
            } else if let Some((gradients, scale)) = faint_but_finite {
                return Ok((gradients, LossScale { calm: 0, ..scale }));
            } else if is_last {
                let skipped = start.skipped.saturating_add(1);
                return Ok(((self.backward)(0)?, LossScale { skipped, ..start }));
            } else {
                (scale.calm, has_fallen) = (0, true);
            }
            scale.exponent = next;
        }
    }

    /// Computes `gradients`, and looks at them.
    fn inspect(
        &self,
        gradients: &[Tensor],
        exponent: i32,
        kept: Kept,
        with_loss: bool,
    ) -> Result<Findings> {
        let Some(mut counts) = count_faults(gradients, exponent)? else {
            return Ok(Findings::default());
        };
        if with_loss {
            counts =
                Tensor::concat(&[counts, InspectGradient::new(&self.alongside[0]).apply()?], 0)?;
        }
        // Ranks that exchange gradients must all come to the same scale.
        if crate::ranks::job().is_some()
            && snapshot(std::slice::from_ref(&counts)).graph.communicates()
        {
            let last = Parallel::Reduction { turn: usize::MAX };
            counts = apply_parallel("loss scaling", last, &[counts])?.swap_remove(0);
        }
        let roots = self.alongside.iter().chain(gradients).chain([&counts]);
        evaluate(&Vec::from_iter(roots.map(|root| &root.0)), kept, None)?;
        if capture::dry_run().is_some() {
            return Ok(Findings::default());
        }
        let counts = counts.to_vec::<f32>()?;
        let [some_are_broken, some_are_faint, some_are_clear, loss_is_broken] =
            std::array::from_fn(|kind| counts.get(kind).is_some_and(|&count| count > 0.0));
        Ok(Findings { some_are_broken, some_are_faint, some_are_clear, loss_is_broken })
    }

    /// The body of a loop cannot look at its gradients, so it takes both scaled and plain ones.
    fn without_reading(&mut self, exponent: i32) -> Result<Vec<Tensor>> {
        let (scaled, plain) = ((self.backward)(exponent)?, (self.backward)(0)?);
        let Some(counts) = count_faults(&scaled, exponent)? else { return Ok(plain) };
        let choose = |(scaled, plain)| ChooseGradient::new(&counts, scaled, plain).apply();
        scaled.iter().zip(&plain).map(choose).collect()
    }
}

fn count_faults(gradients: &[Tensor], exponent: i32) -> Result<Option<Tensor>> {
    let mut counts = None;
    for gradient in gradients.iter().filter(|gradient| gradient.elements() > 0) {
        let inspect = InspectGradient::new(gradient).faint(FAINT * 2f32.powi(-exponent));
        counts = Some(inspect.counts(counts.as_ref()).apply()?);
    }
    Ok(counts)
}
