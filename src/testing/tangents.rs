//! Checks forward mode against the gradients, whose transpose it must be: `<u, J v> = <Jᵀ u, v>`.

use super::draw::Dice;
use super::search::{Trial, random_like};
use super::{Report, values, without_location};
use crate::__private::{Arithmetic, Oracle, Rounding, Scalar, to_scalars};
use crate::named::{Named, is_trainable, tensors_of};
use crate::{Error, Result, Tensor, jvp};

/// How closely the two products must agree in f64, relative to the size of their terms.
const TOLERANCE: f64 = 1e-7;

pub(super) fn check(trial: &Trial, report: &mut Report) -> Result<()> {
    let (call, mut dice) = (&trial.call, Dice(3));
    let (mut operands, definition) = (tensors_of(&call.tensors), call.operator.definition);
    let moves = |&at: &usize| is_trainable(definition, &call.tensors[at].0, &operands[at]);
    let moving = Vec::from_iter((0..operands.len()).filter(moves));
    // A native task has no tangent.
    if moving.is_empty() || trial.is_native {
        return Ok(());
    }
    let variables = Vec::from_iter(moving.iter().map(|&at| operands[at].clone()));
    let directions = variables.iter().map(|variable| random_like(variable, &mut dice));
    let (directions, mut gradients) = (directions.collect::<Result<Vec<_>>>()?, Named::new());
    // One application serves both modes, so that they have the same random numbers.
    let outcome = jvp(&variables, &directions, |variables| {
        moving.iter().zip(variables).for_each(|(&at, variable)| operands[at] = variable.clone());
        let mut seeds = trial.seeds.iter().map(|(_, seed)| seed.clone());
        let outputs;
        (outputs, gradients) =
            call.with_tensors(&operands).differentiate(|_, _| Ok(seeds.next()))?;
        Ok(tensors_of(&outputs))
    });
    let tangents = match outcome {
        Ok((_, tangents)) => tangents,
        // The same call has been differentiated, so it is forward mode that was refused.
        Err(error @ Error::Invalid { .. }) => {
            let message = without_location(&error);
            let cause = message.split_once(';').map_or(&*message, |(cause, _)| cause);
            report.notes.insert(format!("it has no forward mode ({cause})"));
            return Ok(());
        }
        Err(error) => return Err(error),
    };

    let operands = tensors_of(&call.tensors);
    let run = |results: &[Tensor], rounding| {
        let arithmetic = &mut Arithmetic { rounding, ..Default::default() };
        Oracle::new(&operands, results)?.run(&trial.inputs, arithmetic)
    };
    let exact = run(&[tangents.clone(), tensors_of(&gradients)].concat(), Rounding::Never)?;
    let (pushed, pulled) = exact.split_at(tangents.len());
    let (forward, forward_size) = dot(pushed, &tensors_of(&trial.seeds))?;
    let (backward, backward_size) = dot(pulled, &directions)?;
    if !forward.is_finite() || !backward.is_finite() {
        report.notes.extend(
            backward.is_finite().then(|| "a call has tangents that are not finite".to_owned()),
        );
        return Ok(());
    } else if (forward - backward).abs() > TOLERANCE * (1.0 + forward_size + backward_size) {
        return Err(Error::message(format!(
            "along a random direction, `jvp` gives a slope of {forward:?}, but the gradients give {backward:?}"
        )));
    }
    report.tangents += 1;
    // Each further call would compile as much again.
    if report.tangents == 1 {
        let expected = run(&tangents, Rounding::Stores)?;
        if values::is_tame(trial, &run(&tangents, Rounding::Everywhere)?, &expected) {
            let names = trial.outputs.iter().map(|(name, _)| format!("tangent.{name}"));
            values::check(trial, &names.zip(tangents).collect(), &expected)?;
        }
    }
    Ok(())
}

/// The sum of the products of like elements, and that of their sizes.
fn dot(values: &[Vec<Scalar>], weights: &[Tensor]) -> Result<(f64, f64)> {
    let weights = weights.iter().map(to_scalars).collect::<Result<Vec<_>>>()?;
    let pairs = values.iter().flatten().zip(weights.iter().flatten());
    let terms = pairs.map(|(value, weight)| value.float() * weight.float());
    Ok(terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs())))
}
