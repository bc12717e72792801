//! Stores the results of a sweep, and the evidence that they can be trusted.

use super::place::{Cell, LANES, Place, Point, QUAD, TURN, registers};
use super::weights::across_quad;
use crate::base::{BinaryOp, DType, ReduceOp, Scalar};
use crate::index::{Expr, Node};
use crate::ir::{LoopKind, Var};
use crate::lower::writer::Writer;
use crate::plan::Flags;
use crate::plan::gpu::layout::{LANE, X, Y};
use crate::plan::gpu::sweep::shape::SHARE;
use crate::plan::gpu::sweep::stores::Store;
use crate::plan::nest::{Loop, Role};

/// `totals` has the registers of each fold, and `outputs` the memory of each store.
pub fn write(
    writer: &mut Writer,
    place: Place<'_>,
    totals: &[Var],
    outputs: &[(&Store, Var)],
    flags: Option<&Flags>,
) {
    let pass = place.pass;
    for (position, (fold, &total)) in pass.folds.iter().zip(totals).enumerate() {
        writer.buffers.insert(fold.target, total);
        for row in
            (0..place.rows()).filter(|_| fold.partner.is_none() && pass.maximum != Some(position))
        {
            let own = writer.get(total, row);
            let whole = across_quad(writer, fold.op, own);
            writer.set(total, row, whole);
        }
    }
    for row in 0..place.rows() {
        let true_row = place.true_row(&mut writer.exprs, row);
        let exists = writer.exprs.less(true_row, pass.rows.len);
        writer.provided(exists, |writer| {
            outputs.iter().for_each(|&(store, output)| store_row(writer, place, store, output, row))
        });
    }
    let minds_empty_rows = pass.minds_empty_rows(&mut writer.exprs);
    if let Some(flags) = flags {
        let evidence =
            Evidence { place, sum: registers(writer, "evidence", 1, Scalar::Float(0.0)) };
        evidence.of_products(writer, totals);
        evidence.of_hidden_weights(writer);
        if let Some(top) = pass.maximum.filter(|_| minds_empty_rows) {
            (0..place.rows()).for_each(|row| evidence.must_be_finite(writer, totals[top], row));
        }
        evidence.store(writer, flags);
    }
}

fn store_row(writer: &mut Writer, place: Place<'_>, store: &Store, output: Var, row: usize) {
    let (pass, &Store { target, ref indices, value, fold }) = (place.pass, store);
    let fold = &pass.folds[fold];
    let store = |writer: &mut Writer, own: Expr, slot: Expr, is_own: Expr| {
        let exprs = &mut writer.exprs;
        let mut point = Point::in_row(exprs, pass, row).in_results(exprs, row, own, slot);
        let [indices, among_sums] = [indices, &fold.indices]
            .map(|all| Vec::from_iter(all.iter().map(|&index| point.of(exprs, index))));
        let value = point.of(exprs, value);
        let extents = &pass.formula.arrays[target].extents;
        let (offset, share, count) =
            (exprs.flatten(&indices, extents), place.share(exprs), exprs.product(extents));
        let first = exprs.mul(share, count);
        let inside = exprs.inside(&among_sums, &pass.formula.arrays[fold.target].extents);
        let offset = exprs.add(first, offset);
        let stores = exprs.and(is_own, inside);
        let dtype = writer.ir.dtype_of(output);
        let value = match *exprs.node(value) {
            Node::Convert(stored, unrounded) if stored == dtype => unrounded,
            _ => value,
        };
        writer.provided(stores, |writer| {
            let (value, index) = (writer.value_as(dtype, value), writer.index(offset));
            writer.ir.store(output, index, value);
        });
    };
    let exprs = &mut writer.exprs;
    let Some(partner) = fold.partner else {
        let (lane, zero, slot) = (exprs.index(X, LANES), exprs.int(0), exprs.int(row as i64));
        let member = exprs.remainder(lane, QUAD as i64);
        let leads = exprs.equal(member, zero);
        return store(writer, zero, slot, leads);
    };
    let (squares, unknown) = (pass.operands[partner].squares(), exprs.index(LANE, 2));
    // What the whole row shares, such as a reciprocal, is computed first.
    let anywhere =
        Point::in_row(exprs, pass, row).in_results(exprs, row, unknown, unknown).of(exprs, value);
    writer.hoist(&[anywhere]);
    for cell in Place::cells(row, squares).step_by(2) {
        writer.count_to("lane", LoopKind::Vector, 2, |writer, lane| {
            writer.bind(LANE, lane);
            let exprs = &mut writer.exprs;
            let (lane, first) = (exprs.index(LANE, 2), Cell::offset(cell, exprs));
            let slot = exprs.linear(&[(lane, 1)], cell.slot(squares) as i64);
            let (own, always) = (exprs.add(first, lane), exprs.bool(true));
            store(writer, own, slot, always);
        });
    }
}

