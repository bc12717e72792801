//! Compares gradients with finite differences, both from the f64 interpreter.

use super::Report;
use super::draw::{Dice, Plan};
use super::search::{Trial, random_like};
use super::values::{element_name, root_mean_square};
use crate::__private::{
    Arithmetic, Body, Detached, Oracle, Rounding, Scalar, seeded_gradients, to_scalars,
};
use crate::named::{GRADIENT, is_trainable, slot_of, tensors_of};
use crate::{Error, Result, Tensor};

/// What finite differences can resolve. Each figure is relative to the size of what it applies to.
struct Resolution {
    /// How far inputs move.
    step: f64,
    /// How closely slopes must agree.
    tolerance: f64,
    /// What rounding takes from a result.
    noise: f64,
}

const INTERPRETED: Resolution = Resolution { step: 1e-6, tolerance: 1e-5, noise: 1e-14 };

/// Native tasks compute in f32.
const NATIVE: Resolution = Resolution { step: 2e-3, tolerance: 2e-3, noise: 1e-7 };

pub(super) fn check(trial: &Trial, plan: &Plan, report: &mut Report) -> Result<()> {
    let definition = trial.call.operator.definition;
    let tensors = &trial.call.tensors;
    let trainable = |(name, tensor): &(String, Tensor)| is_trainable(definition, name, tensor);
    let variables: Vec<_> = (0..tensors.len()).filter(|&at| trainable(&tensors[at])).collect();
    let seeded = trial.outputs.iter().zip(&trial.seeds).filter(|(output, _)| trainable(output));
    let terms = Vec::from_iter(seeded.map(|(output, seed)| (output.1.clone(), seed.1.clone())));
    if terms.is_empty() {
        return Ok(());
    }

    let function = Function::new(trial, &terms, &tensors_of(&trial.gradients))?;
    let is_written = matches!(definition.body, Body::Formula { backward: [_, ..], .. });
    let mut is_true_gradient = true;
    for (gradient, &input) in variables.iter().enumerate() {
        let slot = slot_of(&tensors[input].0);
        let verdict = function.compare(input, gradient, GRADIENT)?;
        // A step function has no slope to learn from, so a written gradient is there to replace it.
        let replaces_nothing =
            is_written && matches!(verdict, Verdict::Wrong { is_flat: true, .. });
        if trial.case.surrogates.contains(slot) || replaces_nothing {
            report.notes.insert(format!(
                "the gradient of `{slot}` is a surrogate, so finite differences are no test of it"
            ));
            is_true_gradient = false;
        } else {
            verdict.record(report).map_err(|error| match is_written {
                true => Error::message(format!(
                    "{error}. If that is meant, say so with `Case::surrogate_gradient`"
                )),
                false => error,
            })?;
        }
    }
    if plan.is_plain() && is_true_gradient && !function.oracle.is_native() {
        check_second_order(trial, &variables, report)?;
    }
    Ok(())
}

/// Takes the gradients for the outputs of a function, and checks that function's gradients.
fn check_second_order(trial: &Trial, variables: &[usize], report: &mut Report) -> Result<()> {
    let (mut terms, mut dice) = (Vec::new(), Dice(2));
    let operands = tensors_of(&trial.call.tensors);
    let second = seeded_gradients(&operands, |operands| {
        let mut seeds = trial.seeds.iter().map(|(_, seed)| seed.clone());
        let (_, gradients) =
            trial.call.with_tensors(operands).differentiate(|_, _| Ok(seeds.next()))?;
        for (_, gradient) in gradients {
            terms.push((gradient.clone(), random_like(&gradient, &mut dice)?));
        }
        Ok(terms.clone())
    })?;
    let second = variables
        .iter()
        .map(|&at| second[at].clone().map_or_else(|| operands[at].zeros_like(), Ok));
    let function = Function::new(trial, &terms, &second.collect::<Result<Vec<_>>>()?)?;
    for (gradient, &input) in variables.iter().enumerate() {
        let verdict = function.compare(input, gradient, "grad.grad.")?;
        verdict
            .record(report)
            .map_err(|error| Error::message(format!("in the second derivative, {error}")))?;
    }
    Ok(())
}

enum Verdict {
    Right,
    /// A small step leaves the function's domain.
    Unknown,
    Wrong {
        message: String,
        /// Whether the function did not move at all.
        is_flat: bool,
    },
}

impl Verdict {
    fn record(self, report: &mut Report) -> Result<()> {
        match self {
            Self::Right => report.gradients += 1,
            Self::Unknown => {
                report.notes.insert("finite differences left its domain in a call".to_owned());
            }
            Self::Wrong { message, .. } => return Err(Error::message(message)),
        }
        Ok(())
    }
}

/// A weighted sum of some results, as a function of a trial's tensors, and its claimed gradients.
struct Function<'a> {
    trial: &'a Trial<'a>,
    oracle: Oracle,
    weights: Vec<Vec<Scalar>>,
    /// The results at the trial's own inputs, and what `detach` gave there.
    centre: Vec<Vec<Scalar>>,
    detached: Vec<Scalar>,
    gradients: Vec<Vec<Scalar>>,
}

