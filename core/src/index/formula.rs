//! Straight-line programs over arrays.
//!
//! Each statement defines one array, and has at most one reduction, at its root. So variables need
//! no names or scopes: a variable is a position in its statement's list of axes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Expr, Exprs, Memo, Node, Size, VarSet};
use crate::base::{DType, IdVec, ReduceOp, Shape, TensorType, define_id};

define_id! {
    /// An array of one [`Formula`].
    ArrayId
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    pub name: Arc<str>,
    pub dtype: DType,
    /// Sizes, except in a formula that was made only to be printed.
    pub extents: Vec<Expr>,
    /// Set where a backward must compute its own copy, and may not share the forward's.
    pub recomputed: bool,
    /// Set on the sum of a mean, whose quotient must not overflow just because the sum does.
    pub is_averaged: bool,
    /// Set on a reduction whose guard seldom holds. A loop would rather compute it again than keep it.
    pub is_rare: bool,
    /// Set on a sum that is taken only where a quicker way has failed. It is planned as if it had no terms.
    pub is_repair: bool,
    /// Set on a product's right operand in panels. Its axes are the batch, the panel, the depth, and the column in the panel.
    pub is_packed: bool,
}

/// One loop of a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub name: &'static str,
    pub extent: Expr,
}

/// What went wrong when a check fails: the words on either side of the offending value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub before: String,
    pub after: String,
    /// What the message ends with.
    pub extent: Option<Size>,
}

impl Fault {
    pub fn new(before: impl Into<String>, after: impl Into<String>) -> Self {
        Self { before: before.into(), after: after.into(), extent: None }
    }

    /// `sizes` has the value of each size parameter.
    pub fn message(&self, offender: i64, sizes: &[i64]) -> String {
        let extent = self.extent.as_ref().map(|extent| extent.at(sizes).to_string());
        format!("{}{offender}{}{}", self.before, self.after, extent.unwrap_or_default())
    }
}

/// What a statement does with its value at each point where its guard holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Stores it. The axes are the target's, and the guard is true.
    Define,
    /// Folds it over the axes that follow the target's own.
    Reduce(ReduceOp),
    /// Folds it into the element at `indices`, if they are in range, of a copy of `base`. With no base, every
    /// element starts as the identity of `op`.
    Scatter { op: ReduceOp, base: Option<ArrayId>, indices: SmallVec<[Expr; 4]> },
    /// Stores it, like `Define`, but may read the target a constant step away: one way along each axis.
    Recur,
    /// Stores or `adds` it at `indices`, which are in range and all different, in a copy of `base`. The
    /// guard is true. The kernel touches only these elements; the runtime puts `base` in the target first.
    Update { base: ArrayId, indices: SmallVec<[Expr; 4]>, adds: bool },
    /// Orders the points of the last axis by it, and stores the first few. The target has the other axes, and then one
    /// for those places. NaN is the largest value, and ties keep their order. A place that is left over gets the last point.
    Sort { descending: bool },
    /// Fails, and reports the value. The target is a placeholder that is never stored.
    Check(Arc<Fault>),
    /// Nothing: a native task makes the target, once these arrays are in memory. It has no axes.
    Await(Vec<ArrayId>),
    /// Goes from it up to `end`, one by one or, in a kernel's last walk, in steps as long as the last axis.
    /// The rest of the kernel runs once for each step,
    /// and its reductions and scatters go on from step to step. The target is never stored: at `k`, it gives the
    /// `k`th position of the current step, and its extent is above all positions.
    Walk { end: Expr, pace: Arc<Pace> },
    /// Counts its values, which are small, along the first of two axes. For each point of the second, the target has
    /// a count for each value, and then how often each point's value came before that point.
    Tally,
}

/// How a kernel goes about its [walks](Action::Walk).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pace {
    /// For each axis but the last, how many neighbours go together. They must agree on the ends.
    pub tiles: Vec<usize>,
    /// A guess at the steps of one walk.
    pub steps: usize,
    /// Whether a tile has several rows.
    pub is_abreast: bool,
    /// Whether its temporaries must have the bits that they have in other kernels.
    pub is_pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Statement {
    pub target: ArrayId,
    pub axes: Vec<Axis>,
    pub action: Action,
    pub guard: Expr,
    pub value: Expr,
}

impl Action {
    /// A scatter that adds to zeros.
    pub fn adding_at(indices: &[Expr]) -> Self {
        Self::Scatter { op: ReduceOp::Sum, base: None, indices: indices.into() }
    }

    /// How it joins the values that meet in one element. Only reductions and scatters have a choice.
    pub fn fold(&self) -> ReduceOp {
        if let Self::Reduce(op) | Self::Scatter { op, .. } = *self { op } else { ReduceOp::Sum }
    }
}

