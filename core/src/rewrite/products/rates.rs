//! Estimates the time of a sum or a scatter with look-ups, before the rules for ranges, groups and scatters have seen it.

use crate::base::{BinaryOp, Kind};
use crate::index::{Contraction, Expr, Exprs, Formula, Groups, Node, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::{pair, simple};

/// The simple operations that it is worth to add a value to a bin.
const FOR_A_VALUE: f64 = 32.0;

/// The simple operations that it is worth to read an element whose neighbours in a vector lie elsewhere.
const FOR_A_GATHER: f64 = 16.0;

/// Whether `index` can name one element from many points, in no pattern that could be solved for.
pub fn is_lookup(exprs: &Exprs, index: Expr) -> bool {
    let clamps = |node| matches!(exprs.node(node), Node::Binary(BinaryOp::Min | BinaryOp::Max, ..));
    exprs.as_var(index).is_none()
        && !exprs.vars(index).is_empty()
        && (exprs.reads_memory(index) || exprs.reachable(&[index]).into_iter().any(clamps))
}

/// The axes along which the data of a comparison vary, and its other axes, as `r` and `p` in `starts[r] <= p`.
pub fn range_sides(exprs: &Exprs, node: Expr) -> Option<[VarSet; 2]> {
    let Node::Binary(op, left, right) = *exprs.node(node) else { return None };
    if !op.is_comparison() || exprs.kind(left) != Kind::Int || !exprs.reads_memory(node) {
        return None;
    }
    let terms = [left, right].into_iter().flat_map(|side| exprs.as_sum(side).terms);
    let data =
        terms.filter(|&(term, _)| exprs.reads_memory(term)).map(|(term, _)| exprs.vars(term));
    let mut sides = data.map(|own| [own, exprs.vars(node).without(own)]);
    sides.find(|sides| sides.iter().all(|side| !side.is_empty()))
}

pub struct Rates<'a> {
    pub model: &'a Model,
    /// The cycles for one point of a large matrix product.
    multiplying: f64,
}

impl<'a> Rates<'a> {
    /// If it `rounds`, products may have 16 bits.
    pub fn new(model: &'a Model, rounds: bool) -> Self {
        const SIDE: f64 = 1024.0;
        let multiplying = pair(model, [1.0, SIDE, SIDE, SIDE], [1.0; 2], rounds) / SIDE.powi(3);
        Self { model, multiplying }
    }

    /// Unlike [`Formula::points_of`], it cannot overflow.
    pub fn size(formula: &Formula, statement: &Statement, vars: VarSet) -> f64 {
        vars.iter().map(|axis| formula.exprs.most(statement.axes[axis].extent) as f64).product()
    }

    pub fn of_gathers(&self, elements: f64) -> f64 {
        simple(self.model, elements * FOR_A_GATHER)
    }

    /// The cycles to find the bins of so many values. A GPU sorts them, in several passes.
    pub fn of_keys(&self, keys: f64) -> f64 {
        match self.model.machine {
            Machine::Cpu(_) => keys * 8.0,
            Machine::Cuda(_) => keys * 64.0,
        }
    }

    /// A value that varies as an array does which is read at `indices`.
    pub fn stand_in(exprs: &mut Exprs, indices: &[Expr]) -> Expr {
        let sum = exprs.linear(&Vec::from_iter(indices.iter().map(|&index| (index, 1))), 0);
        exprs.as_float(sum)
    }

