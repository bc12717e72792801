//! Turns the scores of a chunk into weights, and folds those that no product takes.

use super::chunks::Chunks;
use super::columns::OWN_COLUMNS;
use super::draws::Draws;
use super::place::{Cell, Place, Point, QUAD};
use crate::base::{BinaryOp, DType, ReduceOp, Scalar};
use crate::index::{Expr, Exprs, Memo, Node};
use crate::ir::{BitOp, Dim, Op, Space, Type, Var};
use crate::lower::gpu::quick;
use crate::lower::writer::Writer;

/// Folds `value` over the threads that share a row.
pub fn across_quad(writer: &mut Writer, op: ReduceOp, mut value: Var) -> Var {
    let lane = writer.ir.thread_index(Dim::X);
    for distance in [1, QUAD as i64 / 2] {
        let distance = writer.ir.int(DType::I32, distance);
        let other = writer.ir.bits(BitOp::Xor, lane, distance);
        let theirs = writer.ir.warp_shuffle(value, other);
        value = writer.fold_step(op, value, theirs);
    }
    value
}

/// What is taken of a chunk.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// All, since all of its columns exist and the mask hides nothing.
    Whole,
    /// The weights that count.
    Edge,
    /// After those, what rounding has left of the weights of its products.
    Residues,
}

pub struct Weigher<'a> {
    chunks: &'a Chunks<'a>,
    turn: Expr,
    part: Part,
    weights: Vec<Expr>,
    /// Where they count. Whether a hidden one may be left out is seen once the sweep is over.
    counts: Expr,
    /// The parts of the weights that need not have the bits of their formula.
    loose: Vec<Expr>,
    /// Those of them that are computed as soon as their score is there.
    early: Vec<Expr>,
    /// For each row, the factor by which this chunk's maximum shrinks the sums so far.
    decays: Vec<Var>,
    draws: Draws,
}

impl<'a> Weigher<'a> {
    pub fn new(writer: &mut Writer, chunks: &'a Chunks<'a>, turn: Expr, part: Part) -> Self {
        let (pass, exprs) = (chunks.place.pass, &mut writer.exprs);
        let mut weights = pass.weighing.whole.clone();
        let extremes = pass.folds.iter().zip(&weights).filter(|(fold, _)| fold.op != ReduceOp::Sum);
        let loose = quick::loose(exprs, &weights, extremes.map(|(_, &it)| it).collect());
        let mut early =
            Vec::from_iter(loose.iter().copied().filter(|&it| quick::is_shifted(exprs, it)));
        let always = exprs.bool(true);
        let mut counts = if part == Part::Whole { always } else { chunks.place.is_seen(exprs) };
        let mut memo = Memo::default();
        if let Some(gate) = pass.weighing.gate {
            let gated = exprs.guarded(std::mem::replace(&mut counts, always), gate);
            memo.insert(gate, gated);
            early.push(gated);
        }
        let mut gated = |it: &mut Expr| *it = exprs.rewrite(*it, &mut memo, &mut |_, _| None);
        weights.iter_mut().for_each(&mut gated);
        let mut above = loose.clone();
        above.iter_mut().for_each(gated);
        let (loose, decays, draws) = ([loose, above].concat(), Vec::new(), Draws::default());
        Self { chunks, turn, part, weights, counts, loose, early, decays, draws }
    }

    /// The last score that `value` needs, itself or through the maximum.
    fn last_score(&self, exprs: &Exprs, value: Expr) -> usize {
        let pass = self.chunks.place.pass;
        let needs = exprs.loads(&[value]).into_iter().filter_map(|(array, _)| {
            let top = pass.maximum.filter(|&top| pass.folds[top].target == array);
            let own = pass.scores.iter().position(|score| score.array == array);
            own.or_else(|| top.map(|top| self.last_score(exprs, self.weights[top])))
        });
        needs.max().unwrap_or(0)
    }

