//! Turns the scores of a chunk into weights, and folds those that no product takes.

use super::place::{Cell, Place, Point, QUAD, registers};
use crate::base::{BinaryOp, DType, ReduceOp, Scalar};
use crate::index::{Expr, outside};
use crate::ir::{BitOp, Dim, Op, Space, Type, Var};
use crate::lower::gpu::quick;
use crate::lower::writer::Writer;
use crate::plan::gpu::sweep::shape::SHARE;

/// Returns, for each fold that is a product, its weights as a left operand.
pub fn write(writer: &mut Writer, place: Place<'_>, totals: &[Var]) -> Vec<Option<Var>> {
    let Place { pass, shape } = place;
    let count = shape.tall * shape.wide * SHARE / 2;
    let pairs = Vec::from_iter(pass.folds.iter().map(|fold| {
        fold.partner.map(|_| writer.ir.alloc("weights", DType::I32, Space::Local, count))
    }));
    let decay = registers(writer, "decay", place.rows(), Scalar::Float(1.0));
    let weigher = Weigher { place, totals, pairs: &pairs, decay };

    let exprs = &mut writer.exprs;
    let mut masked =
        Vec::from_iter(pass.weights().into_iter().map(|it| pass.while_running(exprs, it)));
    let (mut whole, mut conditions) = (masked.clone(), Vec::new());
    for part in pass.mask.iter().flat_map(|mask| exprs.conjuncts(mask.live)).collect::<Vec<_>>() {
        let hidden = exprs.not(part);
        whole = outside(exprs, &whole, hidden);
        conditions.push(place.holds_in_chunk(exprs, part));
    }
    // Each weight then tests the mask once, however often its formula does.
    if let Some(mask) = &pass.mask {
        for ((weight, &whole), &hidden) in masked.iter_mut().zip(&whole).zip(&mask.elsewhere) {
            let hidden = pass.while_running(exprs, hidden);
            *weight = exprs.select(mask.live, whole, hidden);
        }
    }
    let chunk = place.chunk(exprs);
    let last = exprs.linear(&[(chunk, 1)], shape.chunk_columns() as i64 - 1);
    let last = place.column_of_tile(exprs, last);
    conditions.push(exprs.less(last, pass.columns.len));
    let (is_whole, trusts_columns) = (exprs.all(conditions), place.hides_missing_columns(exprs));
    if exprs.is(is_whole, true) {
        writer.scoped(|writer| weigher.rows(writer, &whole, true));
    } else {
        let is_whole = writer.value(is_whole);
        writer.either(
            is_whole,
            |writer| weigher.rows(writer, &whole, true),
            |writer| weigher.rows(writer, &masked, trusts_columns),
        );
    }
    weigher.rescale_products(writer);
    pairs
}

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

struct Weigher<'a> {
    place: Place<'a>,
    totals: &'a [Var],
    pairs: &'a [Option<Var>],
    /// For each row, the factor by which this chunk's maximum shrinks the sums so far.
    decay: Var,
}

