//! Restates a kernel's statements for one tile: loop nests and matrix products over plain buffers.

mod homes;
mod joined;
mod masked;
mod merge;
mod product;
mod recurrence;
mod scatter;

pub use product::Product;

use super::nest::{Loop, Nest, Write, position};
use super::tiling::{Role, Survey, Tiling};
use crate::base::{BinaryOp, IdVec, ReduceOp};
use crate::index::{Action, ArrayId, Expr, Formula};
use homes::Home;

pub enum Stage {
    Nest(Nest),
    Product(Product),
}

/// What memory stands behind a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Input,
    Output,
    /// An input that is read through the output which overwrites it.
    Overwritten(ArrayId),
    /// This many elements that hold one tile, and that only one block sees.
    Tile(usize),
    /// The partial results that [`Tiled::partials`] has at this position.
    Partial(usize),
    /// What rounding has taken from each sum of a scatter.
    Residues,
    /// It lives in registers.
    None,
}

/// A reduction over an axis that several blocks share. Each leaves a whole result of its own.
#[derive(Clone, Copy, Debug)]
pub struct Partial {
    pub target: ArrayId,
    pub op: ReduceOp,
    pub count: usize,
}

/// What one block does with each of its tiles.
pub struct Tiled {
    /// Has the expressions, and an array for each buffer.
    pub formula: Formula,
    pub tiling: Tiling,
    pub stages: Vec<Stage>,
    pub storage: IdVec<ArrayId, Storage>,
    pub partials: Vec<Partial>,
}

/// One of a statement's loops over the current tile, and its axes that the loop stands for.
#[derive(Clone)]
struct Span {
    range: Loop,
    role: Role,
    /// The statement's axis, unless the loop is over a tiled dimension.
    axis: Option<usize>,
}

struct Stager<'a> {
    survey: Survey<'a>,
    tiling: Tiling,
    /// Gives the distance between the rows of a tile that a product reads or writes.
    row_stride: &'a dyn Fn(usize) -> usize,
    /// If set, a product may add straight to an output whose rows are whole vectors of this width.
    adding_width: Option<usize>,
    homes: IdVec<ArrayId, Option<Home>>,
    storage: IdVec<ArrayId, Storage>,
    partials: Vec<Partial>,
    stages: Vec<Stage>,
    /// What follows all statements.
    closing: Vec<Stage>,
}

pub fn stage<'a>(
    survey: Survey<'a>,
    tiling: Tiling,
    row_stride: &'a dyn Fn(usize) -> usize,
    adding_width: Option<usize>,
) -> Tiled {
    let (kernel, arrays) = (survey.kernel, &survey.formula.arrays);
    let (homes, storage) = (arrays.map(|_| None), arrays.map(|_| Storage::None));
    let mut stager = Stager {
        survey,
        tiling,
        row_stride,
        adding_width,
        homes,
        storage,
        partials: Vec::new(),
        stages: Vec::new(),
        closing: Vec::new(),
    };
    for (arrays, storage) in
        [(&kernel.formula.inputs, Storage::Input), (&kernel.formula.outputs, Storage::Output)]
    {
        for &array in arrays {
            stager.storage[array] = storage;
            stager.homes[array] = Some(stager.whole(array));
        }
    }
    for &(output, input) in &kernel.in_place {
        input.into_iter().for_each(|input| stager.storage[input] = Storage::Overwritten(output));
    }
    (0..kernel.formula.statements.len()).for_each(|statement| stager.statement(statement));
    stager.stages.append(&mut stager.closing);
    stager.drop_unread_tiles();
    let Stager { survey, tiling, stages, storage, partials, .. } = stager;
    Tiled { formula: survey.formula, tiling, stages, storage, partials }
}

