//! The tangent of each kind of statement.

use rustc_hash::{FxHashMap, FxHashSet};

use super::expressions::{Tangent, has_pole};
use super::tangent_name;
use crate::base::ReduceOp;
use crate::index::derivative::Adjoint;
use crate::index::usage::{MOST_NODES, either};
use crate::index::{Action, ArrayId, Expr, Formula, Statement, VarSet};

pub struct Sweep {
    pub formula: Formula,
    /// The array that holds the tangent of each that has one, and its [support](Tangent::support) over its own axes.
    tangents: FxHashMap<ArrayId, (ArrayId, Expr)>,
    /// The arrays from which a pole is reached. No other needs its support.
    before_poles: FxHashSet<ArrayId>,
}

impl Sweep {
    /// `given` pairs inputs with their tangents.
    pub fn new(
        mut formula: Formula,
        statements: &[Statement],
        given: &[(ArrayId, ArrayId)],
    ) -> Self {
        let (exprs, mut before_poles) = (&mut formula.exprs, FxHashSet::default());
        for statement in statements.iter().rev() {
            if before_poles.contains(&statement.target)
                || exprs
                    .reachable(&[statement.value])
                    .into_iter()
                    .any(|it| has_pole(exprs.node(it)))
            {
                before_poles.extend(statement.reads(exprs));
            }
        }
        let always = exprs.bool(true);
        let tangents = given.iter().map(|&(input, tangent)| (input, (tangent, always))).collect();
        Self { formula, tangents, before_poles }
    }

    pub fn tangent_of(&self, array: ArrayId) -> Option<ArrayId> {
        self.tangents.get(&array).map(|&(tangent, _)| tangent)
    }

    /// The tangent of an element of `array`.
    pub fn read(&mut self, array: ArrayId, indices: &[Expr]) -> Option<Tangent> {
        let &(tangent, support) = self.tangents.get(&array)?;
        let (value, exprs) = (self.formula.load(tangent, indices), &mut self.formula.exprs);
        Some(Tangent {
            guard: exprs.bool(true),
            value,
            support: exprs.substitute(support, indices),
        })
    }

    /// Appends what gives the tangent of a statement's target, unless that is always 0.
    pub fn advance(&mut self, statement: &Statement) {
        let (target, reads) = (statement.target, statement.reads(&self.formula.exprs));
        let like = &self.formula.arrays[target];
        if !like.dtype.is_float() || !reads.iter().any(|read| self.tangents.contains_key(read)) {
            return;
        }
        let name = &tangent_name(&like.name);
        let found = match &statement.action {
            Action::Define | Action::Recur => self.define(name, statement),
            Action::Reduce(op) => self.reduce(name, statement, *op),
            Action::Scatter { op, base, indices } => {
                self.scatter(name, statement, (*op, *base), indices)
            }
            Action::Update { base, .. } => self.update(name, statement, *base),
            Action::Sort { .. }
            | Action::Check(_)
            | Action::Await(_)
            | Action::Walk { .. }
            | Action::Tally => None,
        };
        let Some((tangent, mut support)) = found else { return };
        if !self.before_poles.contains(&target) {
            support = self.formula.exprs.bool(true);
        } else if self.formula.exprs.reachable(&[support]).len() > MOST_NODES {
            let axes = self.formula.axes_of(target);
            let stored = self.formula.define(&format!("{name}.support"), axes, support);
            support = self.formula.load_in_place(stored);
        }
        self.tangents.insert(target, (tangent, support));
    }

    /// An array for the tangent of the target of `statement`, at the precision of its value.
    fn declare(&mut self, name: &str, statement: &Statement) -> ArrayId {
        let dtype = self.formula.exprs.dtype(statement.value);
        self.formula.declare(name, dtype, self.formula.extents(statement.target))
    }

    fn define(&mut self, name: &str, statement: &Statement) -> Option<(ArrayId, Expr)> {
        let stored = Some(self.formula.load_in_place(statement.target));
        let mut tangent = self.chain(statement.value, stored)?;
        if statement.action == Action::Define {
            let exprs = &mut self.formula.exprs;
            let (value, support) = (tangent.filled(exprs), tangent.extent(exprs));
            return Some((
                self.formula.define_or_reuse(name, statement.axes.clone(), value),
                support,
            ));
        }
        // Something else moves a recurrence, so its earlier steps have tangents too.
        let target = self.declare(name, statement);
        self.tangents.insert(statement.target, (target, self.formula.exprs.bool(true)));
        tangent = self.chain(statement.value, stored)?;
        let exprs = &mut self.formula.exprs;
        let (value, support) = (tangent.filled(exprs), tangent.extent(exprs));
        let recurs = exprs.loads(&[value]).iter().any(|(array, _)| *array == target);
        let action = if recurs { Action::Recur } else { Action::Define };
        self.formula.statements.push(Statement { target, action, value, ..statement.clone() });
        Some((target, support))
    }

