//! Follows spreads through operations of every kind: formulas, native tasks, collectives and loops.

use super::picks::Pick;
use super::reads::Ids;
use super::rules::Spread::{
    self, Mixed, Part, Picked, Plain, Replicated, Rows, Statistic, Sum, Untraced, Whole,
};
use super::rules::{Batch, Layout, Terms};
use super::statements::{RowAxis, through_formula};
use crate::base::lock_process;
use crate::graph::{Blame, Feed, Operation, Origin, Parallel, Region, Table, Yield};
use crate::index::Primitive;

/// A spread, and the call that is to blame for it.
pub(super) type Traced = (Spread, Origin);

/// What a formula has made of some operands before. Every step of a training loop asks the same.
pub(in crate::graph) struct Followed {
    batch: Batch,
    operands: Vec<Spread>,
    results: Vec<Spread>,
}

/// An operation remembers no more answers than this.
const MOST_FOLLOWED: usize = 16;

/// The spread of each result of `operation`, which is applied at `origin`.
pub(super) fn through(
    operation: &Operation,
    operands: &[Traced],
    ids: Ids<'_>,
    origin: Origin,
    batch: Option<Batch>,
) -> Vec<Traced> {
    // A backward puts the gradients of picked rows back, in ways that are not followed.
    let unpicked = |&(spread, cause): &Traced| match spread {
        Picked(_) if operation.order > 0 => (Untraced, cause),
        _ => (spread, cause),
    };
    let operands = &Vec::from_iter(operands.iter().map(unpicked))[..];
    if let Some(region) = &operation.region {
        return through_region(region, operands, origin, batch, operation.order == 0);
    }
    if let Some(parallel) = &operation.parallel {
        return operands.iter().map(|&it| through_parallel(parallel, it, origin)).collect();
    }
    let spreads = Vec::from_iter(operands.iter().map(|&(spread, _)| spread));
    let chief = operands.iter().copied().max_by_key(|(spread, _)| spread.precedence());
    let (chief, cause) = chief.unwrap_or((Plain, origin));
    let results = match (batch, &operation.primitive) {
        (None, _) => vec![chief; operation.results.len()],
        (Some(batch), _) if operation.native.is_some() => {
            through_native(operation, &spreads, chief, batch)
        }
        (_, Some(Primitive::Reshape(shape))) => match chief {
            Rows(layout @ Layout { stride: 0, .. }) if shape.is_empty() => vec![layout.as_scalar()],
            _ => vec![chief],
        },
        (Some(batch), _) => remembered(operation, spreads, ids, batch),
    };
    let is_new = |spread: Spread| spread.crosses_rows() && !chief.crosses_rows();
    results.into_iter().map(|it| (it, if is_new(it) { origin } else { cause })).collect()
}

fn remembered(
    operation: &Operation,
    operands: Vec<Spread>,
    ids: Ids<'_>,
    batch: Batch,
) -> Vec<Spread> {
    let is_same = |known: &&Followed| known.batch == batch && known.operands == operands;
    if let Some(known) = lock_process(&operation.followed).iter().find(is_same) {
        return known.results.clone();
    }
    let (results, holds_for_any_ids) = through_formula(operation, &operands, ids, batch);
    if !holds_for_any_ids {
        return results;
    }
    let mut followed = lock_process(&operation.followed);
    if followed.len() == MOST_FOLLOWED {
        followed.clear();
    }
    followed.push(Followed { batch, operands, results: results.clone() });
    results
}

fn through_parallel(parallel: &Parallel, (spread, cause): Traced, origin: Origin) -> Traced {
    match (parallel, spread) {
        (Parallel::Replicate, Plain | Spread::Number(_)) => (Replicated, origin),
        (Parallel::Replicate, _) => (spread, cause),
        (_, Mixed | Rows(Layout { has_mean: true, .. })) => (Mixed, cause),
        (Parallel::Repartition(_), _) => (Part, origin),
        _ => (Whole, origin),
    }
}

