//! Applies an operator whose recurrence needs a loop, as its user could with `scan`.

use std::sync::Arc;

use super::Tensor;
use super::apply::applied;
use super::control::trace_loop;
use crate::base::{Device, Result};
use crate::graph::{Looped, Operation, Origin, Value};
use crate::index::LoopOperand;

/// The results of the whole operator, which has `inputs` as its operands.
pub(super) fn apply_loop(
    looped: &Looped,
    inputs: Vec<Tensor>,
    device: Device,
    origin: Origin,
) -> Result<Vec<Tensor>> {
    let Looped { wiring, trips, before, trip, after } = looped;
    let apply = |operation: &Arc<Operation>, operands: Vec<Tensor>| -> Result<Vec<Tensor>> {
        let operands = operands.into_iter().map(|tensor| tensor.0).collect();
        Ok(applied(operation, operands, Default::default(), device, origin)?
            .into_iter()
            .map(Tensor)
            .collect())
    };
    let [early, late] = wiring
        .inputs
        .each_ref()
        .map(|all| Vec::from_iter(all.iter().map(|&at| inputs[at].clone())));
    let made = before.as_ref().map_or(Ok(Vec::new()), |before| apply(before, early))?;
    let operands =
        Vec::from_iter(wiring.operands.iter().map(|&(_, operand, is_sliced)| match operand {
            LoopOperand::Input(at) => (inputs[at].clone(), is_sliced),
            LoopOperand::Made(at) => (made[at].clone(), is_sliced),
        }));
    let sequences = Vec::from_iter(operands.iter().filter(|it| it.1).map(|it| it.0.clone()));
    // A read of a step before the first finds zero, as any read outside an array does.
    let carried = &trip.formula.inputs[1..trip.formula.inputs.len() - operands.len()];
    let zeros = carried
        .iter()
        .map(|&array| Value::zeros(trip.formula.type_of(array), device, origin).map(Tensor));
    let zeros = zeros.collect::<Result<Vec<_>>>()?;

    let (carries, stacks) =
        trace_loop(origin, *trips, &zeros, &sequences, |index, carries, slices| {
            let mut slices = slices.into_iter();
            let given = operands.iter().flat_map(|(whole, is_sliced)| {
                if *is_sliced { slices.next() } else { Some(whole.clone()) }
            });
            let mut rows =
                apply(trip, [index].into_iter().chain(&carries).cloned().chain(given).collect())?
                    .into_iter();
            let (mut carries, mut next, mut stacked) =
                (carries.into_iter(), Vec::new(), Vec::new());
            for kept in &wiring.rows {
                let row = (kept.depth > 0 || kept.is_stacked).then(|| rows.next()).flatten();
                stacked.extend(row.clone().filter(|_| kept.is_stacked));
                let earlier = Vec::from_iter(carries.by_ref().take(kept.depth));
                next.extend(row.into_iter().chain(earlier).take(kept.depth));
                if let Some((history, window)) =
                    kept.has_history.then(|| carries.next().zip(rows.next())).flatten()
                {
                    next.push(history.update_at(kept.axis as i64, index, &window)?);
                }
            }
            Ok((next, stacked))
        })?;

    let (mut operands, mut stacks, mut latest) = (late, stacks.into_iter(), 0);
    for kept in &wiring.rows {
        operands.extend(stacks.by_ref().take(kept.is_stacked.into()));
        operands.extend(kept.gives_last.then(|| carries[latest].clone()));
        latest += kept.depth + usize::from(kept.has_history);
    }
    apply(after, operands)
}
