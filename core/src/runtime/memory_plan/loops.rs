//! Plans a loop: a loop thunk around a dynamic-slice thunk around the body.

use super::scope::Scope;
use super::updates::SpentBases;
use super::{Builder, Location, Maker};
use crate::base::{Scalar, TensorType};
use crate::graph::{Feed, Region, Yield};
use crate::rewrite::NativeStep;
use crate::runtime::offset::{Module, Offset};
use crate::runtime::thunk::{Between, Carry, DynamicSliceThunk, LoopThunk, Slice, Start, Thunk};

/// One loop, as far as it has been planned.
struct Layout<'a> {
    region: &'a Region,
    maker: Maker,
    /// Where the body finds its leaves, and leaves its outputs.
    inputs: Vec<Location>,
    outputs: Vec<Location>,
    carries: Vec<Carry>,
    slices: Vec<Slice>,
    /// What each trip copies before and after the body, where a view could be misaligned: from where, to
    /// where, and how many bytes.
    copies_in: Vec<(Location, Location, usize)>,
    copies_out: Vec<(Location, Location, usize)>,
}

impl Scope<'_, '_> {
    pub(super) fn repeat(
        &mut self,
        region: &Region,
        work: &NativeStep,
        operands: &[Location],
        results: &[Location],
    ) -> Vec<Thunk> {
        let (body, maker) = (&self.unit.bodies[&work.step], self.maker(work.results[0]));
        let (outputs, stacks) = results.split_at(region.yields.len());
        let (inputs, outputs) = (operands.to_vec(), outputs.to_vec());
        let (carries, slices, copies_in, copies_out) = Default::default();
        let mut layout =
            Layout { region, maker, inputs, outputs, carries, slices, copies_in, copies_out };
        layout.add_slices(self.builder);
        let (mut thunks, spent) = (Vec::new(), SpentBases::of(body.fused));
        for (output, how) in region.yields.iter().enumerate() {
            let Yield::Carry(leaf) = *how else { continue };
            // A cache that is carried is then copied once, and not on every trip.
            let formula = &body.fused.whole.formula;
            let is_in_place =
                spent.before(formula.outputs[output]).any(|base| base == formula.inputs[leaf]);
            let stack = region.histories.iter().position(|&kept| kept == leaf).map(|at| stacks[at]);
            thunks.extend(layout.add_carry(self.builder, (leaf, output), is_in_place, stack));
        }

        let Layout { inputs, outputs, carries, slices, copies_in, copies_out, .. } = layout;
        let copy_all = |builder: &mut Builder<'_>, copies: Vec<_>| {
            Vec::from_iter(
                copies.into_iter().map(|(from, to, bytes)| builder.copy(from, to, bytes, maker)),
            )
        };
        let (first, mut inner) = (self.builder.now(), copy_all(self.builder, copies_in));
        let induction: Vec<_> =
            (0..inputs.len()).filter(|&leaf| region.feeds[leaf] == Feed::Index).collect();
        inner.extend(Scope::new(self.builder, body, &inputs, &outputs, &induction).thunks());
        inner.extend(copy_all(self.builder, copies_out));

        // What comes from outside is needed on every trip, and so through all of the body.
        let spares = carries.iter().map(|carry| match &carry.between {
            Between::Turns(buffer) | Between::Stack { base: buffer, .. } => buffer,
        });
        for &location in operands.iter().chain(results).chain(spares) {
            self.builder.keep_alive(location, first);
            self.builder.keep_alive(location, self.builder.now().saturating_sub(1).max(first));
        }
        let start = first_position(region);
        thunks.push(Thunk::Loop(LoopThunk {
            trips: region.trips(),
            init: Module::Constant(Scalar::Int(start)),
            update: Module::Sum(if start == 0 { 1 } else { -1 }, vec![(Module::Induction, 1)]),
            carries,
            body: vec![Thunk::DynamicSlice(DynamicSliceThunk { slices, body: inner })],
        }));
        thunks
    }
}

