//! Gives some factors of a statement an array of their own, unless an earlier statement has made the same.
//!
//! The gradients of `a`, `b` and `c` in `a * b * c` have products in common with each other and with the forward,
//! under other names for the indices.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::windows::Window;
use crate::base::{IdVec, Kind, ReduceOp};
use crate::index::{
    Action, ArrayId, Axis, Expr, Formula, Memo, Node, Statement, VarSet, combine, first_step,
};
use crate::rewrite::whole::{Provenance, inherit};

/// The product of some parts of a statement, summed over some of its axes.
pub struct Piece<'a> {
    statement: &'a Statement,
    /// The windows whose axes stand for some that it would keep.
    windows: Vec<&'a Window>,
    parts: Vec<Expr>,
    kept: VarSet,
    folded: VarSet,
}

/// The parts of a piece and its axes, each with whether it is kept, numbered in order of appearance.
#[derive(PartialEq, Eq, Hash)]
pub struct Key(Vec<Expr>, Vec<(Expr, bool)>);

impl<'a> Piece<'a> {
    /// It keeps the variables of `parts` that are not `folded`.
    pub fn new(
        formula: &mut Formula,
        statement: &'a Statement,
        windows: &'a [Window],
        parts: &[Expr],
        folded: VarSet,
    ) -> Self {
        let (exprs, mut parts, mut used) = (&mut formula.exprs, parts.to_vec(), Vec::new());
        for window in windows {
            if exprs.vars_of(&parts).meets(window.vars)
                && !window.vars.meets(folded)
                && parts.iter().all(|&part| window.hides_all(exprs, part))
            {
                parts.iter_mut().for_each(|part| *part = window.seen(exprs, *part));
                used.push(window);
            }
        }
        let kept = exprs.vars_of(&parts).without(folded);
        Self { statement, windows: used, parts, kept, folded }
    }

    fn window_at(&self, position: usize) -> Option<&Window> {
        self.windows.iter().copied().find(|window| window.position == position)
    }

    fn axis(&self, position: usize) -> Axis {
        let own = |window: &Window| Axis { name: "", extent: window.extent };
        self.window_at(position).map_or_else(|| self.statement.axes[position], own)
    }

    pub fn elements(&self, formula: &Formula) -> f64 {
        self.kept.iter().map(|at| formula.exprs.most(self.axis(at).extent) as f64).product()
    }

    /// What is the same for equal pieces, and the position of each axis that it has.
    pub fn key(&self, formula: &mut Formula) -> (Key, Vec<usize>) {
        let (exprs, mut parts) = (&mut formula.exprs, self.parts.clone());
        parts.sort_by_cached_key(|&part| {
            exprs.rewrite(part, &mut Memo::default(), &mut |exprs, node| match *node {
                Node::Var { extent, .. } => Some(exprs.var(0, extent)),
                _ => None,
            })
        });
        let mut order =
            Vec::from_iter(exprs.reachable(&parts).into_iter().filter_map(|it| exprs.as_var(it)));
        order.extend(self.folded.without(exprs.vars_of(&parts)).iter());
        let axes = order.iter().map(|&at| (self.axis(at).extent, self.kept.contains(at))).collect();
        (Key(self.renumbered(formula, &order, &parts).1, axes), order)
    }

    fn renumbered(
        &self,
        formula: &mut Formula,
        order: &[usize],
        roots: &[Expr],
    ) -> (Vec<Axis>, Vec<Expr>) {
        let unused = self.statement.axes[0];
        let mut axes = vec![unused; order.iter().max().map_or(0, |last| last + 1)];
        order.iter().for_each(|&at| axes[at] = self.axis(at));
        formula.over_only(&axes, order.iter().copied(), roots)
    }

    /// Its kept axes as they lie in the largest array that `parts` read. Any other takes the place of a folded one.
    fn layout(&self, formula: &mut Formula, parts: &[Expr]) -> Vec<usize> {
        let mut order = Vec::from_iter(self.kept.iter());
        let loads = formula.exprs.loads(parts).into_iter();
        let Some((array, indices)) = loads.max_by_key(|(array, _)| formula.elements(*array)) else {
            return order;
        };
        let exprs = &mut formula.exprs;
        let offset = exprs.flatten(&indices, &formula.arrays[array].extents);
        let ids = exprs.vars_of(&Vec::from_iter(
            indices.iter().copied().filter(|&index| exprs.reads_memory(index)),
        ));
        let mut step =
            |axis| if ids.contains(axis) { u64::MAX } else { first_step(exprs, offset, axis) };
        let vacant = self.folded.iter().map(&mut step).max().unwrap_or(u64::MAX);
        order.sort_by_cached_key(|&axis| {
            Reverse(Some(step(axis)).filter(|&it| it > 0).unwrap_or(vacant))
        });
        order
    }

