//! Makes the formulas of fitted graphs for wide classes of sizes.
//!
//! No later stage can do with an extent that may be 0, and no classes of `T` and `K` rule that out for `T - K + 1`. So
//! such an extent becomes a size parameter of its own, which each call works out and checks.

use std::panic::Location;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Fitted, Formulas, Nested};
use crate::base::{BinaryOp, DType, element_count};
use crate::graph::{Earlier, Resized, Step, Table};
use crate::index::{ArrayId, Expr, Exprs, Form, Formula, Interval, Memo, Node, Statement};

/// The sizes that one set of programs is to serve.
#[derive(Clone, PartialEq)]
pub struct Ranges {
    /// For each size parameter of the fitter.
    pub classes: Vec<Interval>,
    /// What each is a multiple of.
    pub units: Vec<i64>,
    /// Values within those. An extent that is 0 there must be 0 in every call, and no other may be.
    pub sample: Vec<i64>,
}

pub struct Ranged {
    ranges: Ranges,
    pub exprs: Exprs,
    /// The values of the size parameters that follow the fitter's, each in terms of the earlier ones.
    pub derived: Vec<Expr>,
    /// What must hold beside the classes.
    pub conditions: Vec<Expr>,
    /// The extents of each array and each statement.
    pub shapes: Vec<Vec<Expr>>,
    /// The value of each size parameter at the sample.
    values: Vec<i64>,
    parameters: Vec<Expr>,
    /// By the sizes of a step.
    earlier: FxHashMap<Vec<Expr>, Earlier>,
}

impl Ranged {
    pub fn new(ranges: Ranges) -> Self {
        let (exprs, derived, conditions, shapes, parameters, earlier) = Default::default();
        let values = ranges.sample.clone();
        let mut own =
            Self { ranges, exprs, derived, conditions, shapes, values, parameters, earlier };
        for index in 0..own.ranges.classes.len() {
            let (class, unit) = (own.ranges.classes[index], own.ranges.units[index]);
            let mut size = own.exprs.parameter(index, class);
            if unit > 1 {
                let (count, rest) =
                    (own.exprs.quotient(size, unit), own.exprs.remainder(size, unit));
                own.require_zero(rest);
                let count = own.derive(count);
                size = own.exprs.linear(&[(count, unit)], 0);
            }
            own.parameters.push(size);
        }
        own
    }

    pub fn ranges(&self) -> &Ranges {
        &self.ranges
    }