/// There is no formula to read. A result that starts with the shape of some rows is taken to have them, and one
/// with no axis for them to be some function of them all.
fn through_native(
    operation: &Operation,
    operands: &[Spread],
    chief: Spread,
    batch: Batch,
) -> Vec<Spread> {
    let formula = &operation.formula;
    let rows_like = |result: &[usize]| {
        formula.inputs.iter().zip(operands).find_map(|(&input, &spread)| {
            let (Rows(Layout { stride, .. }), shape) = (spread, formula.shape(input)) else {
                return None;
            };
            let leading = &shape[..=RowAxis::find(&shape, stride, batch.rows)?.axis];
            let elements = result.iter().product::<usize>();
            let stride = stride as u128 * elements as u128 / formula.elements(input) as u128;
            (result.starts_with(leading) && stride > 0)
                .then_some(Layout { stride: stride as usize, ..Layout::default() })
        })
    };
    let row_extents = formula.inputs.iter().zip(operands).filter_map(|(&input, &spread)| {
        let (Rows(Layout { stride, .. }), shape) = (spread, formula.shape(input)) else {
            return None;
        };
        Some(shape[RowAxis::find(&shape, stride, batch.rows)?.axis])
    });
    let row_extents = Vec::from_iter(row_extents);
    let of = |result: &[usize]| match (chief, rows_like(result)) {
        (_, Some(layout)) if chief.precedence() <= Rows(layout).precedence() => Rows(layout),
        (_, Some(_)) | (Mixed, _) => Mixed,
        _ if operation.order > 0 && chief.depends_on_rows() => Untraced,
        (Rows(Layout { stride: 1.., has_mean: false, .. }), _) => {
            let has_room = |extent: &usize| *extent == batch.rows || row_extents.contains(extent);
            if result.iter().any(has_room) { Picked(Pick::all(batch)) } else { Statistic }
        }
        (Rows(Layout { stride: 0, .. }), _) if result.is_empty() => Statistic,
        (Rows(Layout { stride: 0, .. }), _) => Untraced,
        (Picked(pick), _) if pick.is_crowded_in(result.iter().product()) => Statistic,
        (Picked(mut pick), _) => {
            pick.line = None;
            pick.bent()
        }
        _ => Plain.with(chief),
    };
    operation.results.iter().map(|result| of(&result.shape)).collect()
}

fn through_region(
    region: &Region,
    operands: &[Traced],
    origin: Origin,
    batch: Option<Batch>,
    is_forward: bool,
) -> Vec<Traced> {
    /// What is carried can only grow worse, and does so in a few steps for each carry.
    const PASSES_FOR_A_CARRY: usize = 8;
    // If the loop runs along the rows, it has how many trips each takes.
    let (mut leaves, mut along_rows) = (operands.to_vec(), None);
    for ((leaf, feed), (spread, cause)) in
        region.body.leaves.iter().zip(&region.feeds).zip(&mut leaves)
    {
        let (Feed::Slice, Some(batch), elements) = (feed, batch, leaf.ty.elements()) else {
            continue;
        };
        match *spread {
            Rows(Layout { stride: 0, .. }) if region.trips() > 1 => {}
            Rows(Layout { stride: stride @ 1.., .. })
                if elements.is_multiple_of(stride * batch.rows) => {}
            Rows(Layout { stride: stride @ 1.., has_mean: false, .. })
                if is_forward && stride.is_multiple_of(elements) =>
            {
                (*spread, *cause) = (Picked(Pick::of_trip()), origin);
                along_rows = Some((stride / elements, batch));
            }
            Picked(pick)
                if pick.line.is_none_or(|it| elements.is_multiple_of(it.stride * it.places)) => {}
            Rows(_) | Picked(_) => *spread = Untraced,
            _ => {}
        }
    }
    let mut passes = PASSES_FOR_A_CARRY * region.yields.len();
    let values = loop {
        let mut values = Table::of_leaves(leaves.iter().copied());
        for step in &region.body.steps {
            let operands = Vec::from_iter(step.operands.iter().map(|&operand| values[operand]));
            let origin = if let Blame::Origin(own) = step.blame { own } else { origin };
            values.results.push(through(&step.operation, &operands, &|_| None, origin, batch));
        }
        for (output, how) in region.outputs() {
            if let (Yield::Carry(leaf), (next, cause)) = (how, values[output]) {
                let next = match next {
                    Picked(pick) if along_rows.is_some() && pick.is_in_loop() => {
                        Picked(pick.carried())
                    }
                    _ => next,
                };
                let (before, either) = (leaves[leaf].0, leaves[leaf].0.or(next));
                leaves[leaf] = if either == before { leaves[leaf] } else { (either, cause) };
            }
        }
        if leaves == values.leaves || passes == 0 {
            break values;
        }
        passes -= 1;
    };
    let result = |(output, how)| {
        if let (Some((trips_per_row, batch)), (Picked(pick), _)) = (along_rows, values[output])
            && pick.is_in_loop()
        {
            let stride = trips_per_row * region.body.type_of(output).elements();
            let spread = match how {
                Yield::Stack if pick.is_of_trip() => Rows(Layout { stride, ..Layout::default() }),
                Yield::Stack => Mixed,
                Yield::Carry(_) | Yield::Sum => Picked(pick.after_loop(how == Yield::Sum, batch)),
            };
            return (spread, origin);
        }
        let last = if let Yield::Carry(leaf) = how { leaves[leaf] } else { values[output] };
        match last {
            (Sum(terms), cause) if how != Yield::Stack => {
                (Sum(Terms { sums: terms.sums.saturating_mul(region.trips()), ..terms }), cause)
            }
            _ => last,
        }
    };
    region.outputs().map(result).collect()
}