    /// Does all that has waited for `score`, and returns each product that can now be taken, with its left operand.
    pub fn after(&mut self, writer: &mut Writer, score: usize) -> Vec<(usize, Var)> {
        let (Place { pass, shape }, exprs) = (self.chunks.place, &writer.exprs);
        // Even a sum whose weights have lost their maximum waits for the decay.
        let first = pass.maximum.map_or(0, |top| self.last_score(exprs, self.weights[top]));
        let is_due = |&fold: &usize| self.last_score(exprs, self.weights[fold]).max(first) == score;
        let mut folds = Vec::from_iter((0..pass.folds.len()).filter(is_due));
        let is_residue = self.part == Part::Residues;
        folds.retain(|&fold| !is_residue || pass.folds[fold].partner.is_some());
        let mut early = self.early.clone();
        early.retain(|&it| self.last_score(exprs, it) == score);

        if let Some(top) = folds.extract_if(.., |fold| Some(*fold) == pass.maximum).last() {
            self.raise_maximum(writer, top);
        }
        let (mut products, mut plain) = (Vec::new(), Vec::new());
        for &fold in &folds {
            if pass.folds[fold].partner.is_none() {
                plain.push((fold, vec![None; self.chunks.place.rows()]));
                continue;
            }
            let count = self.chunks.place.rows() * shape.wide * OWN_COLUMNS / 2;
            let pairs = writer.ir.alloc("weights", DType::I32, Space::Local, count);
            products.push((fold, pairs));
        }
        self.for_each_pair(writer, &folds, &early, |writer, fold, cell, two| {
            if let Some(&(_, pairs)) = products.iter().find(|it| it.0 == fold) {
                let [low, high] =
                    two.map(|it| if is_residue { residue(writer, pass.dtype, it) } else { it });
                let pair =
                    writer.ir.define(Type::scalar(DType::I32), Op::Pair(pass.dtype, low, high));
                writer.set(pairs, cell.slot(shape.wide) / 2, pair);
            } else if let Some((_, rows)) = plain.iter_mut().find(|it| it.0 == fold) {
                fold_pair(writer, pass.folds[fold].op, &mut rows[cell.row], two);
            }
        });
        folds.iter().filter(|&&it| pass.folds[it].follows).for_each(|&it| self.rescale(writer, it));
        // The chunk's terms have met each other first, since a large total would swallow each alone.
        for (fold, rows) in plain {
            for (row, own) in rows.into_iter().flatten().enumerate() {
                let so_far = writer.get(self.chunks.totals[fold], row);
                let total = writer.fold_step(pass.folds[fold].op, own, so_far);
                writer.set(self.chunks.totals[fold], row, total);
            }
        }
        products
    }

    /// Gives `visit` the terms of `folds` for each two neighbouring cells, and the first of those. It also computes `more`.
    fn for_each_pair(
        &mut self,
        writer: &mut Writer,
        folds: &[usize],
        more: &[Expr],
        mut visit: impl FnMut(&mut Writer, usize, Cell, [Var; 2]),
    ) {
        let place = self.chunks.place;
        let roots = folds
            .iter()
            .map(|&fold| self.weights[fold])
            .chain(more.iter().copied())
            .chain([self.counts]);
        let nodes = writer.exprs.reachable(&Vec::from_iter(roots));
        for square in 0..place.shape.wide {
            self.chunks.columns.provide(writer, self.turn, square, &nodes);
            let columns = (square * OWN_COLUMNS..(square + 1) * OWN_COLUMNS).step_by(2);
            for (column, row) in columns.flat_map(|it| (0..place.rows()).map(move |row| (it, row)))
            {
                let mut two = [column, column + 1].map(|column| {
                    let cell = Cell { row, column };
                    let mut point = Point::in_chunk(&mut writer.exprs, place, cell);
                    nodes.iter().for_each(|&node| self.shorten(writer, node, (cell, &mut point)));
                    (cell, point)
                });
                for &fold in folds {
                    let terms = two.each_mut().map(|(_, point)| self.term(writer, fold, point));
                    visit(writer, fold, two[0].0, terms);
                }
            }
        }
    }