    /// `source` is the arena of `fitted`, and `nested` one of its graphs. The error names an operation that has no
    /// formula for all these sizes.
    pub fn formulas<'a>(
        &mut self,
        (source, fitted): (&Exprs, &Fitted),
        nested: &'a Nested<'_>,
    ) -> Result<Vec<Formulas<'a>>, &'static str> {
        let (mut all, mut checked) = (Vec::new(), Vec::new());
        for (nested, fitted) in nested.all().into_iter().zip(&fitted.graphs) {
            let (graph, mut leaves) = (&*nested.graph, Formula::default());
            for (leaf, extents) in graph.leaves.iter().zip(&fitted.extents.leaves) {
                let extents = self.import(source, extents);
                let extents =
                    extents.iter().map(|&it| leaves.exprs.copy(&self.exprs, it)).collect();
                leaves.input_over("", leaf.ty.dtype, extents);
            }
            self.settle(&mut leaves).ok_or("an input")?;
            let (mut extents, mut steps) =
                (Table::of_leaves(self.extents(&leaves, &leaves.inputs)), Vec::new());
            for (step, sizes) in graph.steps.iter().zip(&fitted.steps) {
                let sizes = self.import(source, sizes);
                let resized = self.resize(step, &sizes, &mut checked).ok_or(step.operation.name)?;
                let Resized { formula, operands } = &resized;
                for (at, own) in self.extents(formula, &formula.inputs).iter().enumerate() {
                    let given = &extents[step.operands[operands.as_ref().map_or(at, |it| it[at])]];
                    for (&own, &given) in own.iter().zip(given) {
                        let difference = self.exprs.sub(own, given);
                        self.require_zero(difference);
                    }
                }
                extents.results.push(self.extents(formula, &formula.outputs));
                steps.push(Some(Arc::new(resized)));
            }
            all.push(Formulas { graph, values: Vec::new(), leaves, steps });
        }
        all.iter_mut().for_each(|formulas| formulas.values.clone_from(&self.values));
        Ok(all)
    }

    pub fn import(&mut self, source: &Exprs, sizes: &[Expr]) -> Vec<Expr> {
        let mut parameter = |_: &mut Exprs, node: &Node| match *node {
            Node::Parameter { index, .. } => Some(self.parameters[index]),
            _ => None,
        };
        let import = |&size| self.exprs.import(source, size, &mut Memo::default(), &mut parameter);
        sizes.iter().map(import).collect()
    }

    fn extents(&mut self, formula: &Formula, arrays: &[ArrayId]) -> Vec<Vec<Expr>> {
        let mut copy = |&extent: &Expr| self.exprs.copy(&formula.exprs, extent);
        arrays
            .iter()
            .map(|&it| formula.arrays[it].extents.iter().map(&mut copy).collect())
            .collect()
    }

    /// `checked` has the applications so far whose indices are checked.
    fn resize(
        &mut self,
        step: &Step,
        sizes: &[Expr],
        checked: &mut Vec<(Form, Vec<Expr>)>,
    ) -> Option<Resized> {
        let (operation, mut exprs) = (&step.operation, Exprs::default());
        let (instance, own) = (
            &operation.instance,
            Vec::from_iter(sizes.iter().map(|&it| exprs.copy(&self.exprs, it))),
        );
        if own.iter().zip(&instance.sizes).all(|(&it, &size)| exprs.as_int(it) == Some(size as i64))
        {
            return Some(Resized { formula: operation.formula.clone(), operands: None });
        }
        let mut resized = instance.recipe.formula_after(
            exprs.clone(),
            &own,
            Some(self.earlier.entry(sizes.to_vec()).or_default()),
        )?;
        // The recipe has left out the checks that held at its own sizes.
        if let Some((form, count)) = instance.recipe.form().filter(|it| !it.0.checks_indices)
            && let application = (form.clone(), sizes[..count].to_vec())
            && operation.order == 0
            && !operation.is_opaque()
            && !checked.contains(&application)
        {
            let mut form = checked.push_mut(application).0.clone();
            form.checks_indices = true;
            add_index_checks(
                &mut resized.formula,
                &form.lower(exprs, &own[..count], Location::caller()).ok()?,
            );
        }
        self.settle(&mut resized.formula).map(|()| resized)
    }

    /// Replaces the extents that may be 0. It fails if one may be too large.
    fn settle(&mut self, formula: &mut Formula) -> Option<()> {
        let of_arrays = formula.arrays.iter().map(|(_, array)| array.extents.clone());
        let mut replaced = Memo::default();
        for shape in
            Vec::from_iter(of_arrays.chain(formula.statements.iter().map(Statement::extents)))
        {
            let is_exact =
                |&it: &Expr| formula.exprs.is_size(it) && formula.exprs.bounds(it).is_exact();
            shape.iter().all(is_exact).then_some(())?;
            element_count(&Vec::from_iter(
                shape.iter().map(|&it| formula.exprs.bounds(it).max.max(0) as usize),
            ))?;
            let own = Vec::from_iter(shape.iter().map(|&it| self.exprs.copy(&formula.exprs, it)));
            for (&extent, &own) in shape.iter().zip(&own) {
                if self.exprs.bounds(own).min <= 0 && self.exprs.as_int(own) != Some(0) {
                    let settled = self.settled(own);
                    replaced.insert(extent, formula.exprs.copy(&self.exprs, settled));
                }
            }
            self.shapes.extend((!self.shapes.contains(&own)).then_some(own));
        }
        if !replaced.is_empty() {
            replace_extents(formula, &replaced);
        }
        Some(())
    }

    fn settled(&mut self, extent: Expr) -> Expr {
        if self.exprs.evaluate(extent, &self.values) <= 0 {
            self.require_zero(extent);
            return self.exprs.int(0);
        }
        match *self.exprs.node(extent) {
            Node::Binary(BinaryOp::Max, count, zero) | Node::Binary(BinaryOp::Max, zero, count)
                if self.exprs.as_int(zero) == Some(0) =>
            {
                self.derive(count)
            }
            _ => self.derive(extent),
        }
    }

    /// The size parameter that stands for `size`, which must be positive.
    fn derive(&mut self, size: Expr) -> Expr {
        let position = self.derived.iter().position(|&it| it == size).unwrap_or_else(|| {
            let zero = self.exprs.int(0);
            self.conditions.push(self.exprs.less(zero, size));
            self.values.push(self.exprs.evaluate(size, &self.values));
            self.derived.push(size);
            self.derived.len() - 1
        });
        let Interval { min, max } = self.exprs.bounds(size);
        self.exprs
            .parameter(self.ranges.classes.len() + position, Interval { min: min.max(1), max })
    }

    fn require_zero(&mut self, size: Expr) {
        let zero = self.exprs.int(0);
        let holds = self.exprs.equal(size, zero);
        if !self.exprs.is(holds, true) && !self.conditions.contains(&holds) {
            self.conditions.push(holds);
        }
    }

    /// All size parameters, given the fitter's.
    pub fn values_at(&self, sizes: &[i64]) -> Vec<i64> {
        let mut values = sizes.to_vec();
        self.derived.iter().for_each(|&it| values.push(self.exprs.evaluate(it, &values)));
        values
    }

    /// Whether the conditions hold at these values of the fitter's size parameters.
    pub fn allows(&self, sizes: &[i64]) -> bool {
        let values = self.values_at(sizes);
        let is_inside = |(&size, class): (&i64, &Interval)| (class.min..=class.max).contains(&size);
        sizes.iter().zip(&self.ranges.classes).all(is_inside)
            && self.conditions.iter().all(|&it| self.exprs.scalar(it, &values).truth())
    }
}

/// Puts the checks of `source` that read no data before the statements of `formula`.
fn add_index_checks(formula: &mut Formula, source: &Formula) {
    let reads_data =
        |it: &Statement| it.roots().iter().any(|&root| source.exprs.reads_memory(root));
    for check in source.statements.iter().rev().filter(|it| it.is_check() && !reads_data(it)) {
        let target = formula.declare("check", DType::Bool, Vec::new());
        let check = Statement { target, ..formula.import(source, check, |array| array) };
        formula.statements.insert(0, check);
    }
}

fn replace_extents(Formula { exprs, arrays, statements, .. }: &mut Formula, replaced: &Memo) {
    let replace = |extent: &mut Expr| *extent = replaced.get(extent).copied().unwrap_or(*extent);
    arrays.ids().for_each(|array| arrays[array].extents.iter_mut().for_each(replace));
    let mut memo = Memo::default();
    for statement in statements {
        statement.axes.iter_mut().for_each(|axis| replace(&mut axis.extent));
        statement.map_roots(|root| {
            exprs.rewrite(root, &mut memo, &mut |exprs, node| {
                let Node::Var { position, extent } = *node else { return None };
                Some(exprs.var(position, *replaced.get(&extent)?))
            })
        });
    }
}
