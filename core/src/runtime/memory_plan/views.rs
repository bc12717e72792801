//! Replaces a kernel that only copies a contiguous part of an array by a view of that part.
//!
//! Fusion folds most slices into the kernels that read them. It leaves such a copy where the reader
//! needs plain memory: a library call, a product, a native task or a loop.

use super::Location;
use super::scope::Scope;
use crate::base::{BinaryOp, DType, IdVec, Kind};
use crate::fuse::Call;
use crate::index::{Action, ArrayId, Expr, Exprs, Formula, Node, Size, Statement};
use crate::runtime::offset::{Module, Offset};
use crate::runtime::quantity::Quantity;
use crate::runtime::thunk::{DynamicSliceThunk, Slice, Start, Thunk};

/// No offset of more nodes than this is evaluated on the host.
const LARGEST_MODULE: usize = 24;

impl Scope<'_, '_> {
    /// Makes the target of `call` a view, if it can be one.
    pub(super) fn make_view(&mut self, call: &Call) -> bool {
        let [statement] = self.statements(call)[..] else { return false };
        let Node::Load { array: base, .. } = *self.formula.exprs.node(statement.value) else {
            return false;
        };
        let (target, sources) = (statement.target, statement.reads(&self.formula.exprs));
        let is_possible = statement.action == Action::Define
            && self.locations[target].is_none()
            && self.formula.arrays[target].dtype == self.formula.arrays[base].dtype
            && !matches!(self.locations[base], Some(Location::Word(_)))
            && !sources.iter().any(|&source| self.is_overwritten[source]);
        let Some(starts) = is_possible.then(|| self.starts(statement)).flatten() else {
            return false;
        };
        let slice = Slice { view: self.builder.new_view(), base: self.locate(base), starts };
        self.locations[target] = Some(Location::View(slice.view));
        self.views.insert(target, (slice, sources));
        true
    }

    /// Where the part that `copy` reads starts, if it is contiguous and aligned.
    fn starts(&self, copy: &Statement) -> Option<Vec<Start>> {
        // The program's own expressions are shared, so the arithmetic is done on a copy.
        let mut scratch = Formula::computed_in(self.formula.precision());
        let mut own = scratch.import(self.formula, copy, |array| array);
        let sizes = &self.builder.plan.sizes;
        let known = |exprs: &mut Exprs, expr| match self.builder.is_open {
            true => expr,
            false => exprs.at_sizes(expr, sizes),
        };
        own.axes.iter_mut().for_each(|axis| axis.extent = known(&mut scratch.exprs, axis.extent));
        own.value = known(&mut scratch.exprs, own.value);
        let Node::Load { array, indices, dtype } = scratch.exprs.node(own.value).clone() else {
            return None;
        };
        let (vars, exprs) = (scratch.vars(&own.axes), &mut scratch.exprs);
        let extents = Vec::from_iter(self.formula.arrays[array].extents.iter().map(|&extent| {
            let extent = exprs.copy(&self.formula.exprs, extent);
            known(exprs, extent)
        }));
        let (inside, from) = (exprs.inside(&indices, &extents), exprs.flatten(&indices, &extents));
        let (to, room) = (exprs.flatten(&vars, &own.extents()), self.room(copy.target));
        let distance = exprs.sub(from, to);
        if !exprs.is(inside, true) || !exprs.vars(distance).is_empty() {
            return None;
        }
        let distance = exprs.as_sum(distance);
        let mut starts = Vec::new();
        for (term, stride) in distance.terms {
            let bounds = exprs.bounds(term);
            let stride_bytes = Quantity::fixed(usize::try_from(stride).ok()? * dtype.size());
            if bounds.min != 0 || !self.builder.is_aligned(&room, &stride_bytes) {
                return None;
            }
            starts.push(Start {
                offset: self.offset(exprs, term)?,
                last: bounds.max,
                stride_bytes,
            });
        }
        let (last, stride_bytes) = (distance.constant, Quantity::fixed(dtype.size()));
        starts.push(Start { offset: Offset::Constant(last), last, stride_bytes });
        let skipped = Quantity::fixed(usize::try_from(last).ok()? * dtype.size());
        self.builder.is_aligned(&room, &skipped).then_some(starts)
    }