    /// Computes `node` at a point, if there is a shorter way than its formula's.
    fn shorten(&mut self, writer: &mut Writer, node: Expr, (cell, point): (Cell, &mut Point<'_>)) {
        let exprs = &mut writer.exprs;
        if let Node::Binary(BinaryOp::Random, ..) = exprs.node(node) {
            self.draws.provide(writer, self.chunks.place, node, (cell, point));
        } else if let Node::Binary(BinaryOp::Le, ..) = exprs.node(node) {
            let test = point.of(exprs, node);
            quick::compare_with_constant(writer, test);
        } else if quick::is_shifted(exprs, node) && self.loose.contains(&node) {
            let exponential = point.of(exprs, node);
            quick::exponentiate(writer, exponential);
        } else if let Some(parts) =
            quick::as_mul_add(exprs, node).filter(|_| self.loose.contains(&node))
        {
            let (sum, parts) = (point.of(exprs, node), parts.map(|part| point.of(exprs, part)));
            writer.provide(sum, |writer| {
                let [a, b, c] = parts.map(|part| writer.value(part));
                writer.ir.mul_add(a, b, c)
            });
        }
    }

    fn term(&self, writer: &mut Writer, fold: usize, point: &mut Point<'_>) -> Var {
        let exprs = &mut writer.exprs;
        let [counts, weight] = [self.counts, self.weights[fold]].map(|it| point.of(exprs, it));
        let kind = exprs.kind(weight);
        let identity = exprs.constant(self.chunks.place.pass.folds[fold].op.identity(kind));
        let term = exprs.select(counts, weight, identity);
        writer.value_as(kind.dtype(DType::F32), term)
    }

    fn raise_maximum(&mut self, writer: &mut Writer, fold: usize) {
        let (pass, totals) = (self.chunks.place.pass, self.chunks.totals[fold]);
        let mut rows = vec![None; self.chunks.place.rows()];
        self.for_each_pair(writer, &[fold], &[], |writer, _, cell, two| {
            fold_pair(writer, ReduceOp::Max, &mut rows[cell.row], two)
        });
        let [lowest, zero, scale] = [f64::NEG_INFINITY, 0.0, pass.weighing.top_scale]
            .map(|it| writer.ir.constant(DType::F32, Scalar::Float(it)));
        let all = rows.into_iter().flatten().map(|own| across_quad(writer, ReduceOp::Max, own));
        for (row, own) in Vec::from_iter(all).into_iter().enumerate() {
            let (old, own) = (writer.get(totals, row), writer.ir.binary(BinaryOp::Mul, own, scale));
            let new = writer.fold_step(ReduceOp::Max, old, own);
            writer.set(totals, row, new);
            // While all scores are -inf, any finite maximum makes their exponentials 0, and not NaN.
            let ir = &mut writer.ir;
            let is_lowest = ir.binary(BinaryOp::Eq, new, lowest);
            let shown = ir.select(is_lowest, zero, new);
            let change = ir.binary(BinaryOp::Sub, old, shown);
            self.decays.push(ir.define(Type::scalar(DType::F32), Op::QuickExp(change)));
            writer.set(writer.buffers[&pass.folds[fold].target], row, shown);
        }
    }

    /// Scales the sums of a fold that follows the maximum.
    fn rescale(&self, writer: &mut Writer, fold: usize) {
        let (pass, totals) = (self.chunks.place.pass, self.chunks.totals[fold]);
        let squares = pass.folds[fold].partner.map(|partner| pass.operands[partner].squares());
        for (row, &decay) in self.decays.iter().enumerate() {
            let slots = squares.map_or(vec![row], |squares| {
                Place::cells(row, squares).map(|cell| cell.slot(squares)).collect()
            });
            for slot in slots {
                let total = writer.get(totals, slot);
                let scaled = writer.ir.binary(BinaryOp::Mul, total, decay);
                writer.set(totals, slot, scaled);
            }
        }
    }
}

/// The two meet first, which halves the chain of steps that wait for each other.
fn fold_pair(writer: &mut Writer, op: ReduceOp, so_far: &mut Option<Var>, [a, b]: [Var; 2]) {
    let both = writer.fold_step(op, a, b);
    *so_far = Some(so_far.map_or(both, |earlier| writer.fold_step(op, earlier, both)));
}

fn residue(writer: &mut Writer, dtype: DType, weight: Var) -> Var {
    let rounded = writer.ir.cast(dtype, weight);
    let rounded = writer.ir.cast(DType::F32, rounded);
    writer.ir.binary(BinaryOp::Sub, weight, rounded)
}
