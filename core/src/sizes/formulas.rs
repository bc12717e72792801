//! Makes the formula of each step of a pattern.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Nested, Pattern, StepPattern};
use crate::base::{element_count, side_by_side};
use crate::graph::{Graph, Operation, Resized};
use crate::index::{Exprs, Formula};

/// The formulas of one graph, over the size parameters of its pattern.
pub struct Formulas<'a> {
    pub graph: &'a Graph,
    /// The size parameters of the call that it was made for. Only tuning and listings look at them.
    pub values: Vec<i64>,
    /// Its inputs are the leaves, and it has nothing else.
    pub leaves: Formula,
    /// There is none for a step whose sizes are all constants. Its operation has the formula.
    pub steps: Vec<Option<Arc<Resized>>>,
}

/// The size parameters whose classes are too wide for some formula.
#[derive(Default)]
pub struct Misfit {
    /// An axis could be empty.
    pub halved: BTreeSet<usize>,
    /// It needs them as constants.
    pub fixed: BTreeSet<usize>,
}

/// `values` has the size parameters of the call that `nested` is.
pub fn of<'a>(
    pattern: &Pattern,
    nested: &'a Nested<'_>,
    values: &[i64],
) -> Result<Vec<Formulas<'a>>, Misfit> {
    let (exprs, graphs) = (&pattern.exprs, nested.all());
    let steps = pattern
        .graphs
        .iter()
        .zip(&graphs)
        .flat_map(|(own, it)| own.steps.iter().zip(&it.graph.steps));
    let (mut positions, mut distinct) = (FxHashMap::default(), Vec::new());
    for (step, given) in
        steps.filter(|(step, _)| step.sizes.iter().any(|&it| exprs.is_symbolic(it)))
    {
        positions.entry((&step.recipe, &step.sizes)).or_insert_with(|| {
            distinct.push((step, &*given.operation));
            distinct.len() - 1
        });
    }
    let resized = side_by_side(distinct.into_iter(), None, |(step, operation)| {
        resize(exprs, step, operation, values)
    });

    let mut all = Misfit::default();
    for misfit in resized.iter().filter_map(|it| it.as_ref().err()) {
        all.halved.extend(&misfit.halved);
        all.fixed.extend(&misfit.fixed);
    }
    let resized: Vec<_> = resized.into_iter().collect::<Result<_, _>>().map_err(|_| all)?;
    let formulas = pattern.graphs.iter().zip(&graphs).map(|(graph, nested)| {
        let mut leaves = Formula::default();
        for (dtype, extents) in &graph.leaves {
            let extents = extents.iter().map(|&extent| leaves.exprs.copy(exprs, extent)).collect();
            leaves.input_over("", *dtype, extents);
        }
        let formula = |step: &StepPattern| {
            Some(resized[*positions.get(&(&step.recipe, &step.sizes))?].clone())
        };
        Formulas {
            graph: &nested.graph,
            values: values.to_vec(),
            leaves,
            steps: graph.steps.iter().map(formula).collect(),
        }
    });
    Ok(formulas.collect())
}

fn resize(
    source: &Exprs,
    step: &StepPattern,
    operation: &Operation,
    values: &[i64],
) -> Result<Arc<Resized>, Misfit> {
    let fixed = || {
        let fixed = source.parameters_in(&step.sizes).into_iter().map(|(index, _)| index).collect();
        Misfit { fixed, ..Misfit::default() }
    };
    let mut exprs = Exprs::default();
    let sizes = Vec::from_iter(step.sizes.iter().map(|&size| exprs.copy(source, size)));
    let resized = step.recipe.formula(exprs, &sizes).ok_or_else(fixed)?;
    let (formula, exprs) = (&resized.formula, &resized.formula.exprs);

    let of_axes = formula.statements.iter().map(|statement| statement.extents());
    let shapes =
        Vec::from_iter(of_axes.chain(formula.arrays.iter().map(|(_, it)| it.extents.clone())));
    let is_addressable = |shape: &Vec<_>| {
        shape.iter().all(|&it| {
            exprs.is_size(it) && exprs.bounds(it).is_exact() && exprs.bounds(it).max >= 0
        }) && element_count(&Vec::from_iter(shape.iter().map(|&it| exprs.most(it)))).is_some()
    };
    let types = || formula.outputs.iter().map(|&output| formula.type_at(output, values));
    if !shapes.iter().all(is_addressable) || !types().eq(operation.results.iter().cloned()) {
        return Err(fixed());
    }
    let mut may_vanish = shapes.concat();
    may_vanish.retain(|&extent| exprs.is_symbolic(extent) && exprs.least(extent) == 0);
    let halved =
        BTreeSet::from_iter(exprs.parameters_in(&may_vanish).into_iter().map(|(index, _)| index));
    if halved.is_empty() {
        Ok(Arc::new(resized))
    } else {
        Err(Misfit { halved, ..Misfit::default() })
    }
}
