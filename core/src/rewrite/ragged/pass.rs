//! Restates statements that have one route, and the temporaries that they read, for one step.
//!
//! All are first brought to common variables: the outer axes, then the place in the step, and then their own. The
//! walked axes stay whole, at [`WALKED`], until reads of their cursors take their place.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Walker;
use super::route::{Leg, Route};
use super::tables::{clamp, replace, unnamed};
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{
    Action, ArrayId, Axis, Expr, Formula, Memo, Node, Pace, Statement, VarSet, outside,
};
use crate::plan::SharedAxis;
use crate::rewrite::Pass;

const WALKED: usize = 2 * VarSet::MAX_AXES;

impl Route {
    /// The axes that are neither outer nor walked.
    fn own(&self) -> impl Iterator<Item = usize> {
        (0..self.statement.axes.len()).filter(|&axis| {
            self.outer.iter().all(|it| it.0 != axis) && self.legs.iter().all(|leg| leg.axis != axis)
        })
    }

    fn common_position(&self, axis: usize) -> usize {
        let outer = self.outer.iter().position(|it| it.0 == axis);
        let walked = self.legs.iter().position(|leg| leg.axis == axis).map(|at| WALKED + at);
        let own = || self.outer.len() + 1 + self.own().take_while(|&own| own != axis).count();
        outer.or(walked).unwrap_or_else(own)
    }

    fn in_common(&self, formula: &mut Formula, root: Expr) -> Expr {
        let axes = self.statement.axes.iter().enumerate();
        let vars = Vec::from_iter(
            axes.map(|(at, axis)| formula.exprs.var(self.common_position(at), axis.extent)),
        );
        formula.exprs.substitute(root, &vars)
    }

    pub fn can_join(&self, formula: &mut Formula, other: &Self) -> bool {
        let [own, other] = [self, other].map(|route| {
            let extent = |axis: usize| route.statement.axes[axis].extent;
            let legs = route.legs.iter().map(|leg| {
                let mut roots =
                    Vec::from_iter(leg.known.iter().map(|&it| route.in_common(formula, it)));
                roots.sort_unstable();
                roots.extend(leg.ends.map(|end| route.in_common(formula, end)));
                (extent(leg.axis), leg.is_abreast, roots)
            });
            let outer =
                Vec::from_iter(route.outer.iter().map(|&(axis, tile)| (extent(axis), tile)));
            let may_join =
                route.has_temporaries && matches!(route.statement.action, Action::Reduce(_));
            may_join.then(|| (Vec::from_iter(legs), outer, route.step))
        });
        own.is_some() && own == other
    }
}

struct Builder<'a, 'w> {
    walker: &'a mut Walker<'w>,
    /// The outer axes, and the place in the step.
    axes: Vec<Axis>,
    /// Each walked variable with that of its rows.
    pairs: Vec<[VarSet; 2]>,
    known: Vec<Expr>,
    /// About how many points the outer and walked axes have together.
    entries: usize,
    /// How many more nodes may be inlined.
    room: usize,
    is_abreast: bool,
    is_pinned: bool,
    copies: FxHashMap<(ArrayId, Vec<Option<Expr>>), ArrayId>,
    statements: Vec<Statement>,
}