impl Statement {
    pub fn extents(&self) -> Vec<Expr> {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    pub fn roots(&self) -> SmallVec<[Expr; 4]> {
        let mut roots = SmallVec::from_slice(&[self.guard, self.value]);
        if let Action::Scatter { indices, .. } | Action::Update { indices, .. } = &self.action {
            roots.extend_from_slice(indices);
        } else if let Action::Walk { end, .. } = self.action {
            roots.push(end);
        }
        roots
    }

    pub fn map_roots(&mut self, mut replace: impl FnMut(Expr) -> Expr) {
        (self.guard, self.value) = (replace(self.guard), replace(self.value));
        if let Action::Scatter { indices, .. } | Action::Update { indices, .. } = &mut self.action {
            indices.iter_mut().for_each(|index| *index = replace(*index));
        } else if let Action::Walk { end, .. } = &mut self.action {
            *end = replace(*end);
        }
    }

    /// The arrays that must be in memory as they are, since no expression reads them.
    pub fn needs_whole(&self) -> &[ArrayId] {
        match &self.action {
            Action::Scatter { base, .. } => base.as_slice(),
            Action::Update { base, .. } => std::slice::from_ref(base),
            Action::Await(arrays) => arrays,
            Action::Define
            | Action::Recur
            | Action::Reduce(_)
            | Action::Sort { .. }
            | Action::Check(_)
            | Action::Walk { .. }
            | Action::Tally => &[],
        }
    }

    pub fn is_check(&self) -> bool {
        matches!(self.action, Action::Check(_))
    }

    pub fn is_sort(&self) -> bool {
        matches!(self.action, Action::Sort { .. })
    }

    pub fn is_walk(&self) -> bool {
        matches!(self.action, Action::Walk { .. })
    }

    /// The other arrays that it reads, once each.
    pub fn reads(&self, exprs: &Exprs) -> Vec<ArrayId> {
        let loaded = exprs.loads(&self.roots()).into_iter().map(|(array, _)| array);
        let mut arrays: Vec<_> = loaded.chain(self.needs_whole().iter().copied()).collect();
        arrays.retain(|&array| array != self.target);
        arrays.sort_unstable();
        arrays.dedup();
        arrays
    }
}

/// Gradients that the author wrote, which overrule the derived ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WrittenGradients {
    /// For each output, the array that stands for its gradient.
    pub of_outputs: Vec<ArrayId>,
    pub statements: Vec<Statement>,
    /// Inputs, and the arrays that hold their gradients.
    pub of_inputs: Vec<(ArrayId, ArrayId)>,
}

/// Statements, in an order that defines each array before it is read. Only an operator's own may have
/// [cycles](Self::cut_at_loop).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    pub exprs: Exprs,
    pub arrays: IdVec<ArrayId, Array>,
    pub inputs: Vec<ArrayId>,
    /// Distinct arrays, each the target of a statement.
    pub outputs: Vec<ArrayId>,
    pub statements: Vec<Statement>,
    pub written: WrittenGradients,
    /// The last inputs or outputs, if they are temporaries of its operator.
    pub handed_on: Vec<ArrayId>,
}

impl Formula {
    /// A formula with nothing in it, whose floats are computed in `precision`.
    pub fn computed_in(precision: DType) -> Self {
        let mut formula = Self::default();
        formula.exprs.set_precision(precision);
        formula
    }

    pub fn precision(&self) -> DType {
        self.exprs.precision()
    }

    /// Whether `array` holds floats as they are computed.
    pub fn has_full_precision(&self, array: ArrayId) -> bool {
        self.arrays[array].dtype == self.precision()
    }

    pub fn declare(&mut self, name: &str, dtype: DType, extents: Vec<Expr>) -> ArrayId {
        self.arrays.push(Array {
            name: name.into(),
            dtype,
            extents,
            recomputed: false,
            is_averaged: false,
            is_rare: false,
            is_repair: false,
            is_packed: false,
        })
    }

    pub fn declare_tensor(&mut self, name: &str, ty: &TensorType) -> ArrayId {
        let extents = ty.shape.iter().map(|&extent| self.exprs.int(extent as i64)).collect();
        self.declare(name, ty.dtype, extents)
    }

    pub fn input(&mut self, name: &str, ty: &TensorType) -> ArrayId {
        let array = self.declare_tensor(name, ty);
        *self.inputs.push_mut(array)
    }

    /// Declares an array like one of `source`.
    pub fn declare_like(&mut self, source: &Self, array: ArrayId) -> ArrayId {
        let Array { name, dtype, extents, is_repair, is_packed, .. } = &source.arrays[array];
        let extents = extents.iter().map(|&it| self.exprs.copy(&source.exprs, it)).collect();
        let own = self.declare(name, *dtype, extents);
        (self.arrays[own].is_repair, self.arrays[own].is_packed) = (*is_repair, *is_packed);
        own
    }