    fn offset(&self, exprs: &Exprs, start: Expr) -> Option<Offset> {
        let is_small = exprs.reachable(&[start]).len() <= LARGEST_MODULE;
        let module = is_small.then(|| self.module(exprs, start)).flatten();
        // Which element of a buffer has the offset would depend on the sizes.
        let read = || self.device_value(exprs, start).filter(|_| !self.builder.is_open);
        module.map(Offset::Module).or_else(read)
    }

    /// `expr` as a function of what the host knows. Floats would round differently there.
    fn module(&self, exprs: &Exprs, expr: Expr) -> Option<Module> {
        let part = |expr| self.module(exprs, expr);
        Some(match *exprs.node(expr) {
            _ if exprs.kind(expr) == Kind::Float => return None,
            Node::Const(value) => Module::Constant(value),
            Node::Load { array, .. } if self.induction.contains(&array) => Module::Induction,
            Node::Load { array, .. } => match self.locations[array]? {
                word @ Location::Word(_) => Module::Parameter(word),
                _ => return None,
            },
            Node::Sum(ref sum) => {
                let terms = sum.terms.iter().map(|&(term, factor)| Some((part(term)?, factor)));
                Module::Sum(sum.constant, terms.collect::<Option<_>>()?)
            }
            Node::Unary(op, value) => Module::Unary(op, part(value)?.into()),
            Node::Binary(op, left, right) => Module::Binary(op, [part(left)?, part(right)?].into()),
            Node::Select { condition, then, otherwise } => {
                Module::Select([part(condition)?, part(then)?, part(otherwise)?].into())
            }
            Node::Convert(dtype, value) => Module::Convert(dtype, part(value)?.into()),
            Node::Parameter { index, .. } => {
                let value = self.builder.plan.sizes[index] as usize;
                Module::Quantity(self.builder.quantity(value, || Size::of(exprs, expr)))
            }
            Node::Var { .. } | Node::Detach(_) => return None,
        })
    }

    /// The one element that `start` reads, if all it does besides is clamp it, as the thunk will.
    fn device_value(&self, exprs: &Exprs, start: Expr) -> Option<Offset> {
        match *exprs.node(start) {
            Node::Binary(BinaryOp::Min | BinaryOp::Max, left, right) => {
                match (exprs.as_int(left), exprs.as_int(right)) {
                    (Some(_), None) => self.device_value(exprs, right),
                    (None, Some(_)) => self.device_value(exprs, left),
                    _ => None,
                }
            }
            Node::Convert(DType::I64, value) => self.device_value(exprs, value),
            Node::Load { array, dtype, ref indices } if dtype.kind() == Kind::Int => {
                let mut element = 0;
                for (&index, extent) in indices.iter().zip(self.type_of(array).shape) {
                    let index = usize::try_from(exprs.as_int(index)?).ok();
                    element = element * extent + index.filter(|&index| index < extent)?;
                }
                Some(Offset::Device { buffer: self.locations[array]?, element, dtype })
            }
            _ => None,
        }
    }

    /// The arrays that the views among `arrays` are made from, each before what is made from it.
    pub(super) fn bases_of(&self, arrays: &[ArrayId]) -> Vec<ArrayId> {
        let sources = arrays.iter().filter_map(|array| self.views.get(array));
        sources
            .flat_map(|(_, sources)| [self.bases_of(sources), sources.clone()].concat())
            .collect()
    }

    /// Makes what `array` is a view of last as long as it does.
    pub(super) fn extend_to_bases(&self, last_readers: &mut IdVec<ArrayId, usize>, array: ArrayId) {
        for base in self.bases_of(&[array]) {
            last_readers[base] = last_readers[base].max(last_readers[array]);
        }
    }

    /// Hands `body`, which starts at the moment `first`, the views that it reads.
    pub(super) fn on_views(
        &mut self,
        reads: &[ArrayId],
        body: Vec<Thunk>,
        first: usize,
    ) -> Vec<Thunk> {
        let bases = self.bases_of(reads);
        if bases.is_empty() {
            return body;
        }
        let last = self.builder.now().saturating_sub(1).max(first);
        for location in self.locate_all(&bases) {
            self.builder.keep_alive(location, last);
        }
        let views = bases.iter().chain(reads).filter_map(|array| self.views.get(array));
        let slices = views.map(|(slice, _)| slice.clone()).collect();
        vec![Thunk::DynamicSlice(DynamicSliceThunk { slices, body })]
    }
}