impl Walker<'_> {
    /// Adds a pass for `routes`, which can all join, and statements that stand for it.
    pub(super) fn add_pass(&mut self, routes: &[Route]) {
        const ROOM: usize = 256;
        let (first, served) = (&routes[0], routes[0].statement.target);
        let (formula, own) = (self.formula(), &first.statement.axes);
        let step = Axis {
            extent: formula.exprs.int(first.step as i64),
            ..own[first.legs[first.legs.len() - 1].axis]
        };
        let axes = Vec::from_iter(first.outer.iter().map(|it| own[it.0]).chain([step]));
        let pairs = first.legs.iter().filter_map(|leg| Some([leg.axis, leg.row?]));
        let pairs =
            pairs.map(|pair| pair.map(|axis| VarSet::of(first.common_position(axis)))).collect();
        let known = first
            .legs
            .iter()
            .flat_map(|leg| &leg.known)
            .map(|&it| first.in_common(formula, it))
            .collect();
        let blocks = first.outer.iter().map(|it| formula.exprs.most(own[it.0].extent)).product();
        let entries =
            first.legs.iter().fold(blocks, |all: usize, leg| all.saturating_mul(leg.usual));
        let (copies, statements) = Default::default();
        let mut builder = Builder {
            walker: self,
            axes,
            pairs,
            known,
            entries,
            room: ROOM,
            is_abreast: first.legs[0].is_abreast,
            is_pinned: false,
            copies,
            statements,
        };

        let cursors = builder.walks(routes);
        let folds = Vec::from_iter(routes.iter().map(|route| {
            let mut fold = route.statement.clone();
            let own = Vec::from_iter(route.own().map(|axis| fold.axes[axis]));
            fold.map_roots(|root| {
                let root = route.in_common(builder.walker.formula(), root);
                builder.resolved(root, &own)
            });
            fold
        }));
        let Builder { axes, mut statements, is_pinned, .. } = builder;
        for statement in &mut statements {
            if let Action::Walk { pace, .. } = &mut statement.action {
                Arc::make_mut(pace).is_pinned = is_pinned;
            }
        }
        let formula = self.formula();
        let mut shared = Vec::from_iter(axes.iter().enumerate().map(|(at, axis)| SharedAxis {
            extent: formula.exprs.most(axis.extent),
            axes: vec![at; statements.len()],
        }));
        statements.extend(folds);
        let cursor = |at: usize| Some(cursors[at.checked_sub(WALKED)?]);
        for statement in &mut statements {
            statement.map_roots(|root| formula.exprs.substitute_with(root, cursor));
        }
        for (route, fold) in routes.iter().rev().zip(statements.iter_mut().rev()).rev() {
            let positions = in_own_order(formula, route, step, fold);
            shared.iter_mut().zip(positions).for_each(|(axis, own)| axis.axes.push(own));
        }
        shared.retain(|axis| axis.extent > 1);
        self.stand_in(Pass { statements, shared }, routes);
        self.serve(served);
    }

    fn stand_in(&mut self, pass: Pass, routes: &[Route]) {
        let formula = self.formula();
        let mut inputs =
            Vec::from_iter(pass.statements.iter().flat_map(|it| it.reads(&formula.exprs)));
        inputs.retain(|&array| pass.statements.iter().all(|statement| statement.target != array));
        inputs.sort_unstable();
        inputs.dedup();
        let (token, always) =
            (formula.declare("pass", DType::Bool, Vec::new()), formula.exprs.bool(true));
        let results = routes.iter().map(|route| (route.statement.target, vec![token]));
        for (target, arrays) in [(token, inputs)].into_iter().chain(results) {
            let action = Action::Await(arrays);
            formula.statements.push(Statement {
                target,
                axes: Vec::new(),
                action,
                guard: always,
                value: always,
            });
        }
        // No rule will check that its operands keep to the range of f16.
        self.serve(routes[0].statement.target);
        for route in routes {
            self.whole.provenance[route.statement.target]
                .rounds_to
                .take_if(|&mut it| it == DType::F16);
        }
        self.whole.passes.insert(token, pass);
    }
}

/// Gives `fold` its target's axes first again. Returns where each common variable has gone.
fn in_own_order(
    formula: &mut Formula,
    route: &Route,
    step: Axis,
    fold: &mut Statement,
) -> Vec<usize> {
    let kept = if let Action::Reduce(_) = fold.action { formula.rank(fold.target) } else { 0 };
    let left = (0..fold.axes.len()).filter(|&axis| route.legs.iter().all(|leg| leg.axis != axis));
    let mut order = Vec::from_iter(left.map(|axis| (route.common_position(axis), fold.axes[axis])));
    order.insert(kept, (route.outer.len(), step));
    fold.axes = order.iter().map(|it| it.1).collect();
    let positions =
        Vec::from_iter((0..order.len()).filter_map(|old| order.iter().position(|it| it.0 == old)));
    let vars = formula.vars(&fold.axes);
    fold.map_roots(|root| formula.exprs.substitute_with(root, |old| Some(vars[positions[old]])));
    positions
}