    pub fn input_over(&mut self, name: &str, dtype: DType, extents: Vec<Expr>) -> ArrayId {
        let array = self.declare(name, dtype, extents);
        *self.inputs.push_mut(array)
    }

    pub fn extents(&self, array: ArrayId) -> Vec<Expr> {
        self.arrays[array].extents.clone()
    }

    /// Whether two arrays have one type at every size.
    pub fn are_alike(&self, a: ArrayId, b: ArrayId) -> bool {
        let (a, b) = (&self.arrays[a], &self.arrays[b]);
        a.dtype == b.dtype && a.extents == b.extents
    }

    pub fn bytes(&self, array: ArrayId) -> Size {
        Size::product(&self.exprs, self.extents(array), self.arrays[array].dtype.size())
    }

    /// The number of elements of `array`, as a size.
    pub fn count(&mut self, array: ArrayId) -> Expr {
        self.exprs.product(&self.arrays[array].extents)
    }

    /// The type of `array`, given the value of each size parameter.
    pub fn type_at(&self, array: ArrayId, sizes: &[i64]) -> TensorType {
        let Array { dtype, extents, .. } = &self.arrays[array];
        let shape = extents.iter().map(|&it| self.exprs.evaluate(it, sizes) as usize).collect();
        TensorType { dtype: *dtype, shape }
    }

    fn size(&self, extent: Expr) -> usize {
        self.exprs.most(extent)
    }

    /// This and the other numbers here are those at the greatest sizes. They serve to choose and to reserve room,
    /// never to address or to count.
    pub fn shape(&self, array: ArrayId) -> Shape {
        self.arrays[array].extents.iter().map(|&extent| self.size(extent)).collect()
    }

    pub fn elements(&self, array: ArrayId) -> usize {
        self.arrays[array].extents.iter().map(|&extent| self.size(extent)).product()
    }

    pub fn type_of(&self, array: ArrayId) -> TensorType {
        TensorType { dtype: self.arrays[array].dtype, shape: self.shape(array) }
    }

    pub fn rank(&self, array: ArrayId) -> usize {
        self.arrays[array].extents.len()
    }

    /// The extents of a statement's axes.
    pub fn domain(&self, statement: &Statement) -> Shape {
        statement.axes.iter().map(|axis| self.size(axis.extent)).collect()
    }

    /// How many points a statement visits.
    pub fn points(&self, statement: &Statement) -> usize {
        statement.axes.iter().map(|axis| self.size(axis.extent)).product()
    }

    /// How many values some of a statement's variables take together.
    pub fn points_of(&self, statement: &Statement, vars: VarSet) -> usize {
        vars.iter().map(|position| self.size(statement.axes[position].extent)).product()
    }

    /// Copies a statement of `source` here. `arrays` says what each of its arrays is called here.
    /// Gradients are no concern of the copy, so `detach` is dropped.
    pub fn import(
        &mut self,
        source: &Self,
        statement: &Statement,
        arrays: impl Fn(ArrayId) -> ArrayId,
    ) -> Statement {
        let (mut copy, mut memo) = (statement.clone(), Memo::default());
        let mut import = |root| {
            self.exprs.import(&source.exprs, root, &mut memo, &mut |exprs, node| match node {
                Node::Load { array, dtype, .. } if source.elements(*array) == 0 => {
                    Some(exprs.zero(dtype.kind()))
                }
                Node::Load { array, dtype, indices } => {
                    Some(exprs.load(arrays(*array), *dtype, indices))
                }
                Node::Detach(value) => Some(*value),
                _ => None,
            })
        };
        copy.axes.iter_mut().for_each(|axis| axis.extent = import(axis.extent));
        copy.map_roots(import);
        if let Action::Scatter { base: Some(base), .. } | Action::Update { base, .. } =
            &mut copy.action
        {
            *base = arrays(*base);
        }
        copy
    }

    /// Unnamed axes that run over `array`.
    pub fn axes_of(&self, array: ArrayId) -> Vec<Axis> {
        self.arrays[array].extents.iter().map(|&extent| Axis { name: "", extent }).collect()
    }

    pub fn vars(&mut self, axes: &[Axis]) -> Vec<Expr> {
        axes.iter()
            .enumerate()
            .map(|(position, axis)| self.exprs.var(position, axis.extent))
            .collect()
    }

