//! Loss scaling, which keeps gradients that pass through f16 within its range.
//!
//! The backward starts from a power of two in place of 1, and its results are divided by that in f32. A
//! gradient call computes them at once, and tries another power if they overflow or are faint. So they are
//! right whatever reads them, and no batch is lost. An update leaves the power that worked with the
//! parameters, where the next call starts.
//!
//! No one power may suit all gradients. Those that stay faint are then *lifted*: each is taken from a further
//! backward at a higher power, which need not be finite for the others.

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
    /// The updates in a row that had faint gradients, of which none could be lifted.
    pub futile: u32,
}

impl Default for LossScale {
    fn default() -> Self {
        Self { exponent: 16, calm: PATIENCE, skipped: 0, futile: 0 }
    }
}

impl LossScale {
    pub(super) fn after_update(self) -> Self {
        let calm = self.calm.saturating_add(1);
        Self { exponent: self.exponent + i32::from(calm.is_multiple_of(PATIENCE)), calm, ..self }
    }

    /// A gradient that is truly 0 is faint at every step, so each failure waits longer for the next try.
    fn may_lift(self) -> bool {
        self.futile.is_multiple_of(PATIENCE) || self.futile.is_power_of_two()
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

/// Three flags, of which one is set: the gradient is not finite, is faint, or is neither.
#[op_task(forward {
    let largest = max(|..| abs(x[..]));
    let kind = if !(largest < INFINITY) { 0 } else if largest < faint { 1 } else { 2 };
    y[k] = if k == kind && sum(|..| 1) > 0 { 1.0 } else { 0.0 };
})]
struct InspectGradient {
    #[input([..], untrainable)]
    x: Tensor,
    #[output([3], f32, untrainable)]
    y: Tensor,
    /// What the largest element of a faint gradient stays below.
    #[arg(default = 1.0)]
    faint: f32,
}

/// The first gradient if all of it is finite, and else the second.
#[op_task(forward {
    let largest = detach(max(|..| abs(first[..])));
    y[..] = if largest < INFINITY { first[..] } else { second[..] };
})]
struct ChooseGradient {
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

/// `parts` end to end, joined a few at a time. One long join would take a launch for each.
fn joined(mut parts: Vec<Tensor>) -> Result<Tensor> {
    const FEW: usize = 16;
    while parts.len() > 1 {
        parts = parts.chunks(FEW).map(|few| Tensor::concat(few, 0)).collect::<Result<_>>()?;
    }
    Ok(parts.swap_remove(0))
}

/// What a backward has made of one gradient.
#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Broken,
    Faint,
    Clear,
    /// It has no elements, or nothing is computed.
    Nothing,
}

/// One backward.
struct Attempt {
    gradients: Vec<Tensor>,
    findings: Vec<Finding>,
}

/// Gives lazy f32 gradients of their true size, from a backward that is scaled by 2 to a power.
type Backward<'a> = &'a mut dyn FnMut(i32) -> Result<Vec<Tensor>>;

/// One gradient call's search for a scale.
pub(super) struct Search<'a> {
    backward: Backward<'a>,
    /// The loss, and what else the same program should compute.
    alongside: &'a [Tensor],
    kept: Kept,
    /// Whether ranks exchange gradients, and must therefore all find the same.
    is_shared: bool,
}

impl<'a> Search<'a> {
    pub fn new(backward: Backward<'a>, alongside: &'a [Tensor]) -> Self {
        Self { backward, alongside, kept: Kept::Escaped, is_shared: false }
    }

    /// The gradients, and the scale that gave them.
    pub fn run(mut self, start: LossScale) -> Result<(Vec<Tensor>, LossScale)> {
        let mut scale = LossScale { exponent: self.within(start.exponent), skipped: 0, ..start };
        if loop_depth() > 0 {
            return Ok((self.without_reading(scale.exponent)?, scale));
        }
        let (mut faint_but_finite, mut has_fallen) = (None, false);
        loop {
            let gradients = (self.backward)(scale.exponent)?;
            let loss = has_fallen.then(|| self.alongside[0].clone());
            let mut findings = self.inspect(&gradients, loss, scale.exponent)?;
            let loss_is_broken = has_fallen && findings.pop() == Some(Finding::Broken);
            let [some_are_broken, some_are_faint, some_are_clear] =
                [Finding::Broken, Finding::Faint, Finding::Clear].map(|it| findings.contains(&it));
            let attempt = Attempt { gradients, findings };
            // At a low enough scale, a gradient rounds to 0 before it meets the infinity in a forward.
            let is_broken = some_are_broken || some_are_faint && loss_is_broken;
            let may_rise = !has_fallen && (scale.calm >= PATIENCE || !some_are_clear);
            let next = self.within(scale.exponent + if is_broken { -FALL } else { RISE });
            let is_last = next == scale.exponent;
            if !is_broken && (!some_are_faint || !may_rise || is_last) {
                return self.lift(attempt, scale);
            }
            if !is_broken {
                faint_but_finite = Some((attempt, scale));
            } else if let Some((attempt, scale)) = faint_but_finite {
                return self.lift(attempt, LossScale { calm: 0, ..scale });
            } else if is_last {
                let skipped = start.skipped.saturating_add(1);
                return Ok(((self.backward)(0)?, LossScale { skipped, ..start }));
            } else {
                (scale.calm, has_fallen) = (0, true);
            }
            scale.exponent = next;
        }
    }