fn first_position(region: &Region) -> i64 {
    region.positions().next().unwrap_or(0) as i64
}

impl Layout<'_> {
    /// A view of one element of type `ty` along the first axis of `base`.
    fn slice(
        &self,
        builder: &mut Builder<'_>,
        base: Location,
        ty: &TensorType,
        offset: Offset,
    ) -> Slice {
        let start =
            Start { offset, last: self.region.trips() as i64 - 1, stride_bytes: ty.bytes() };
        Slice { view: builder.new_view(), base, starts: vec![start] }
    }

    /// Each trip's own part of `base`.
    fn trip_of(&mut self, builder: &mut Builder<'_>, base: Location, ty: &TensorType) -> Location {
        let slice = self.slice(builder, base, ty, Offset::Module(Module::Induction));
        Location::View(self.slices.push_mut(slice).view)
    }

    /// A buffer for the body to use in place of views of type `ty`, if those could be misaligned.
    fn staging(&self, builder: &mut Builder<'_>, ty: &TensorType) -> Option<Location> {
        let is_needed = !builder.is_aligned(ty, ty.bytes());
        is_needed.then(|| builder.reserve(ty.bytes(), format!("slice: {ty}"), self.maker))
    }

    fn add_slices(&mut self, builder: &mut Builder<'_>) {
        let region = self.region;
        for (leaf, feed) in region.feeds.iter().enumerate() {
            if matches!(feed, Feed::Slice | Feed::Index) {
                let ty = &region.body.leaves[leaf].ty;
                let (view, own) =
                    (self.trip_of(builder, self.inputs[leaf], ty), self.staging(builder, ty));
                self.copies_in.extend(own.map(|own| (view, own, ty.bytes())));
                self.inputs[leaf] = own.unwrap_or(view);
            }
        }
        for (output, (value, how)) in region.outputs().enumerate() {
            if how == Yield::Stack {
                let ty = region.body.type_of(value);
                let (view, own) =
                    (self.trip_of(builder, self.outputs[output], ty), self.staging(builder, ty));
                self.copies_out.extend(own.map(|own| (own, view, ty.bytes())));
                self.outputs[output] = own.unwrap_or(view);
            }
        }
    }

    /// Adds the carry from `output` to `leaf`, whose history goes to `stack` if it has one. Returns what
    /// must happen before the loop.
    fn add_carry(
        &mut self,
        builder: &mut Builder<'_>,
        (leaf, output): (usize, usize),
        is_in_place: bool,
        stack: Option<Location>,
    ) -> Option<Thunk> {
        let (ty, maker) = (&self.region.body.leaves[leaf].ty, self.maker);
        let (mut initial, result, bytes) = (self.inputs[leaf], self.outputs[output], ty.bytes());
        let (read, written) = (builder.new_view(), builder.new_view());
        (self.inputs[leaf], self.outputs[output]) = (Location::View(read), Location::View(written));
        let (between, start) = match stack {
            Some(base) if builder.is_aligned(ty, bytes) => {
                let first =
                    self.slice(builder, base, ty, Offset::Constant(first_position(self.region)));
                builder.keep_alive(base, builder.now());
                let body = vec![builder.copy(initial, Location::View(first.view), bytes, maker)];
                let start = Thunk::DynamicSlice(DynamicSliceThunk { slices: vec![first], body });
                (Between::Stack { base, stride_bytes: bytes }, Some(start))
            }
            None if is_in_place => {
                self.inputs[leaf] = self.outputs[output];
                let start =
                    builder.copy(std::mem::replace(&mut initial, result), result, bytes, maker);
                (Between::Turns(result), Some(start))
            }
            Some(_) | None => {
                if let Some(base) = stack {
                    let own = self.trip_of(builder, base, ty);
                    self.copies_in.push((Location::View(read), own, bytes));
                }
                (Between::Turns(builder.reserve(bytes, format!("carry: {ty}"), maker)), None)
            }
        };
        self.carries.push(Carry { initial, result, between, read, written });
        start
    }
}