    /// The axes at `positions`, and `roots` in terms of just those.
    pub fn over_only(
        &mut self,
        axes: &[Axis],
        positions: impl Iterator<Item = usize>,
        roots: &[Expr],
    ) -> (Vec<Axis>, Vec<Expr>) {
        let (mut kept, mut renamed) = (Vec::new(), vec![None; axes.len()]);
        for position in positions {
            renamed[position] = Some(self.exprs.var(kept.len(), axes[position].extent));
            kept.push(axes[position]);
        }
        let roots = roots.iter().map(|&root| self.exprs.substitute_with(root, |old| renamed[old]));
        (kept, roots.collect())
    }

    pub fn load(&mut self, array: ArrayId, indices: &[Expr]) -> Expr {
        self.exprs.load(array, self.arrays[array].dtype, indices)
    }

    /// Reads `array` at the first variables of a statement.
    pub fn load_in_place(&mut self, array: ArrayId) -> Expr {
        let vars = self.vars(&self.axes_of(array));
        self.load(array, &vars)
    }

    /// Whether `indices` name an element of `array`.
    pub fn inside(&mut self, array: ArrayId, indices: &[Expr]) -> Expr {
        self.exprs.inside(indices, &self.arrays[array].extents)
    }

    fn declare_over(&mut self, name: &str, dtype: DType, axes: &[Axis]) -> ArrayId {
        self.declare(name, dtype, axes.iter().map(|axis| axis.extent).collect())
    }

    /// Appends a statement that stores `value` as `dtype`.
    pub fn define_as(&mut self, name: &str, dtype: DType, axes: Vec<Axis>, value: Expr) -> ArrayId {
        let target = self.declare_over(name, dtype, &axes);
        let (guard, value) = (self.exprs.bool(true), self.exprs.convert(dtype, value));
        self.statements.push(Statement { target, axes, action: Action::Define, guard, value });
        target
    }

    /// Appends a statement that keeps `value` at full precision.
    pub fn define(&mut self, name: &str, axes: Vec<Axis>, value: Expr) -> ArrayId {
        self.define_as(name, self.exprs.dtype(value), axes, value)
    }

    /// Like [`Self::define`], but a value that only reads an array in place names that array.
    pub fn define_or_reuse(&mut self, name: &str, axes: Vec<Axis>, value: Expr) -> ArrayId {
        let extents: Vec<_> = axes.iter().map(|axis| axis.extent).collect();
        if let Node::Load { array, dtype, .. } = *self.exprs.node(value)
            && dtype == self.exprs.dtype(value)
            && self.arrays[array].extents == extents
            && self.load_in_place(array) == value
        {
            return array;
        }
        self.define(name, axes, value)
    }

    /// Appends a reduction over all but the first `kept` axes.
    pub fn reduce(
        &mut self,
        name: &str,
        op: ReduceOp,
        axes: Vec<Axis>,
        kept: usize,
        guard: Expr,
        value: Expr,
    ) -> ArrayId {
        let target = self.declare_over(name, self.exprs.dtype(value), &axes[..kept]);
        self.statements.push(Statement { target, axes, action: Action::Reduce(op), guard, value });
        target
    }

    /// Appends statements that store the integer `value` of each point of `axis` at its `place`. Each place must
    /// occur once. With the point itself as the value, that inverts the permutation.
    pub fn permute(&mut self, name: &str, axis: Axis, place: Expr, value: Expr) -> ArrayId {
        let (zero, guard) = (self.exprs.int(0), self.exprs.bool(true));
        let base = self.define_as(name, DType::I32, vec![axis], zero);
        let target = self.declare_over(name, DType::I32, &[axis]);
        let action = Action::Update { base, indices: [place][..].into(), adds: false };
        self.statements.push(Statement { target, axes: vec![axis], action, guard, value });
        target
    }

    /// Makes an output of `array`, through a copy unless it is a temporary of the right type.
    pub fn output(&mut self, name: &str, dtype: DType, mut array: ArrayId) {
        let taken = self.inputs.contains(&array) || self.outputs.contains(&array);
        if taken || self.arrays[array].dtype != dtype {
            let value = self.load_in_place(array);
            array = self.define_as(name, dtype, self.axes_of(array), value);
        }
        self.arrays[array].name = name.into();
        self.outputs.push(array);
    }

    /// Drops the statements that no output and no check needs. Tells which arrays are still read.
    pub fn remove_dead_statements(&mut self) -> IdVec<ArrayId, bool> {
        let mut live = self.arrays.map(|_| false);
        self.outputs.iter().for_each(|&output| live[output] = true);
        for statement in self.statements.iter().rev() {
            if live[statement.target] || statement.is_check() {
                live[statement.target] = true;
                statement.reads(&self.exprs).into_iter().for_each(|array| live[array] = true);
            }
        }
        self.statements.retain(|statement| live[statement.target]);
        live
    }
}
