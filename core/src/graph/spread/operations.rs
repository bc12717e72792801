//! Follows spreads through operations of every kind: formulas, native tasks, collectives and loops.

use super::rules::Spread::{self, Mixed, Part, Plain, Replicated, Rows, Sum, Untraced, Whole};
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
    origin: Origin,
    batch: Option<Batch>,
) -> Vec<Traced> {
    if let Some(region) = &operation.region {
        return through_region(region, operands, origin, batch);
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
        (Some(batch), _) => remembered(operation, spreads, batch),
    };
    let is_new = |spread: Spread| spread.crosses_rows() && !chief.crosses_rows();
    results.into_iter().map(|it| (it, if is_new(it) { origin } else { cause })).collect()
}

fn remembered(operation: &Operation, operands: Vec<Spread>, batch: Batch) -> Vec<Spread> {
    let is_same = |known: &&Followed| known.batch == batch && known.operands == operands;
    if let Some(known) = lock_process(&operation.followed).iter().find(is_same) {
        return known.results.clone();
    }
    let results = through_formula(operation, &operands, batch);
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

/// There is no formula to read. A result that starts with the shape of some rows is taken to have them.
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
            let leading = &shape[..=RowAxis::find(&shape, stride, batch)?.axis];
            let elements = result.iter().product::<usize>();
            let stride = stride as u128 * elements as u128 / formula.elements(input) as u128;
            (result.starts_with(leading) && stride > 0)
                .then_some(Layout { stride: stride as usize, ..Layout::default() })
        })
    };
    let of = |result: &[usize]| match (chief, rows_like(result)) {
        (_, Some(layout)) if chief.precedence() <= Rows(layout).precedence() => Rows(layout),
        (_, Some(_)) | (Mixed, _) => Mixed,
        _ if chief.depends_on_rows() => Untraced,
        _ => Plain.with(chief),
    };
    operation.results.iter().map(|result| of(&result.shape)).collect()
}

fn through_region(
    region: &Region,
    operands: &[Traced],
    origin: Origin,
    batch: Option<Batch>,
) -> Vec<Traced> {
    /// What is carried can only grow worse, and does so in a few steps for each carry.
    const PASSES_FOR_A_CARRY: usize = 8;
    let mut leaves = operands.to_vec();
    for ((leaf, feed), (spread, _)) in region.body.leaves.iter().zip(&region.feeds).zip(&mut leaves)
    {
        if let (Feed::Slice, Rows(Layout { stride, .. }), Some(batch)) = (feed, *spread, batch) {
            let has_all_rows = match stride {
                0 => region.trips() > 1,
                _ => leaf.ty.elements().is_multiple_of(stride * batch.rows),
            };
            *spread = if has_all_rows { *spread } else { Untraced };
        }
    }
    let mut passes = PASSES_FOR_A_CARRY * region.yields.len();
    let values = loop {
        let mut values = Table::of_leaves(leaves.iter().copied());
        for step in &region.body.steps {
            let operands = Vec::from_iter(step.operands.iter().map(|&operand| values[operand]));
            let origin = if let Blame::Origin(own) = step.blame { own } else { origin };
            values.results.push(through(&step.operation, &operands, origin, batch));
        }
        for (output, how) in region.outputs() {
            if let (Yield::Carry(leaf), (next, cause)) = (how, values[output]) {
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
