//! Draws the random numbers along a thread's columns, with one addition in place of each one's index.

use rustc_hash::FxHashMap;

use super::place::{Cell, Place, Point};
use crate::base::{BinaryOp, DType, KEY_STRIDE};
use crate::index::{Expr, Node, step_along};
use crate::ir::Var;
use crate::lower::writer::Writer;

/// For each draw and row: the latest cell, and the key with which index -1 gives its number.
#[derive(Default)]
pub struct Draws(FxHashMap<(Expr, usize), (Cell, Var)>);

impl Draws {
    /// Computes `draw` at the `point` of `cell`, if its index steps evenly along the columns.
    pub fn provide(
        &mut self,
        writer: &mut Writer,
        place: Place<'_>,
        draw: Expr,
        (cell, point): (Cell, &mut Point<'_>),
    ) {
        let (exprs, columns) = (&mut writer.exprs, place.pass.columns.position);
        let Node::Binary(BinaryOp::Random, key, index) = *exprs.node(draw) else { return };
        let step = step_along(exprs, index, columns).filter(|_| !exprs.vars(key).contains(columns));
        let Some(step) = step else { return };
        let drawn = point.of(exprs, draw);
        writer.provide(drawn, |writer| {
            let exprs = &mut writer.exprs;
            let (key, passed) = match self.0.get(&(draw, cell.row)) {
                Some(&(latest, key)) => {
                    let columns = cell.distance() as i64 - latest.distance() as i64;
                    (key, exprs.linear(&[(step, columns)], 0))
                }
                None => {
                    let [key, index] = [key, index].map(|it| point.of(exprs, it));
                    let passed = exprs.linear(&[(index, 1)], 1);
                    (writer.value_as(DType::I64, key), passed)
                }
            };
            let (passed, ir) = (writer.value_as(DType::I64, passed), &mut writer.ir);
            let moved = ir.binary_int(BinaryOp::Mul, passed, KEY_STRIDE as i64);
            let (key, index) = (ir.binary(BinaryOp::Add, key, moved), ir.int(DType::I64, -1));
            self.0.insert((draw, cell.row), (cell, key));
            ir.binary(BinaryOp::Random, key, index)
        });
    }
}