    fn reduce(&mut self, name: &str, fold: &Statement, op: ReduceOp) -> Option<(ArrayId, Expr)> {
        let rank = self.formula.rank(fold.target);
        let terms = match op {
            ReduceOp::Sum => self.terms(fold, VarSet::from_iter(0..rank)),
            ReduceOp::Prod => {
                let own = self.chain(fold.value, None)?.under(&mut self.formula.exprs, fold.guard);
                let others = self.formula.product_of_others(fold);
                vec![Tangent { value: self.formula.exprs.mul(own.value, others), ..own }]
            }
            ReduceOp::Max | ReduceOp::Min => {
                let own = self.chain(fold.value, None)?;
                let term = Adjoint { guard: own.guard, value: own.value };
                let (mean, guard) = self.formula.mean_over_ties(name, fold, term);
                let element = self.formula.vars(&fold.axes[..rank]);
                return Some((mean, self.support(fold, &[Tangent { guard, ..own }], &element)));
            }
        };
        let sum = |term: &Tangent| {
            self.formula.reduce(
                name,
                ReduceOp::Sum,
                fold.axes.clone(),
                rank,
                term.guard,
                term.value,
            )
        };
        let sums = Vec::from_iter(terms.iter().map(sum));
        let total = self.formula.total_of(name, &sums)?;
        self.formula.arrays[total].is_averaged =
            sums.len() == 1 && self.formula.arrays[fold.target].is_averaged;
        let element = self.formula.vars(&fold.axes[..rank]);
        Some((total, self.support(fold, &terms, &element)))
    }

    fn scatter(
        &mut self,
        name: &str,
        scatter: &Statement,
        (op, start): (ReduceOp, Option<ArrayId>),
        indices: &[Expr],
    ) -> Option<(ArrayId, Expr)> {
        let axes = self.formula.axes_of(scatter.target);
        let element = self.formula.vars(&axes);
        let mut start = start.and_then(|start| self.read(start, &element));
        let terms = if op == ReduceOp::Sum {
            self.terms(scatter, self.formula.exprs.vars_of(indices))
        } else {
            let own = self.chain(scatter.value, None);
            let own = own.map(|own| own.under(&mut self.formula.exprs, scatter.guard));
            let (never, zero) = (self.formula.exprs.bool(false), self.formula.exprs.float(0.0));
            let (guard, value) = own.map_or((never, zero), |own| (own.guard, own.value));
            let whole = start.map_or(zero, |start| start.value);
            let (Adjoint { guard, value }, kept) =
                self.formula.share_scattered_ties(scatter, Adjoint { guard, value }, whole);
            start = start.map(|start| Tangent { value: kept, ..start });
            Vec::from_iter(own.map(|own| Tangent { guard, value, ..own }))
        };
        let mut base = start.map(|start| self.formula.define_or_reuse(name, axes, start.value));
        for &Tangent { guard, value, .. } in &terms {
            let (target, axes) = (self.declare(name, scatter), scatter.axes.clone());
            let action = Action::Scatter { op: ReduceOp::Sum, base, indices: indices.into() };
            self.formula.statements.push(Statement { target, axes, action, guard, value });
            base = Some(target);
        }
        let support = match start {
            Some(start) if self.formula.exprs.is(start.support, true) => start.support,
            Some(start) => {
                let written = self.support(scatter, &terms, indices);
                either(&mut self.formula.exprs, start.support, written)
            }
            None => self.support(scatter, &terms, indices),
        };
        Some((base?, support))
    }

    fn update(&mut self, name: &str, update: &Statement, base: ArrayId) -> Option<(ArrayId, Expr)> {
        let (own, like) = (self.chain(update.value, None), self.formula.arrays[base].clone());
        let (start, zero) = (self.tangent_of(base), self.formula.exprs.float(0.0));
        let formula = &mut self.formula;
        let start = start.map_or(zero, |start| formula.load_in_place(start));
        let start = formula.define_as(name, like.dtype, formula.axes_of(base), start);
        let value = own.map_or(zero, |own| own.filled(&mut formula.exprs));
        let target = formula.declare(name, like.dtype, like.extents);
        let mut statement = Statement { target, value, ..update.clone() };
        if let Action::Update { base, .. } = &mut statement.action {
            *base = start;
        }
        formula.statements.push(statement);
        Some((target, formula.exprs.bool(true)))
    }

    /// The elements of the target of `fold`, which it writes at `indices`, that one of the `terms` reaches.
    fn support(&mut self, fold: &Statement, terms: &[Tangent], indices: &[Expr]) -> Expr {
        let exprs = &mut self.formula.exprs;
        if !self.before_poles.contains(&fold.target) {
            return exprs.bool(true);
        }
        let mut any = exprs.bool(false);
        for term in terms {
            let own = term.extent(exprs);
            any = either(exprs, any, own);
        }
        self.formula.touched(&fold.axes, any, fold.target, indices)
    }
}
