//! Plans a loop: a loop thunk around a dynamic-slice thunk around the body.

use super::scope::Scope;
use super::{Location, Maker};
use crate::base::{Scalar, TensorType};
use crate::fuse::NativeStep;
use crate::graph::{Control, Feed, Region, Yield};
use crate::runtime::offset::{Module, Offset};
use crate::runtime::thunk::{Carry, DynamicSliceThunk, LoopThunk, Slice, Start, Thunk};

/// What a loop's body needs around it on each trip.
struct Trip {
    trips: usize,
    maker: Maker,
    slices: Vec<Slice>,
}

impl Scope<'_, '_> {
    pub(super) fn repeat(
        &mut self,
        region: &Region,
        work: &NativeStep,
        operands: &[Location],
        results: &[Location],
    ) -> Vec<Thunk> {
        let (body, trips) = (&self.unit.bodies[&work.step], region.trips());
        let mut trip = Trip { trips, maker: self.maker(work.results[0]), slices: Vec::new() };
        let (mut thunks, mut carries) = (Vec::new(), Vec::new());
        let (mut inputs, mut outputs) = (operands.to_vec(), results.to_vec());
        for (output, how) in region.yields.iter().enumerate() {
            let Yield::Carry(leaf) = *how else { continue };
            let (mut initial, result) = (operands[leaf], results[output]);
            let written = body.fused.whole.formula.outputs[output];
            let spare = if body.fused.in_place.iter().any(|&(array, _)| array == written) {
                let bytes = region.body.leaves[leaf].ty.bytes();
                thunks.push(self.planner.copy(initial, result, bytes, trip.maker));
                initial = result;
                result
            } else {
                self.reserve_like(work.results[output])
            };
            let (read, written) = (self.planner.new_view(), self.planner.new_view());
            (inputs[leaf], outputs[output]) = (Location::View(read), Location::View(written));
            carries.push(Carry { initial, buffers: [result, spare], read, written });
        }

        let (first, mut inner, mut copies_out) = (self.planner.now(), Vec::new(), Vec::new());
        for (leaf, feed) in region.feeds.iter().enumerate() {
            if matches!(feed, Feed::Slice | Feed::Index) {
                let ty = &region.body.leaves[leaf].ty;
                let (view, used) = self.slice_of_trip(&mut trip, operands[leaf], ty);
                if view != used {
                    inner.push(self.planner.copy(view, used, ty.bytes(), trip.maker));
                }
                inputs[leaf] = used;
            }
        }
        for (output, (value, how)) in region.outputs().enumerate() {
            if how == Yield::Stack {
                let ty = region.body.type_of(value);
                let (view, used) = self.slice_of_trip(&mut trip, results[output], ty);
                copies_out.extend((view != used).then_some((used, view, ty.bytes())));
                outputs[output] = used;
            }
        }
        let induction: Vec<_> =
            (0..inputs.len()).filter(|&leaf| region.feeds[leaf] == Feed::Index).collect();
        inner.extend(Scope::new(self.planner, body, &inputs, &outputs, &induction).thunks());
        for (from, to, bytes) in copies_out {
            inner.push(self.planner.copy(from, to, bytes, trip.maker));
        }

        // What comes from outside is needed on every trip, and so through all of the body.
        let spares = carries.iter().map(|carry| &carry.buffers[1]);
        for &location in operands.iter().chain(results).chain(spares) {
            self.planner.keep_alive(location, first);
            self.planner.keep_alive(location, self.planner.now().saturating_sub(1).max(first));
        }
        let (start, step) = match region.control {
            Control::Loop { reversed: true, .. } => (trips as i64 - 1, -1),
            Control::Loop { .. } | Control::Checkpoint => (0, 1),
        };
        thunks.push(Thunk::Loop(LoopThunk {
            trips,
            init: Module::Constant(Scalar::Int(start)),
            update: Module::Sum(step, vec![(Module::Induction, 1)]),
            carries,
            body: vec![Thunk::DynamicSlice(DynamicSliceThunk { slices: trip.slices, body: inner })],
        }));
        thunks
    }

    /// The view of a trip's part of `base`, and what the body should use: that view, or a buffer of its
    /// own if the view could be misaligned.
    fn slice_of_trip(
        &mut self,
        trip: &mut Trip,
        base: Location,
        ty: &TensorType,
    ) -> (Location, Location) {
        let (view, stride_bytes) = (self.planner.new_view(), ty.bytes());
        let (offset, last) = (Offset::Module(Module::Induction), trip.trips as i64 - 1);
        trip.slices.push(Slice { view, base, starts: vec![Start { offset, last, stride_bytes }] });
        let used = match self.planner.is_aligned(ty, stride_bytes) {
            true => Location::View(view),
            false => self.planner.reserve(stride_bytes, format!("slice: {ty}"), trip.maker),
        };
        (Location::View(view), used)
    }
}
