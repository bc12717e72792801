//! The formulas that read and write a window whose position is known only when the program runs.

use super::formula::WrittenGradients;
use super::{Action, ArrayId, Axis, Expr, Formula, Node, Statement};
use crate::base::{BinaryOp, DType};

/// Where each element of a window lies in `x`. Each of `moving` takes its start from `starts`, in
/// turn, and is clamped so that the window stays inside.
fn window(
    f: &mut Formula,
    x: ArrayId,
    starts: ArrayId,
    moving: &[usize],
    own: &[Axis],
) -> Vec<Expr> {
    let mut indices = f.vars(own);
    for (position, &axis) in moving.iter().enumerate() {
        let at = vec![f.exprs.int(position as i64); f.rank(starts)];
        let start = f.load(starts, &at);
        let exprs = &mut f.exprs;
        let (first, last) = (exprs.int(0), exprs.sub(f.arrays[x].extents[axis], own[axis].extent));
        if first != last {
            let start = exprs.convert(DType::I64, start);
            let start = exprs.binary(BinaryOp::Max, start, first);
            let start = exprs.binary(BinaryOp::Min, start, last);
            indices[axis] = exprs.add(indices[axis], start);
        }
    }
    indices
}

/// Makes `f`, which takes `x` and `starts`, give the window over `axes`.
pub fn dynamic_slice(f: &mut Formula, moving: &[usize], axes: Vec<Axis>) -> ArrayId {
    let (x, starts) = (f.inputs[0], f.inputs[1]);
    let indices = window(f, x, starts, moving, &axes);
    let value = f.load(x, &indices);
    f.define_as("window", f.arrays[x].dtype, axes, value)
}

/// Makes `f`, which takes `x`, `starts` and `update`, give `x` with `update` stored in the window, or added to it.
pub fn dynamic_update(f: &mut Formula, moving: &[usize], adds: bool) -> ArrayId {
    let (x, starts, update) = (f.inputs[0], f.inputs[1], f.inputs[2]);
    let (axes, target) = (f.axes_of(update), f.declare("updated", f.arrays[x].dtype, f.extents(x)));
    let indices = window(f, x, starts, moving, &axes).into();
    let (guard, value) = (f.exprs.bool(true), f.load_in_place(update));
    let action = Action::Update { base: x, indices, adds };
    f.statements.push(Statement { target, axes, action, guard, value });
    target
}

impl Formula {
    /// A [`dynamic_slice`] whose gradient is a scatter, where it would be a map over all of `x`. A loop's
    /// sum of those then costs a window for each trip.
    pub fn with_scattered_gradient(&self) -> Self {
        let (mut f, x) = (self.clone(), self.inputs[0]);
        let Statement { target: y, axes, guard, value, .. } = self.statements[0].clone();
        let Node::Load { indices, .. } = f.exprs.node(value).clone() else { return f };
        let dy = f.declare("window.grad", self.arrays[y].dtype, self.extents(y));
        let target = f.declare("x.grad", f.precision(), self.arrays[x].extents.clone());
        let (action, value) = (Action::adding_at(&indices), f.load_in_place(dy));
        let statements = vec![Statement { target, axes, action, guard, value }];
        f.written =
            WrittenGradients { of_outputs: vec![dy], statements, of_inputs: vec![(x, target)] };
        f
    }

    /// Whether an update leaves the element at its target's variables as it was.
    pub(super) fn is_outside_window(&mut self, update: &Statement, indices: &[Expr]) -> Expr {
        let (own, element) = (self.vars(&update.axes), self.vars(&self.axes_of(update.target)));
        let exprs = &mut self.exprs;
        let within: Vec<_> = (0..own.len())
            .map(|axis| {
                let start = exprs.sub(indices[axis], own[axis]);
                exprs.sub(element[axis], start)
            })
            .collect();
        let extents: Vec<_> = update.axes.iter().map(|axis| axis.extent).collect();
        let inside = exprs.inside(&within, &extents);
        exprs.not(inside)
    }
}