impl Stager<'_> {
    fn new_buffer(&mut self, like: ArrayId, storage: Storage) -> ArrayId {
        let formula = &mut self.survey.formula;
        self.storage.push(storage);
        formula.arrays.push(formula.arrays[like].clone())
    }

    /// The statement's own axes that a dimension stands for.
    fn axes_of_dim(&self, statement: usize, dim: usize) -> Vec<usize> {
        self.tiling.dims[dim]
            .axes
            .iter()
            .map(|&shared| self.survey.kernel.shared[shared].axes[statement])
            .collect()
    }

    /// The statement's loops over one tile: those over the dimensions, then its other axes, which are
    /// numbered afresh so that like statements get like loops.
    fn spans(&mut self, statement: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut own: Vec<_> = self
            .survey
            .formula
            .domain(&self.survey.formula.statements[statement])
            .into_iter()
            .enumerate()
            .collect();
        let plain =
            |role| if matches!(role, Role::Folded | Role::Ordered) { role } else { Role::Kept };
        for dim in 0..self.tiling.dims.len() {
            let axes = self.axes_of_dim(statement, dim);
            own.retain(|(axis, _)| !axes.contains(axis));
            let (role, exprs, size) = (
                self.survey.role(statement, axes[0]),
                &mut self.survey.formula.exprs,
                &self.tiling.dims[dim],
            );
            let whole = Loop::fixed(exprs, position::WITHIN + dim, size.extent, plain(role));
            let (_, range, _) = whole.split(exprs, size.tile, position::TILE + dim);
            spans.extend((range.longest() > 1).then_some(Span { range, role, axis: None }));
        }
        for (position, (axis, extent)) in
            own.into_iter().filter(|&(_, extent)| extent > 1).enumerate()
        {
            let role = self.survey.role(statement, axis);
            spans.push(Span {
                range: Loop::fixed(&mut self.survey.formula.exprs, position, extent, plain(role)),
                role,
                axis: Some(axis),
            });
        }
        spans
    }

    /// Each of the statement's variables in terms of its spans.
    fn coordinates(&mut self, statement: usize, spans: &[Span]) -> Vec<(usize, Expr)> {
        let mut values = Vec::new();
        for dim in 0..self.tiling.dims.len() {
            let axes = self.axes_of_dim(statement, dim);
            let (exprs, size) = (&mut self.survey.formula.exprs, &self.tiling.dims[dim]);
            let whole = Loop::fixed(exprs, position::WITHIN + dim, size.extent, Role::Kept);
            let (_, _, flat) = whole.split(exprs, size.tile, position::TILE + dim);
            let shape: Vec<_> =
                size.axes.iter().map(|&shared| self.survey.kernel.shared[shared].extent).collect();
            values.extend(axes.into_iter().zip(exprs.unflatten(flat, &shape)));
        }
        values.extend(
            spans.iter().filter_map(|span| {
                Some((span.axis?, span.range.var(&mut self.survey.formula.exprs)))
            }),
        );
        values
    }

    /// The write of a whole target, at `home`.
    fn write_to(&mut self, target: ArrayId, home: &Home, value: Expr) -> Write {
        let formula = &mut self.survey.formula;
        let vars = formula.vars(&formula.axes_of(target));
        let offset = self.offset(home, &vars);
        Write::plain(&mut self.survey.formula.exprs, home.buffer, offset, value)
    }

    /// The write of an output. If the statement folds over tiles, it adds to what earlier tiles left,
    /// and if it folds over blocks, it goes to this block's partial result.
    fn write_output(&mut self, statement: usize, value: Expr) -> Write {
        let (target, action) = (
            self.survey.formula.statements[statement].target,
            self.survey.formula.statements[statement].action.clone(),
        );
        let mut home = self.whole(target);
        let Action::Reduce(op) = action else { return self.write_to(target, &home, value) };
        let is_folded = |&dim: &usize| {
            self.survey.role(statement, self.axes_of_dim(statement, dim)[0]) == Role::Folded
        };
        let folded: Vec<_> = (0..self.tiling.dims.len()).filter(is_folded).collect();
        let counts: Vec<_> = folded.iter().map(|&dim| self.tiling.blocks_along(dim)).collect();
        let (count, size) =
            (counts.iter().product::<usize>(), self.survey.formula.elements(target));
        if count > 1
            && let Some(part) = self.joined_part(statement, op, &folded)
        {
            home = part;
        } else if count > 1 {
            home.buffer = self.new_buffer(target, Storage::Partial(self.partials.len()));
            self.partials.push(Partial { target, op, count });
            self.storage[target] = Storage::None;
            let exprs = &mut self.survey.formula.exprs;
            let blocks: Vec<_> = folded
                .iter()
                .zip(&counts)
                .map(|(&dim, &count)| exprs.index(position::BLOCK + dim, count))
                .collect();
            let block = exprs.flatten(&blocks, &counts);
            home.fixed = exprs.linear(&[(block, size as i64)], 0);
        }
        let mut write = self.write_to(target, &home, value);
        if let Some((_, tiles)) =
            self.tiling.sequence.filter(|(dim, tiles)| folded.contains(dim) && *tiles > 1)
        {
            let exprs = &mut self.survey.formula.exprs;
            let (step, zero) = (exprs.index(position::STEP, tiles), exprs.int(0));
            write.merge = Some((op, exprs.binary(BinaryOp::Lt, zero, step)));
        }
        write
    }

    fn statement(&mut self, position: usize) {
        let statement = self.survey.formula.statements[position].clone();
        let (target, spans) = (statement.target, self.spans(position));
        if let Some(contraction) = self.survey.contractions[position].clone() {
            return self.product(position, &contraction, &spans);
        }
        if statement.action == Action::Recur {
            return self.recurrence(position, &spans);
        }
        let [guard, value] = [statement.guard, statement.value].map(|root| self.addressed(root));
        let mut nest = Nest {
            loops: spans.iter().map(|span| span.range.clone()).collect(),
            ..Nest::default()
        };
        match statement.action {
            Action::Await(_) => unreachable!("a native task is in no kernel"),
            Action::Recur => unreachable!("a recurrence has a stage of its own"),
            Action::Update { ref indices, adds, .. } => {
                let indices: Vec<_> = indices.iter().map(|&index| self.addressed(index)).collect();
                let home = self.whole(target);
                let offset = self.offset(&home, &indices);
                let exprs = &mut self.survey.formula.exprs;
                let merge = adds.then(|| (ReduceOp::Sum, exprs.bool(true)));
                nest.writes.push(Write { merge, ..Write::plain(exprs, target, offset, value) });
            }
            Action::Check(_) => nest.check = Some((guard, value)),
            Action::Scatter { base, ref indices } => {
                let residues = self.start_scatter(position, base, indices, &spans);
                let indices: Vec<_> = indices.iter().map(|&index| self.addressed(index)).collect();
                let home = self.whole(target);
                let (offset, lands) =
                    (self.offset(&home, &indices), self.survey.formula.inside(target, &indices));
                let exprs = &mut self.survey.formula.exprs;
                let merge = Some((ReduceOp::Sum, exprs.bool(true)));
                nest.writes.push(Write {
                    valid: exprs.and(guard, lands),
                    merge,
                    residues,
                    ..Write::plain(exprs, target, offset, value)
                });
            }
            Action::Define | Action::Reduce(_) => {
                let mut write = if self.storage[target] == Storage::Output {
                    self.write_output(position, value)
                } else {
                    let home = self.plain_tile(target, &spans);
                    self.homes[target] = Some(home.clone());
                    self.write_to(target, &home, value)
                };
                if let Action::Reduce(op) = statement.action {
                    let exprs = &mut self.survey.formula.exprs;
                    let identity = exprs.constant(op.identity(exprs.kind(value)));
                    write.value = exprs.select(guard, value, identity);
                    write.fold = spans.iter().any(|span| span.role == Role::Folded).then_some(op);
                }
                nest.writes.push(write);
            }
        }
        let coordinates = self.coordinates(position, &spans);
        nest.substitute(&mut self.survey.formula.exprs, &coordinates);
        if matches!(statement.action, Action::Scatter { .. }) {
            self.stages.push(Stage::Nest(nest))
        } else {
            self.place(nest)
        }
    }
}