    /// Reads `array`, whose axes are those at `positions`.
    fn read(&self, formula: &mut Formula, array: ArrayId, positions: &[usize]) -> Expr {
        let vars = formula.vars(&self.statement.axes);
        let index = |&at: &usize| self.window_at(at).map_or_else(|| vars[at], |it| it.index);
        formula.load(array, &Vec::from_iter(positions.iter().map(index)))
    }
}

pub struct Store<'a> {
    pub provenance: &'a mut IdVec<ArrayId, Provenance>,
    /// With the number that each axis of the array has in the key.
    known: FxHashMap<Key, (ArrayId, Vec<usize>)>,
}

impl<'a> Store<'a> {
    pub fn new(provenance: &'a mut IdVec<ArrayId, Provenance>) -> Self {
        Self { provenance, known: FxHashMap::default() }
    }

    /// Reads the array that holds `piece`, if there is one. A forward does not read a backward's.
    pub fn find(&self, formula: &mut Formula, piece: &Piece<'_>) -> Option<Expr> {
        if self.known.is_empty() {
            return None;
        }
        let (key, order) = piece.key(formula);
        let (array, numbers) = self.known.get(&key)?;
        let positions = Vec::from_iter(numbers.iter().map(|&number| order[number]));
        (self.provenance[*array].order <= self.provenance[piece.statement.target].order)
            .then(|| piece.read(formula, *array, &positions))
    }

    /// Appends a statement for `piece`, and reads its result. `parts` are its own, already `summed` over some axes.
    pub fn add(
        &mut self,
        formula: &mut Formula,
        piece: &Piece<'_>,
        parts: &[Expr],
        summed: VarSet,
    ) -> Expr {
        let exprs = &mut formula.exprs;
        let seen = |&part: &Expr| piece.windows.iter().fold(part, |part, it| it.seen(exprs, part));
        let parts = Vec::from_iter(parts.iter().map(seen));
        let kept = piece.layout(formula, &parts);
        self.add_over(formula, piece, (&parts, summed), &kept)
    }

    /// The same, with the array's axes in the order of `kept`, and `parts` in terms of those.
    pub fn add_over(
        &mut self,
        formula: &mut Formula,
        piece: &Piece<'_>,
        (parts, summed): (&[Expr], VarSet),
        kept: &[usize],
    ) -> Expr {
        let (guard, value) = combine(&mut formula.exprs, parts);
        let order = Vec::from_iter(kept.iter().copied().chain(piece.folded.without(summed).iter()));
        let (axes, roots) = piece.renumbered(formula, &order, &[guard, value]);
        let name = formula.arrays[piece.statement.target].name.clone();
        let array = if piece.folded.is_empty() {
            debug_assert!(parts.iter().all(|&part| formula.exprs.kind(part) == Kind::Float));
            formula.define(&format!("{name}.operand"), axes, roots[1])
        } else {
            let name = format!("{name}.inner");
            formula.reduce(&name, ReduceOp::Sum, axes, kept.len(), roots[0], roots[1])
        };
        self.remember(formula, piece, array, kept)
    }

    /// The same as a scatter, for a `piece` of `parts` and the condition that a kept `axis` is at `key`.
    pub fn add_scatter(
        &mut self,
        formula: &mut Formula,
        piece: &Piece<'_>,
        parts: &[Expr],
        kept: &[usize],
        (axis, key): (usize, Expr),
    ) -> Expr {
        let (vars, (guard, value)) =
            (formula.vars(&piece.statement.axes), combine(&mut formula.exprs, parts));
        let indices = kept.iter().map(|&at| if at == axis { key } else { vars[at] });
        let roots = Vec::from_iter([guard, value].into_iter().chain(indices));
        let in_place = |&at: &usize| if at == axis { piece.folded } else { VarSet::of(at) }.iter();
        let order = Vec::from_iter(kept.iter().flat_map(in_place));
        let (axes, roots) = piece.renumbered(formula, &order, &roots);
        let name = format!("{}.totals", formula.arrays[piece.statement.target].name);
        let extents = kept.iter().map(|&at| piece.axis(at).extent).collect();
        let target = formula.declare(&name, formula.precision(), extents);
        let action = Action::Scatter { op: ReduceOp::Sum, base: None, indices: roots[2..].into() };
        let (guard, value) = (roots[0], roots[1]);
        formula.statements.push(Statement { target, axes, action, guard, value });
        self.remember(formula, piece, target, kept)
    }

    /// Notes that the new `array` holds `piece`, and reads it.
    fn remember(
        &mut self,
        formula: &mut Formula,
        piece: &Piece<'_>,
        array: ArrayId,
        kept: &[usize],
    ) -> Expr {
        inherit(self.provenance, formula, piece.statement.target);
        let (key, order) = piece.key(formula);
        let number = |at: &usize| order.iter().position(|own| own == at).expect("it appears");
        self.known.insert(key, (array, kept.iter().map(number).collect()));
        piece.read(formula, array, kept)
    }
}