impl<'a> Function<'a> {
    fn new(trial: &'a Trial, terms: &[(Tensor, Tensor)], gradients: &[Tensor]) -> Result<Self> {
        let operands = tensors_of(&trial.call.tensors);
        let (results, weights): (Vec<_>, Vec<_>) = terms.iter().cloned().unzip();
        let exact = |detached| Arithmetic { rounding: Rounding::Never, detached };
        let gradients =
            Oracle::new(&operands, gradients)?.run(&trial.inputs, &mut exact(Detached::Passed))?;
        let oracle = Oracle::new(&operands, &results)?;
        let mut recording = exact(Detached::Recorded(Vec::new()));
        let centre = oracle.run(&trial.inputs, &mut recording)?;
        let Detached::Recorded(detached) = recording.detached else {
            unreachable!("it stays a recording")
        };
        let weights = weights.iter().map(to_scalars).collect::<Result<_>>()?;
        Ok(Self { trial, oracle, weights, centre, detached, gradients })
    }

    /// How much the sum changes when one input moves by `distance` along `direction`, and the size of
    /// the terms that changed. Results that are not finite have no slope, and are left out.
    fn change(&self, input: usize, direction: &[f64], distance: f64) -> Result<(f64, f64)> {
        let mut inputs = self.trial.inputs.clone();
        for (value, share) in inputs[input].iter_mut().zip(direction) {
            *value = Scalar::Float(value.float() + distance * share);
        }
        let detached = Detached::Replayed(self.detached.clone().into_iter());
        let moved =
            self.oracle.run(&inputs, &mut Arithmetic { rounding: Rounding::Never, detached })?;
        let [moved, centre, weights] = [&moved, &self.centre, &self.weights]
            .map(|all| all.iter().flatten().map(|x| x.float()));
        let terms = moved.zip(centre).zip(weights);
        let terms = terms.filter(|((moved, centre), _)| centre.is_finite() && moved != centre);
        Ok(terms.fold((0.0, 0.0), |(change, size), ((moved, centre), weight)| {
            (change + weight * (moved - centre), size + weight.abs() * centre.abs().max(1.0))
        }))
    }

    /// The measured slope along `direction`, if it is not the one that the gradient claims.
    fn other_slope(
        &self,
        input: usize,
        gradient: &[Scalar],
        direction: &[f64],
    ) -> Result<Option<f64>> {
        let size_of = |values: &[Scalar]| root_mean_square(values.iter().map(|x| x.float()));
        let Resolution { step, tolerance, noise } =
            if self.oracle.is_native() { NATIVE } else { INTERPRETED };
        let step = step * size_of(&self.trial.inputs[input]).max(1e-3);
        let ((ahead, size), (behind, _)) =
            (self.change(input, direction, step)?, self.change(input, direction, -step)?);
        let measured = (ahead - behind) / (2.0 * step);
        let terms = gradient.iter().zip(direction).filter(|(_, share)| **share != 0.0);
        let claimed: f64 = terms.map(|(slope, share)| slope.float() * share).sum();
        // At a kink, anything between the slopes on its two sides is right.
        let kink = (ahead + behind).abs() / (2.0 * step);
        let length = direction.iter().map(|share| share * share).sum::<f64>().sqrt();
        let allowed = tolerance * (measured.abs() + size_of(gradient) * length)
            + kink
            + noise * size.max(1.0) / step;
        let agrees = measured.is_finite() && (claimed - measured).abs() <= allowed;
        Ok((!agrees).then_some(measured))
    }

    /// Tests a whole gradient at once along random directions, and only then element by element.
    fn compare(&self, input: usize, gradient: usize, prefix: &str) -> Result<Verdict> {
        let (name, tensor) = &self.trial.call.tensors[input];
        let (gradient, mut dice) = (&self.gradients[gradient], Dice(input as u64));
        let mut probe = || {
            let direction = Vec::from_iter(gradient.iter().map(|_| 2.0 * dice.unit() - 1.0));
            self.other_slope(input, gradient, &direction)
        };
        let Some(slope) = probe()?.or(probe()?) else { return Ok(Verdict::Right) };
        if !slope.is_finite() {
            return Ok(Verdict::Unknown);
        }
        for at in 0..gradient.len() {
            let axis = Vec::from_iter((0..gradient.len()).map(|other| f64::from(other == at)));
            if let Some(measured) = self.other_slope(input, gradient, &axis)? {
                let element = element_name(&format!("{prefix}{name}"), tensor, at);
                let (claimed, measured) = (gradient[at].float() as f32, measured as f32);
                let message =
                    format!("`{element}` is {claimed:?}, but finite differences give {measured:?}");
                return Ok(Verdict::Wrong { message, is_flat: slope == 0.0 });
            }
        }
        // The direction crossed several kinks at once.
        Ok(Verdict::Right)
    }
}
