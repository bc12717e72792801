//! Plans a loop: a loop thunk around a dynamic-slice thunk around the body.

use super::scope::Scope;
use super::updates::SpentBases;
use super::{Builder, Location, Maker, Room};
use crate::base::Scalar;
use crate::graph::{Control, Feed, Region, Yield};
use crate::index::{Formula, Size};
use crate::rewrite::NativeStep;
use crate::runtime::offset::{Module, Offset};
use crate::runtime::quantity::Quantity;
use crate::runtime::thunk::{Between, Carry, DynamicSliceThunk, LoopThunk, Slice, Start, Thunk};

/// One loop, as far as it has been planned.
struct Layout<'a> {
    region: &'a Region,
    body: &'a Formula,
    trips: Quantity,
    maker: Maker,
    /// Where the body finds its leaves, and leaves its outputs.
    inputs: Vec<Location>,
    outputs: Vec<Location>,
    carries: Vec<Carry>,
    slices: Vec<Slice>,
    /// What each trip copies before and after the body, where a view could be misaligned: from where, to
    /// where, and how many bytes.
    copies_in: Vec<(Location, Location, Quantity)>,
    copies_out: Vec<(Location, Location, Quantity)>,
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
        let trips = self.builder.quantity(region.trips(), || {
            match region.stacks(&work.operands, &work.results).next() {
                Some(&stack) => {
                    Size::of(&self.formula.exprs, self.formula.arrays[stack].extents[0])
                }
                None => Size::fixed(region.trips()),
            }
        });
        let mut layout = Layout {
            region,
            body: &body.fused.whole.formula,
            trips,
            maker,
            inputs,
            outputs,
            carries,
            slices,
            copies_in,
            copies_out,
        };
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

        let init = layout.first_position();
        let Layout { trips, inputs, outputs, carries, slices, copies_in, copies_out, .. } = layout;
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
        thunks.push(Thunk::Loop(LoopThunk {
            trips,
            init,
            update: Module::Sum(
                if is_reversed(region) { -1 } else { 1 },
                vec![(Module::Induction, 1)],
            ),
            carries,
            body: vec![Thunk::DynamicSlice(DynamicSliceThunk { slices, body: inner })],
        }));
        thunks
    }
}

fn is_reversed(region: &Region) -> bool {
    matches!(region.control, Control::Loop { reversed: true, .. })
}

impl Layout<'_> {
    fn first_position(&self) -> Module {
        match is_reversed(self.region) {
            true => Module::Sum(-1, vec![(Module::Quantity(self.trips.clone()), 1)]),
            false => Module::Constant(Scalar::Int(0)),
        }
    }

    /// A view of one element along the first axis of `base`.
    fn slice(
        &self,
        builder: &mut Builder<'_>,
        base: Location,
        room: &Room,
        offset: Module,
    ) -> Slice {
        let start = Start {
            offset: Offset::Module(offset),
            last: self.trips.most() as i64 - 1,
            stride_bytes: room.bytes.clone(),
        };
        Slice { view: builder.new_view(), base, starts: vec![start] }
    }

    /// Each trip's own part of `base`.
    fn trip_of(&mut self, builder: &mut Builder<'_>, base: Location, room: &Room) -> Location {
        let slice = self.slice(builder, base, room, Module::Induction);
        Location::View(self.slices.push_mut(slice).view)
    }

    /// A buffer for the body to use in place of views of this `room`, if those could be misaligned.
    fn staging(&self, builder: &mut Builder<'_>, room: &Room) -> Option<Location> {
        let is_needed = !builder.is_aligned(room, &room.bytes);
        is_needed
            .then(|| builder.reserve(room.bytes.clone(), format!("slice: {}", room.ty), self.maker))
    }

    fn add_slices(&mut self, builder: &mut Builder<'_>) {
        let region = self.region;
        for (leaf, feed) in region.feeds.iter().enumerate() {
            if matches!(feed, Feed::Slice | Feed::Index) {
                let room = builder.room(self.body, self.body.inputs[leaf]);
                let (view, own) =
                    (self.trip_of(builder, self.inputs[leaf], &room), self.staging(builder, &room));
                self.copies_in.extend(own.map(|own| (view, own, room.bytes)));
                self.inputs[leaf] = own.unwrap_or(view);
            }
        }
        for (output, &how) in region.yields.iter().enumerate() {
            if how == Yield::Stack {
                let room = builder.room(self.body, self.body.outputs[output]);
                let (view, own) = (
                    self.trip_of(builder, self.outputs[output], &room),
                    self.staging(builder, &room),
                );
                self.copies_out.extend(own.map(|own| (own, view, room.bytes)));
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
        let (room, maker) = (builder.room(self.body, self.body.inputs[leaf]), self.maker);
        let (mut initial, result, bytes) =
            (self.inputs[leaf], self.outputs[output], room.bytes.clone());
        let (read, written) = (builder.new_view(), builder.new_view());
        (self.inputs[leaf], self.outputs[output]) = (Location::View(read), Location::View(written));
        let (between, start) = match stack {
            Some(base) if builder.is_aligned(&room, &bytes) => {
                let first = self.slice(builder, base, &room, self.first_position());
                builder.keep_alive(base, builder.now());
                let body =
                    vec![builder.copy(initial, Location::View(first.view), room.bytes, maker)];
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
                    let own = self.trip_of(builder, base, &room);
                    self.copies_in.push((Location::View(read), own, bytes.clone()));
                }
                (Between::Turns(builder.reserve(bytes, format!("carry: {}", room.ty), maker)), None)
            }
        };
        self.carries.push(Carry { initial, result, between, read, written });
        start
    }
}