impl Builder<'_, '_> {
    /// Adds a statement for each walk, and returns reads of their cursors.
    fn walks(&mut self, routes: &[Route]) -> Vec<Expr> {
        let first = &routes[0];
        let steps = first
            .legs
            .iter()
            .map(|leg| leg.usual)
            .fold(1, usize::saturating_mul)
            .div_ceil(first.step);
        let pace = Arc::new(Pace {
            tiles: first.outer.iter().map(|it| it.1).collect(),
            steps,
            is_abreast: self.is_abreast,
            is_pinned: false,
        });
        let cursor = |(at, leg): (usize, &Leg)| {
            let Axis { name, extent } = first.statement.axes[leg.axis];
            let ends = leg.ends.map(|end| first.in_common(self.walker.formula(), end));
            let [mut start, mut end] =
                if leg.is_abreast { self.hull(ends, pace.tiles[0]) } else { ends };
            let formula = self.walker.formula();
            let (exprs, legs) = (&mut formula.exprs, || routes.iter().map(|route| &route.legs[at]));
            let whole = [exprs.int(0), extent];
            [start, end] = [start, end].map(|it| clamp(exprs, it, whole));
            if legs().any(|leg| leg.is_widened) {
                end = exprs.binary(BinaryOp::Max, start, end);
                [start, end] =
                    [(start, -1), (end, 1)].map(|(it, more)| exprs.linear(&[(it, 1)], more));
                [start, end] = [start, end].map(|it| clamp(exprs, it, whole));
            }
            let never = exprs.bool(false);
            let doubt =
                legs().flat_map(|leg| &leg.doubts).fold(never, |any, &it| exprs.or(any, it));
            let doubt = if doubt == never {
                doubt
            } else {
                let doubt = formula.define("doubt", Vec::new(), doubt);
                formula.load(doubt, &[])
            };
            let [value, end] = [(whole[0], start), (whole[1], end)]
                .map(|(all, own)| formula.exprs.select(doubt, all, own));
            let target = formula.declare(
                if name.is_empty() { "at" } else { name },
                DType::I32,
                vec![extent],
            );
            let (action, guard) =
                (Action::Walk { end, pace: pace.clone() }, formula.exprs.bool(true));
            self.statements.push(Statement {
                target,
                axes: self.axes.clone(),
                action,
                guard,
                value,
            });
            let step = if at + 1 == first.legs.len() { first.step } else { 1 };
            let place = formula.exprs.index(self.axes.len() - 1, step);
            formula.load(target, &[place])
        };
        first.legs.iter().enumerate().map(cursor).collect()
    }

    /// Ends that hold the ranges of all rows in the same run of `abreast`.
    fn hull(&mut self, ends: [Expr; 2], abreast: usize) -> [Expr; 2] {
        let (mut axes, exprs) = (self.axes.clone(), &mut self.walker.formula().exprs);
        let (rows, within) = (axes[0].extent, axes.len() - 1);
        (axes[0], axes[within]) =
            (unnamed(exprs.parts(rows, abreast)), unnamed(exprs.int(abreast as i64)));
        let digits = [0, within].map(|at| exprs.var(at, axes[at].extent));
        let row = exprs.linear(&[(digits[0], abreast as i64), (digits[1], 1)], 0);
        let (last, own) = (exprs.linear(&[(rows, 1)], -1), exprs.var(0, rows));
        let (row, run) =
            (exprs.binary(BinaryOp::Min, row, last), exprs.quotient(own, abreast as i64));
        [(ends[0], ReduceOp::Min), (ends[1], ReduceOp::Max)].map(|(end, op)| {
            let end = replace(&mut self.walker.formula().exprs, end, 0, row);
            let end = self.walker.folded(("hull", op), (&axes, VarSet::of(within)), end);
            replace(&mut self.walker.formula().exprs, end, 0, run)
        })
    }

    /// `root`, of a statement with these `own` axes, reading copies in place of the temporaries that are not stored.
    fn resolved(&mut self, mut root: Expr, own: &[Axis]) -> Expr {
        let exprs = &mut self.walker.formula().exprs;
        for &condition in &self.known {
            let fails = exprs.not(condition);
            root = outside(exprs, &[root], fails)[0];
        }
        let mut memo = Memo::default();
        for expr in exprs.reachable(&[root]) {
            let node = self.walker.formula().exprs.node(expr).clone();
            let read = match &node {
                Node::Load { array, indices, .. } => {
                    let resolved = Vec::from_iter(indices.iter().map(|index| memo[index]));
                    self.read(*array, indices, &resolved, own)
                }
                _ => None,
            };
            let rebuilt = read.unwrap_or_else(|| {
                self.walker.formula().exprs.make(node.map(|child| memo[&child]))
            });
            memo.insert(expr, rebuilt);
        }
        memo[&root]
    }