impl Weigher<'_> {
    /// `is_whole` says that all columns of the chunk exist, or that `weights` leave out those that do not.
    fn rows(&self, writer: &mut Writer, weights: &[Expr], is_whole: bool) {
        let Place { pass, shape } = self.place;
        let extremes = pass.folds.iter().zip(weights).filter(|(fold, _)| fold.op != ReduceOp::Sum);
        let quick =
            quick::exponentials(&writer.exprs, weights, extremes.map(|(_, &it)| it).collect());
        for row in 0..self.place.rows() {
            let cells = Vec::from_iter(Place::cells(row, shape.wide));
            let point = |&cell| Point::in_chunk(&mut writer.exprs, self.place, cell);
            let mut points = Vec::from_iter(cells.iter().map(point));
            let terms = |writer: &mut Writer, points: &mut [Point<'_>], fold: usize| {
                let term = |(point, &cell): (&mut Point<'_>, &Cell)| {
                    let weight = point.of(&mut writer.exprs, weights[fold]);
                    self.term(writer, pass.folds[fold].op, weight, Some(cell).filter(|_| !is_whole))
                };
                Vec::from_iter(points.iter_mut().zip(&cells).map(term))
            };
            if let Some(top) = pass.maximum {
                let terms = terms(writer, &mut points, top);
                self.raise_maximum(writer, top, row, &terms);
            }
            for point in &mut points {
                for &exponential in &quick {
                    let exponential = point.of(&mut writer.exprs, exponential);
                    quick::exponentiate(writer, exponential);
                }
            }
            for fold in (0..weights.len()).filter(|&fold| Some(fold) != pass.maximum) {
                let terms = terms(writer, &mut points, fold);
                let Some(pairs) = self.pairs[fold] else {
                    self.fold_row(writer, fold, row, &terms);
                    continue;
                };
                for (two, cells) in terms.chunks(2).zip(cells.chunks(2)) {
                    let pair = Op::Pair(pass.dtype, two[0], two[1]);
                    let pair = writer.ir.define(Type::scalar(DType::I32), pair);
                    writer.set(pairs, cells[0].slot(shape.wide) / 2, pair);
                }
            }
        }
    }

    /// The value of `weight`, or nothing if there is a `cell` and it lies past the last column.
    fn term(&self, writer: &mut Writer, op: ReduceOp, mut weight: Expr, cell: Option<Cell>) -> Var {
        let (kind, exprs) = (writer.exprs.kind(weight), &mut writer.exprs);
        if let Some(cell) = cell {
            let column = self.place.column(exprs, cell);
            let exists = exprs.less(column, self.place.pass.columns.len);
            let identity = exprs.constant(op.identity(kind));
            weight = exprs.select(exists, weight, identity);
        }
        writer.value_as(kind.dtype(DType::F32), weight)
    }

    fn raise_maximum(&self, writer: &mut Writer, fold: usize, row: usize, terms: &[Var]) {
        let old = writer.get(self.totals[fold], row);
        let own = terms.iter().fold(old, |most, &term| writer.fold_step(ReduceOp::Max, most, term));
        let new = across_quad(writer, ReduceOp::Max, own);
        writer.set(self.totals[fold], row, new);
        // While all scores are -inf, any finite maximum makes their exponentials 0, and not NaN.
        let ir = &mut writer.ir;
        let [lowest, zero] =
            [f64::NEG_INFINITY, 0.0].map(|it| ir.constant(DType::F32, Scalar::Float(it)));
        let is_lowest = ir.binary(BinaryOp::Eq, new, lowest);
        let shown = ir.select(is_lowest, zero, new);
        let change = ir.binary(BinaryOp::Sub, old, shown);
        let decay = ir.define(Type::scalar(DType::F32), Op::QuickExp(change));
        writer.set(writer.buffers[&self.place.pass.folds[fold].target], row, shown);
        writer.set(self.decay, row, decay);
    }

    fn fold_row(&self, writer: &mut Writer, position: usize, row: usize, terms: &[Var]) {
        let (fold, totals) = (&self.place.pass.folds[position], self.totals[position]);
        if fold.follows {
            self.rescale(writer, totals, row, row);
        }
        // The chunk's terms meet each other first, since a large total would swallow each alone.
        let all = terms.iter().copied().chain([writer.get(totals, row)]);
        let total = all.reduce(|a, b| writer.fold_step(fold.op, a, b)).expect("there is a total");
        writer.set(totals, row, total);
    }

    fn rescale(&self, writer: &mut Writer, totals: Var, slot: usize, row: usize) {
        let (total, decay) = (writer.get(totals, slot), writer.get(self.decay, row));
        let scaled = writer.ir.binary(BinaryOp::Mul, total, decay);
        writer.set(totals, slot, scaled);
    }

    fn rescale_products(&self, writer: &mut Writer) {
        let pass = self.place.pass;
        for (fold, &totals) in pass.folds.iter().zip(self.totals).filter(|(fold, _)| fold.follows) {
            let Some(partner) = fold.partner else { continue };
            let squares = pass.operands[partner].squares();
            for cell in (0..self.place.rows()).flat_map(|row| Place::cells(row, squares)) {
                self.rescale(writer, totals, cell.slot(squares), cell.row);
            }
        }
    }
}