    /// The scale is the loss's own gradient, and has its type.
    fn within(&self, exponent: i32) -> i32 {
        match self.alongside[0].dtype() {
            DType::F16 => exponent.clamp(-14, 15),
            _ => exponent.clamp(-32, 60),
        }
    }

    /// Takes each faint gradient of `attempt` from the highest scale that it needs, and at which it is finite.
    fn lift(mut self, attempt: Attempt, scale: LossScale) -> Result<(Vec<Tensor>, LossScale)> {
        let Attempt { mut gradients, findings } = attempt;
        let mut faint =
            Vec::from_iter((0..findings.len()).filter(|&at| findings[at] == Finding::Faint));
        let mut futile = if faint.is_empty() { 0 } else { scale.futile.saturating_add(1) };
        let mut exponent = scale.exponent;
        while scale.may_lift() && !faint.is_empty() && self.within(exponent + RISE) > exponent {
            exponent = self.within(exponent + RISE);
            let all = (self.backward)(exponent)?;
            let lifted = Vec::from_iter(faint.iter().map(|&at| all[at].clone()));
            drop(all);
            let findings = self.inspect(&lifted, None, exponent)?;
            let tried = std::mem::take(&mut faint);
            for ((at, gradient), finding) in tried.into_iter().zip(lifted).zip(findings) {
                match finding {
                    Finding::Broken | Finding::Nothing => continue,
                    Finding::Faint => faint.push(at),
                    Finding::Clear => futile = 0,
                }
                gradients[at] = gradient;
            }
        }
        Ok((gradients, LossScale { futile, ..scale }))
    }

    /// Computes `gradients`, and looks at them, and then at any `loss`.
    fn inspect(
        &mut self,
        gradients: &[Tensor],
        loss: Option<Tensor>,
        exponent: i32,
    ) -> Result<Vec<Finding>> {
        let faint = FAINT * 2f32.powi(-exponent);
        let flags = gradients.iter().chain(&loss);
        let flags = flags.map(|it| InspectGradient::new(it).faint(faint).apply());
        let flags = flags.collect::<Result<Vec<_>>>()?;
        let count = flags.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut flags = joined(flags)?;
        self.is_shared |= crate::ranks::job().is_some()
            && snapshot(std::slice::from_ref(&flags)).graph.communicates();
        if self.is_shared {
            let last = Parallel::Reduction { turn: usize::MAX };
            flags = apply_parallel("loss scaling", last, &[flags])?.swap_remove(0);
        }
        let roots = self.alongside.iter().chain(gradients).chain([&flags]);
        // This attempt holds on to the forward during the next, as a tensor of the user's would.
        let kept = std::mem::replace(&mut self.kept, Kept::Shared);
        evaluate(&Vec::from_iter(roots.map(|root| &root.0)), kept, None)?;
        if capture::dry_run().is_some() {
            return Ok(vec![Finding::Nothing; count]);
        }
        let worst = |flags: &[f32]| {
            let mut kinds =
                [Finding::Broken, Finding::Faint, Finding::Clear].into_iter().zip(flags);
            kinds.find(|(_, ranks)| **ranks > 0.0).map_or(Finding::Nothing, |(kind, _)| kind)
        };
        Ok(flags.to_vec::<f32>()?.chunks(3).map(worst).collect())
    }

    /// The body of a loop cannot look at its gradients, so it takes both scaled and plain ones.
    fn without_reading(&mut self, exponent: i32) -> Result<Vec<Tensor>> {
        let (scaled, plain) = ((self.backward)(exponent)?, (self.backward)(0)?);
        let choose = |(scaled, plain)| ChooseGradient::new(scaled, plain).apply();
        scaled.iter().zip(&plain).map(choose).collect()
    }
}