    fn read(
        &mut self,
        array: ArrayId,
        indices: &[Expr],
        resolved: &[Expr],
        own: &[Axis],
    ) -> Option<Expr> {
        let definition = self.walker.definitions.get(&array)?.clone();
        let formula = &mut self.walker.whole.formula;
        let (inside, exprs) = (formula.inside(array, resolved), &formula.exprs);
        let (nodes, points) = (
            exprs.reachable(&[definition.value]).len(),
            own.iter().map(|axis| exprs.most(axis.extent)),
        );
        let is_read_once = self.walker.readers.get(&array) == Some(&1)
            && !self.walker.compared.contains(&array)
            && points.fold(self.entries, usize::saturating_mul) <= 2 * formula.elements(array);
        let is_wide =
            self.pairs.iter().any(|&pair| self.walker.is_wide_at(array, indices, pair, 0));
        let formula = self.walker.formula();
        let is_free = formula.exprs.work(&[definition.value]) == 0 || is_read_once && !is_wide;
        if definition.action == Action::Define && is_free && nodes <= self.room {
            self.room -= nodes;
            let value = formula.exprs.substitute(definition.value, indices);
            let value = self.resolved(value, own);
            return Some(self.walker.formula().exprs.guarded(inside, value));
        }
        if !is_wide {
            return None;
        }
        let own_vars = VarSet::from_iter(self.axes.len()..WALKED);
        let bound = Vec::from_iter(
            indices.iter().map(|&it| (!formula.exprs.vars(it).meets(own_vars)).then_some(it)),
        );
        let mut place = formula.vars(&self.axes);
        place.extend(
            resolved
                .iter()
                .zip(&bound)
                .filter(|(_, bound)| bound.is_none())
                .map(|(&index, _)| index),
        );
        let (definition, runs, identity) = self.without_outer_guard(definition, indices);
        let (copy, runs) = (self.copy(&definition, bound), self.resolved(runs, own));
        let formula = self.walker.formula();
        let value = formula.load(copy, &place);
        let value = formula.exprs.select(runs, value, identity);
        Some(formula.exprs.guarded(inside, value))
    }

    /// A fold without the conditions that all of its terms have in common, those at `indices`, and its result where
    /// they fail. Its terms are then the same in each pass, whichever of them hold there.
    fn without_outer_guard(
        &mut self,
        mut fold: Statement,
        indices: &[Expr],
    ) -> (Statement, Expr, Expr) {
        let exprs = &mut self.walker.formula().exprs;
        let (mut conditions, folded) =
            (exprs.conjuncts(fold.guard), VarSet::from_iter(indices.len()..fold.axes.len()));
        let outer = Vec::from_iter(conditions.extract_if(.., |it| !exprs.vars(*it).meets(folded)));
        fold.guard = exprs.all(conditions);
        let (runs, identity) =
            (exprs.all(outer), fold.action.fold().identity(exprs.kind(fold.value)));
        (fold, exprs.substitute(runs, indices), exprs.constant(identity))
    }

    /// The part of a temporary at the `bound` indices.
    fn copy(&mut self, definition: &Statement, bound: Vec<Option<Expr>>) -> ArrayId {
        let key = (definition.target, bound);
        if let Some(&copy) = self.copies.get(&key) {
            return copy;
        }
        let (formula, mut axes) = (self.walker.formula(), self.axes.clone());
        let value = |(at, &axis): (usize, &Axis)| {
            key.1.get(at).copied().flatten().unwrap_or_else(|| {
                axes.push(axis);
                formula.exprs.var(axes.len() - 1, axis.extent)
            })
        };
        let values = Vec::from_iter(definition.axes.iter().enumerate().map(value));
        let kept = &axes[..axes.len() + key.1.len() - definition.axes.len()];
        let like = formula.arrays[definition.target].clone();
        let target =
            formula.declare(&like.name, like.dtype, kept.iter().map(|axis| axis.extent).collect());
        self.walker.serve(definition.target);
        let rounds = matches!(definition.action, Action::Reduce(ReduceOp::Sum | ReduceOp::Prod));
        if rounds && like.dtype.is_float() && self.walker.compared.contains(&definition.target) {
            self.walker.copies.entry(definition.target).or_default()
                [usize::from(self.is_abreast)] = true;
            self.is_pinned = true;
        }
        let mut copy = Statement { target, axes: axes.clone(), ..definition.clone() };
        copy.map_roots(|root| {
            let root = self.walker.formula().exprs.substitute(root, &values);
            self.resolved(root, &axes[self.axes.len()..])
        });
        self.statements.push(copy);
        self.copies.insert(key, target);
        target
    }
}
