//! Restates a kernel's statements for one tile: loop nests and matrix products over plain buffers.

mod masked;
mod merge;
mod product;
mod recurrence;

pub use product::Product;

use super::nest::{Loop, Nest, Write, position};
use super::tiling::{Role, Survey, Tiling};
use crate::base::{BinaryOp, IdVec, ReduceOp, strides};
use crate::index::{Action, ArrayId, Expr, Exprs, Formula, Memo, Node};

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

/// Where the elements of an array are: at `fixed` plus each index times its stride.
#[derive(Clone)]
struct Home {
    buffer: ArrayId,
    fixed: Expr,
    /// 0 along a tiled axis of a tile, for which `fixed` accounts.
    strides: Vec<usize>,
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
    homes: IdVec<ArrayId, Option<Home>>,
    storage: IdVec<ArrayId, Storage>,
    partials: Vec<Partial>,
    stages: Vec<Stage>,
}

pub fn stage<'a>(
    survey: Survey<'a>,
    tiling: Tiling,
    row_stride: &'a dyn Fn(usize) -> usize,
) -> Tiled {
    let (kernel, arrays) = (survey.kernel, &survey.formula.arrays);
    let (homes, storage) = (arrays.map(|_| None), arrays.map(|_| Storage::None));
    let mut stager = Stager {
        survey,
        tiling,
        row_stride,
        homes,
        storage,
        partials: Vec::new(),
        stages: Vec::new(),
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
    stager.drop_unread_tiles();
    let Stager { survey, tiling, stages, storage, partials, .. } = stager;
    Tiled { formula: survey.formula, tiling, stages, storage, partials }
}

impl Stager<'_> {
    fn whole(&mut self, array: ArrayId) -> Home {
        let formula = &mut self.survey.formula;
        Home {
            buffer: array,
            fixed: formula.exprs.int(0),
            strides: strides(&formula.shape(array)).to_vec(),
        }
    }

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

    /// A home for one tile of a statement's target, in which each kept span has the given stride.
    fn tile_home(&mut self, target: ArrayId, spans: &[(&Span, usize)], len: usize) -> Home {
        let buffer = self.new_buffer(target, Storage::Tile(len));
        let (mut strides, mut fixed) = (vec![0; self.survey.formula.rank(target)], Vec::new());
        for &(span, stride) in spans {
            match span.axis {
                Some(axis) => strides[axis] = stride,
                None => fixed.push((span.range.var(&mut self.survey.formula.exprs), stride as i64)),
            }
        }
        Home { buffer, fixed: self.survey.formula.exprs.linear(&fixed, 0), strides }
    }

    /// A row-major tile, whose rows are padded if a product might read it.
    fn plain_tile(&mut self, target: ArrayId, spans: &[Span]) -> Home {
        let mut kept: Vec<_> = spans.iter().filter(|span| span.role != Role::Folded).collect();
        // Vectors will run along a dimension that is contiguous in memory, as in a softmax of columns.
        let is_contiguous = |span: &Span| {
            let dim = span.range.position.checked_sub(position::WITHIN);
            dim.is_some_and(|dim| self.survey.is_contiguous(&self.tiling.dims[dim]))
        };
        if self.survey.contractions.iter().all(Option::is_none) {
            kept.sort_by_key(|span| is_contiguous(span));
        }
        let mut shape: Vec<_> = kept.iter().map(|span| span.range.longest()).collect();
        if let [_, .., row] = &mut shape[..]
            && self.survey.contractions.iter().any(Option::is_some)
        {
            *row = (self.row_stride)(*row);
        }
        self.tile_home(
            target,
            &Vec::from_iter(kept.into_iter().zip(strides(&shape))),
            shape.iter().product(),
        )
    }

    fn offset(&mut self, home: &Home, indices: &[Expr]) -> Expr {
        offset_in(&mut self.survey.formula.exprs, home, indices)
    }

    /// `root` with each load turned into an offset and a validity. This comes before the variables are
    /// cut into tiles, while their bounds are tight.
    fn addressed(&mut self, root: Expr) -> Expr {
        let (Formula { exprs, arrays, .. }, homes) = (&mut self.survey.formula, &self.homes);
        exprs.rewrite(root, &mut Memo::default(), &mut |exprs, node| {
            if let Node::Select { condition, then, otherwise } = *node {
                return masked_load(exprs, condition, then, otherwise);
            }
            let Node::Load { array, dtype, indices } = node else { return None };
            let home = homes[*array].as_ref().expect("a statement reads only what is defined");
            let address =
                [offset_in(exprs, home, indices), exprs.inside(indices, &arrays[*array].extents)];
            Some(exprs.load(home.buffer, *dtype, &address))
        })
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
        if count > 1 {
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
            Action::Update { ref indices, .. } => {
                let indices: Vec<_> = indices.iter().map(|&index| self.addressed(index)).collect();
                let home = self.whole(target);
                let offset = self.offset(&home, &indices);
                nest.writes.push(Write::plain(
                    &mut self.survey.formula.exprs,
                    target,
                    offset,
                    value,
                ));
            }
            Action::Check(_) => nest.check = Some((guard, value)),
            Action::Scatter { base, ref indices } => {
                self.start_scatter(position, base, indices, &spans);
                let indices: Vec<_> = indices.iter().map(|&index| self.addressed(index)).collect();
                let home = self.whole(target);
                let (offset, lands) =
                    (self.offset(&home, &indices), self.survey.formula.inside(target, &indices));
                let exprs = &mut self.survey.formula.exprs;
                let merge = Some((ReduceOp::Sum, exprs.bool(true)));
                nest.writes.push(Write {
                    valid: exprs.and(guard, lands),
                    merge,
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

    /// Fills this tile's part of a scatter's target with what the sums start from.
    fn start_scatter(
        &mut self,
        statement: usize,
        base: Option<ArrayId>,
        indices: &[Expr],
        spans: &[Span],
    ) {
        let target = self.survey.formula.statements[statement].target;
        let tiled = self.coordinates(statement, &[]);
        let mut loops: Vec<_> = spans
            .iter()
            .filter(|span| span.axis.is_none())
            .map(|span| span.range.clone())
            .collect();
        let formula = &mut self.survey.formula;
        let (mut element, mut seen) = (Vec::new(), Vec::new());
        for (axis, (&index, extent)) in indices.iter().zip(formula.shape(target)).enumerate() {
            let along = tiled
                .iter()
                .find(|(own, _)| formula.exprs.as_var(index) == Some(*own) && !seen.contains(own));
            seen.extend(along.map(|&(own, _)| own));
            element.push(along.map(|&(_, value)| value).unwrap_or_else(|| {
                loops.extend(
                    (extent > 1).then(|| Loop::fixed(&mut formula.exprs, axis, extent, Role::Kept)),
                );
                formula.exprs.index(axis, extent)
            }));
        }
        let (offset, dtype) =
            (formula.exprs.flatten(&element, &formula.shape(target)), formula.arrays[target].dtype);
        let exprs = &mut formula.exprs;
        let always = exprs.bool(true);
        let value = match base {
            Some(base) => exprs.load(base, dtype, &[offset, always]),
            None => exprs.zero(dtype.kind()),
        };
        self.stages.push(Stage::Nest(Nest {
            loops,
            writes: vec![Write::plain(exprs, target, offset, value)],
            ..Nest::default()
        }));
    }
}

/// `if condition { load } else { 0 }` as one load, if the load already tests all of the condition.
fn masked_load(exprs: &mut Exprs, condition: Expr, load: Expr, otherwise: Expr) -> Option<Expr> {
    let Node::Load { indices, .. } = exprs.node(load) else { return None };
    let tested = exprs.conjuncts(indices[1]);
    let is_tested = exprs.conjuncts(condition).iter().all(|part| tested.contains(part));
    (is_tested && otherwise == exprs.zero(exprs.kind(load))).then_some(load)
}

fn offset_in(exprs: &mut Exprs, home: &Home, indices: &[Expr]) -> Expr {
    let terms = indices.iter().zip(&home.strides).map(|(&index, &stride)| (index, stride as i64));
    exprs.linear(&Vec::from_iter(terms.chain([(home.fixed, 1)])), 0)
}
