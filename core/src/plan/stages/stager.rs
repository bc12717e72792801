//! The state of staging, and each statement's loops over a tile.

use super::march::Marching;
use super::stage::{March, Partial, Stage, Storage};
use crate::base::{BinaryOp, IdVec};
use crate::index::{Action, ArrayId, Expr, Statement};
use crate::plan::analysis::Analysis;
use crate::plan::nest::{Loop, Role, Write, position};
use crate::plan::tiling::{Cut, Tiling};
use crate::plan::walk::Walk;

/// Where the elements of an array are: at `fixed` plus each index times its stride.
#[derive(Clone)]
pub struct Address {
    pub buffer: ArrayId,
    pub fixed: Expr,
    /// 0 along a tiled axis of a tile, for which `fixed` accounts.
    pub strides: Vec<Expr>,
    /// An axis along which only so many steps are kept, each in place of an earlier one.
    pub ring: Option<(usize, usize)>,
}

/// One of a statement's loops over the current tile, and its axes that the loop stands for.
#[derive(Clone)]
pub struct Span {
    pub range: Loop,
    pub role: Role,
    /// The statement's axis, unless the loop is over a tiled dimension.
    pub axis: Option<usize>,
}

pub struct Stager<'a> {
    pub analysis: Analysis<'a>,
    pub tiling: Tiling,
    pub cuts: Vec<Cut>,
    pub axis_names: Vec<String>,
    /// Gives the distance between the rows of a tile that a product reads or writes.
    pub row_stride: &'a dyn Fn(usize) -> usize,
    /// If set, a product may add straight to an output whose rows are, or may be, whole vectors of this width.
    pub adding_width: Option<usize>,
    /// Whether tiles, and their layouts, may follow the sizes of a launch.
    pub may_shrink: bool,
    /// Whether threads can share the steps of a recurrence.
    pub may_scan: bool,
    pub addresses: IdVec<ArrayId, Option<Address>>,
    pub storage: IdVec<ArrayId, Storage>,
    pub used: Vec<(ArrayId, Expr)>,
    pub partials: Vec<Partial>,
    pub stages: Vec<Stage>,
    pub walks: Vec<Walk>,
    /// What comes before the walks, and what follows all statements.
    pub opening: Vec<Stage>,
    pub closing: Vec<Stage>,
    pub marches: Vec<March>,
    pub marching: Option<Marching>,
    /// The first stage that may take on more work.
    pub first_open: usize,
}