/// A sum that is NaN if anything is in doubt.
struct Evidence<'a> {
    place: Place<'a>,
    sum: Var,
}

impl Evidence<'_> {
    fn must_be_finite(&self, writer: &mut Writer, registers: Var, slot: usize) {
        let (value, so_far) = (writer.get(registers, slot), writer.get(self.sum, 0));
        let zero = writer.ir.constant(DType::F32, Scalar::Float(0.0));
        let sum = writer.ir.mul_add(value, zero, so_far);
        writer.set(self.sum, 0, sum);
    }

    fn must_be_zero(&self, writer: &mut Writer, value: Expr) {
        let zero = writer.exprs.float(0.0);
        let is_doubtful = writer.exprs.binary(BinaryOp::Ne, value, zero);
        writer.provided(is_doubtful, |writer| {
            let doubt = writer.ir.constant(DType::F32, Scalar::Float(f64::NAN));
            writer.set(self.sum, 0, doubt);
        });
    }

    fn of_products(&self, writer: &mut Writer, totals: &[Var]) {
        let Place { pass, shape } = self.place;
        for (fold, &total) in pass.folds.iter().zip(totals) {
            let squares = fold.partner.map_or(0, |partner| pass.operands[partner].squares());
            (0..shape.tall * squares * SHARE)
                .for_each(|slot| self.must_be_finite(writer, total, slot));
        }
    }

    /// A hidden weight depends on the row or on the column. The bands share the columns out.
    fn of_hidden_weights(&self, writer: &mut Writer) {
        let pass = self.place.pass;
        for &weight in pass.mask.iter().flat_map(|mask| &mask.elsewhere) {
            if writer.exprs.as_const(weight).is_some() {
                continue;
            }
            let of_columns = writer.exprs.vars(weight).contains(pass.columns.position);
            writer.repeat_all("outer", &pass.outer, &mut |writer| {
                if !of_columns {
                    return (0..self.place.rows()).for_each(|row| {
                        let exprs = &mut writer.exprs;
                        let weight = Point::in_row(exprs, pass, row).of(exprs, weight);
                        self.must_be_zero(writer, weight);
                    });
                }
                let exprs = &mut writer.exprs;
                let (bands, threads) =
                    (self.place.bands(exprs), exprs.int(self.place.shape.threads().count() as i64));
                let each = exprs.mul(bands, threads);
                let trips = exprs.parts(pass.columns.len, each);
                let trips = Loop::fixed(exprs, TURN, trips, Role::Kept);
                writer.repeat("trip", &trips, |writer| {
                    let exprs = &mut writer.exprs;
                    let digits = [
                        trips.var(exprs),
                        self.place.band(exprs),
                        self.place.shape.threads().rank(exprs),
                    ];
                    let column = exprs.flatten(&digits, &[trips.len, bands, threads]);
                    let weight = Point::in_row(exprs, pass, 0).column(column).of(exprs, weight);
                    let exists = exprs.less(column, pass.columns.len);
                    let weight = exprs.guarded(exists, weight);
                    self.must_be_zero(writer, weight);
                });
            });
        }
    }

    /// Leaves one sum for each warp.
    fn store(&self, writer: &mut Writer, flags: &Flags) {
        let (all, own) =
            (writer.param("flags", DType::F32, true, flags.memory), writer.get(self.sum, 0));
        let sum = writer.ir.thread_reduce(&[(ReduceOp::Sum, own)])[0];
        let exprs = &mut writer.exprs;
        let (block, warp) = (self.place.block(exprs), exprs.index(Y, self.place.shape.warps()));
        let (lane, zero) = (exprs.index(X, LANES), exprs.int(0));
        let (slot, leads) = (
            exprs.linear(&[(block, self.place.shape.warps() as i64), (warp, 1)], 0),
            exprs.equal(lane, zero),
        );
        writer.provided(leads, |writer| {
            let slot = writer.index(slot);
            writer.ir.store(all, slot, sum);
        });
    }
}