    /// Like [`Self::time`], but with some factors contracted first where that pays, as `order` will see to.
    pub fn ordered_time(
        &self,
        formula: &mut Formula,
        statement: &Statement,
        axes: VarSet,
        parts: &[Expr],
        indices: &[Expr],
    ) -> f64 {
        let flat = self.time(formula, statement, axes, parts, indices);
        // A range is walked as it is written.
        if parts.iter().any(|&part| range_sides(&formula.exprs, part).is_some()) {
            return flat;
        }
        let (vars, exprs) = (formula.vars(&statement.axes), &formula.exprs);
        let depth = axes.without(exprs.vars_of(indices));
        let steps = depth.iter().filter_map(|axis| {
            let (first, rest): (Vec<_>, Vec<_>) =
                parts.iter().partition(|&&part| exprs.vars(part).contains(axis));
            let (own, others) = (exprs.vars_of(&first), exprs.vars_of(&rest));
            let folded = (own & depth).without(others);
            let kept = Vec::from_iter(own.without(folded).iter().map(|at| vars[at]));
            (!first.is_empty() && !rest.is_empty())
                .then(|| (self.time(formula, statement, own, &first, &kept), rest, folded, kept))
        });
        let Some((time, mut rest, folded, kept)) = steps.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            return flat;
        };
        rest.push(Self::stand_in(&mut formula.exprs, &kept));
        flat.min(time + self.ordered_time(formula, statement, axes.without(folded), &rest, indices))
    }

    /// The cycles to add up the product of `parts` at `indices`, over some `axes` of `statement`.
    pub fn time(
        &self,
        formula: &Formula,
        statement: &Statement,
        axes: VarSet,
        parts: &[Expr],
        indices: &[Expr],
    ) -> f64 {
        let (exprs, size) = (&formula.exprs, |vars| Self::size(formula, statement, vars));
        let is_wide = |vars| size(vars) >= Contraction::FEWEST as f64;
        // Ranges are taken to have as many entries as their longer axis has positions.
        let (mut entries, mut walks) = (axes, false);
        for mut sides in parts.iter().filter_map(|&part| range_sides(exprs, part)) {
            sides.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
            entries = entries.without(sides[1]);
            walks |= !Groups::pay(sides.map(|side| size(side) as usize));
        }
        let is_product_for = |kept: VarSet| {
            let wide = kept.iter().map(VarSet::of).filter(|&axis| is_wide(axis));
            let mut pairs = wide.clone().flat_map(|a| wide.clone().map(move |b| (a, b)));
            let sees = |part, a, b| exprs.vars(part).meets(a) && exprs.vars(part).meets(b);
            !walks
                && is_wide(axes.without(kept))
                && pairs.any(|(a, b)| a != b && !parts.iter().any(|&part| sees(part, a, b)))
        };
        let makes_groups = |id: Expr, count: usize| {
            is_lookup(exprs, id) && Groups::pay([size(exprs.vars(id)) as usize, count])
        };
        let (placed, points) = (exprs.vars_of(indices), size(entries));
        let loads = exprs.loads(parts);
        let chooses_matrices = loads.iter().any(|(array, at)| {
            let shape = formula.shape(*array);
            at.iter().zip(shape.iter()).any(|(&id, &count)| {
                let others = exprs.vars_of(at).without(exprs.vars(id));
                makes_groups(id, count)
                    && is_wide(others & placed)
                    && is_wide(others.without(placed))
            })
        });

        let (ids, plain): (Vec<_>, Vec<_>) = indices.iter().partition(|&&it| is_lookup(exprs, it));
        if let [id] = ids[..]
            && plain.iter().all(|&index| exprs.as_var(index).is_some())
            && is_product_for(placed.without(exprs.vars(id)))
        {
            return points * self.multiplying + self.of_keys(size(exprs.vars(id)));
        }
        let summing = match is_product_for(placed) || chooses_matrices {
            true => points * self.multiplying,
            false => {
                let works = parts.iter().map(|&part| 1 + exprs.cost(part));
                let lasts = loads.iter().filter_map(|(_, indices)| indices.last());
                let gathers = lasts.filter(|&&index| is_lookup(exprs, index)).count();
                let work = 2 + works.sum::<usize>();
                simple(self.model, points * work as f64) + self.of_gathers(points * gathers as f64)
            }
        };
        if ids.is_empty() {
            return summing;
        }
        let values = size(if entries == axes { placed } else { placed & entries });
        summing + simple(self.model, values * FOR_A_VALUE) + self.of_keys(size(exprs.vars_of(&ids)))
    }
}