impl Stager<'_> {
    pub fn new_buffer(&mut self, like: ArrayId, storage: Storage) -> ArrayId {
        let formula = &mut self.analysis.formula;
        self.storage.push(storage);
        let mut array = formula.arrays[like].clone();
        // A fold is rounded only where it is finished.
        let folds = |it: &Statement| it.target == like && matches!(it.action, Action::Reduce(_));
        if array.dtype.is_float() && formula.statements.iter().any(folds) {
            array.dtype = formula.precision();
        }
        formula.arrays.push(array)
    }

    /// The statement's own axes that a dimension stands for.
    pub fn axes_of_dim(&self, statement: usize, dim: usize) -> Vec<usize> {
        self.tiling.dims[dim]
            .axes
            .iter()
            .map(|&shared| self.analysis.kernel.shared[shared].axes[statement])
            .collect()
    }

    /// The statement's loops over one tile: those over the dimensions, then its other axes, which are
    /// numbered afresh so that like statements get like loops.
    pub fn spans(&mut self, statement: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut own = Vec::from_iter(
            self.analysis.formula.statements[statement].extents().into_iter().enumerate(),
        );
        let names = self.analysis.formula.var_names(&self.analysis.formula.statements[statement]);
        let plain =
            |role| if matches!(role, Role::Folded | Role::Ordered) { role } else { Role::Kept };
        for dim in 0..self.tiling.dims.len() {
            let axes = self.axes_of_dim(statement, dim);
            own.retain(|(axis, _)| !axes.contains(axis));
            let role = self.analysis.role(statement, axes[0]);
            let names = self.tiling.dims[dim].axes.iter().map(|&axis| &*self.axis_names[axis]);
            let range =
                self.cuts[dim].within.in_role(plain(role)).named(&Vec::from_iter(names).join("*"));
            spans.extend((range.longest() > 1).then_some(Span { range, role, axis: None }));
        }
        own.retain(|&(_, extent)| self.analysis.formula.exprs.most(extent) > 1);
        for (position, (axis, extent)) in own.into_iter().enumerate() {
            let role = self.analysis.role(statement, axis);
            spans.push(Span {
                range: Loop::fixed(&mut self.analysis.formula.exprs, position, extent, plain(role))
                    .named(&names[axis]),
                role,
                axis: Some(axis),
            });
        }
        spans
    }

    /// Each of the statement's variables in terms of its spans.
    pub fn coordinates(&mut self, statement: usize, spans: &[Span]) -> Vec<(usize, Expr)> {
        let mut values = Vec::new();
        for dim in 0..self.tiling.dims.len() {
            let axes = self.axes_of_dim(statement, dim);
            let shape = self.analysis.kernel.extents_of(&self.tiling.dims[dim].axes);
            values.extend(
                axes.into_iter()
                    .zip(self.analysis.formula.exprs.unflatten(self.cuts[dim].point, &shape)),
            );
        }
        values.extend(self.walks.iter().map(|walk| (walk.position, walk.point)));
        values.extend(spans.iter().filter_map(|span| {
            Some((span.axis?, span.range.var(&mut self.analysis.formula.exprs)))
        }));
        values
    }

    /// The write of a whole target, at `address`.
    pub fn write_to(&mut self, target: ArrayId, address: &Address, value: Expr) -> Write {
        let formula = &mut self.analysis.formula;
        let vars = formula.vars(&formula.axes_of(target));
        let offset = self.offset(address, &vars);
        Write::plain(&mut self.analysis.formula.exprs, address.buffer, offset, value)
    }

    /// The write of an output. If the statement folds over tiles, it adds to what earlier tiles left,
    /// and if it folds over blocks, it goes to this block's partial result.
    pub fn write_output(&mut self, statement: usize, value: Expr) -> Write {
        let (target, action) = (
            self.analysis.formula.statements[statement].target,
            self.analysis.formula.statements[statement].action.clone(),
        );
        let mut address = self.whole(target);
        let Action::Reduce(op) = action else { return self.write_to(target, &address, value) };
        if !self.walks.is_empty() {
            return self.accumulate(statement, op, value);
        }
        let is_folded = |&dim: &usize| {
            self.analysis.role(statement, self.axes_of_dim(statement, dim)[0]) == Role::Folded
        };
        let folded: Vec<_> = (0..self.tiling.dims.len()).filter(is_folded).collect();
        let counts = Vec::from_iter(folded.iter().map(|&dim| self.cuts[dim].blocks));
        let count = self.analysis.formula.exprs.product(&counts);
        let has_parts = self.analysis.formula.exprs.most(count) > 1;
        if has_parts && let Some(part) = self.joined_part(statement, op, &folded) {
            address = part;
        } else if has_parts {
            address.buffer = self.new_buffer(target, Storage::Partial(self.partials.len()));
            self.partials.push(Partial { target, op, count });
            self.storage[target] = Storage::None;
            let (size, exprs) =
                (self.analysis.formula.count(target), &mut self.analysis.formula.exprs);
            let blocks: Vec<_> = folded
                .iter()
                .zip(&counts)
                .map(|(&dim, &count)| exprs.var(position::BLOCK + dim, count))
                .collect();
            let block = exprs.flatten(&blocks, &counts);
            address.fixed = exprs.mul(block, size);
        }
        let mut write = self.write_to(target, &address, value);
        if let Some((_, tiles)) =
            self.tiling.sequence.filter(|(dim, tiles)| folded.contains(dim) && *tiles > 1)
        {
            let exprs = &mut self.analysis.formula.exprs;
            let (step, zero) = (exprs.index(position::STEP, tiles), exprs.int(0));
            write.merge = Some((op, exprs.binary(BinaryOp::Lt, zero, step)));
        }
        write
    }
}
