//! Writes a scan as the work of one member of a team.

use super::carry::{Run, Stepper};
use super::nest::privately;
use crate::base::{BinaryOp, DType, Scalar, UnaryOp};
use crate::index::{Carry, Expr, Node, spine};
use crate::ir::{LoopKind, Op, Space, Type, Var};
use crate::lower::writer::Writer;
use crate::plan::gpu::layout::{FOLDED_TRIP, KEPT_TRIP, LANE};
use crate::plan::gpu::scan::{Teams, Window};

pub fn write(writer: &mut Writer, teams: &Teams) {
    let member = Member { teams, stepper: Stepper::new(&writer.exprs, teams.scan) };
    writer.count_to("trip", LoopKind::Serial, teams.trips, |writer, trip| {
        writer.bind(KEPT_TRIP, trip);
        for &(position, value) in &teams.sequence {
            let value = writer.index(value);
            writer.bind(position, value);
        }
        // A read before the first step gives zero.
        let zero = member.stepper.zero(writer);
        let (carried, end) =
            ([(); 2].map(|()| variable(writer, zero)), writer.index(teams.stretches.0));
        let first = writer.ir.int_like(end, 0);
        writer.count("stretch", LoopKind::Serial, first, end, |writer, stretch| {
            writer.bind(FOLDED_TRIP, stretch);
            member.stretch(writer, carried);
        });
    });
}

fn variable(writer: &mut Writer, value: Var) -> Var {
    let variable = writer.ir.alloc("state", writer.ir.dtype_of(value), Space::Local, 1);
    writer.set(variable, 0, value);
    variable
}

struct Member<'a> {
    teams: &'a Teams,
    stepper: Stepper,
}

/// The value of each load at one step.
type Loaded = Vec<(Expr, Var)>;

impl Member<'_> {
    /// `carried` has the state before the stretch, and its residue.
    fn stretch(&self, writer: &mut Writer, carried: [Var; 2]) {
        let (Teams { nest, scan, inside, .. }, loaded) = (self.teams, self.load(writer));
        let results = match scan.carry {
            Carry::InOrder => self.in_order(writer, &loaded, carried),
            Carry::Folds(_) | Carry::Scales => self.regrouped(writer, &loaded, carried[0]),
        };
        let values = Vec::from_iter(results.into_iter().enumerate().map(|(lane, result)| {
            self.at(writer, lane, &loaded[lane], |writer| {
                let result = writer.ir.cast(self.stepper.stored, result);
                writer.provide(scan.result, |_| result);
                nest.writes.iter().map(|write| writer.stored_value(write)).chain([result]).collect()
            })
        }));
        privately(writer, *inside, |writer| self.store(writer, &loaded, &values));
    }

    /// The result of each step.
    fn in_order(&self, writer: &mut Writer, loaded: &[Loaded], carried: [Var; 2]) -> Vec<Var> {
        let scan = self.teams.scan;
        let parts =
            Vec::from_iter([[scan.state, scan.value]].into_iter().chain(scan.residue).zip(carried));
        let step = |writer: &mut Writer| {
            for &([before, _], variable) in &parts {
                writer.provide(before, |writer| writer.get(variable, 0));
            }
            for &([_, after], variable) in &parts {
                let value = writer.value_as(self.stepper.stored, after);
                writer.set(variable, 0, value);
            }
            writer.get(carried[0], 0)
        };
        loaded
            .iter()
            .enumerate()
            .map(|(lane, loaded)| self.at(writer, lane, loaded, step))
            .collect()
    }

    fn regrouped(&self, writer: &mut Writer, loaded: &[Loaded], carried: Var) -> Vec<Var> {
        let stepper = &self.stepper;
        let steps = |writer: &mut Writer, mut run: Run| {
            Vec::from_iter(loaded.iter().enumerate().map(|(lane, loaded)| {
                run = self.at(writer, lane, loaded, |writer| stepper.step(writer, run));
                run
            }))
        };
        let empty = stepper.empty_run(writer);
        let runs = steps(writer, empty);
        let start = self.start(writer, runs[runs.len() - 1], carried);
        match self.teams.scan.carry {
            Carry::Scales => steps(writer, Run::known(start)).iter().map(|run| run.value).collect(),
            // The last result of a run is then the start of the next, so no sum moves against its term.
            _ => runs.into_iter().map(|run| stepper.after(writer, run, start)).collect(),
        }
    }

    fn at<T>(
        &self,
        writer: &mut Writer,
        lane: usize,
        loaded: &[(Expr, Var)],
        body: impl FnOnce(&mut Writer) -> T,
    ) -> T {
        let position = writer.index(self.teams.lanes[lane].position);
        writer.scoped(|writer| {
            writer.bind(self.teams.steps.position, position);
            loaded.iter().for_each(|&(load, value)| writer.provide(load, |_| value));
            body(writer)
        })
    }

    /// Starts all reads of the run before anything waits for one.
    fn load(&self, writer: &mut Writer) -> Vec<Loaded> {
        let Teams { nest, scan, .. } = self.teams;
        let mut loaded = vec![Loaded::new(); self.teams.run];
        for (load, window) in &self.teams.loads {
            self.load_window(writer, *load, window, &mut loaded);
        }
        let (exprs, roots) = (&writer.exprs, nest.roots());
        let mut late = Vec::from_iter(
            [scan.state, scan.result].into_iter().chain(scan.residue.map(|it| it[0])),
        );
        for unknown in late.clone() {
            late.extend(roots.iter().flat_map(|&root| spine(exprs, root, unknown)));
        }
        let mut loads = exprs.reachable(&roots);
        loads.retain(|it| matches!(exprs.node(*it), Node::Load { .. }) && !late.contains(it));
        let all = |(lane, known): (usize, &Loaded)| {
            self.at(writer, lane, known, |writer| {
                loads.iter().map(|&it| (it, writer.value(it))).collect()
            })
        };
        loaded.iter().enumerate().map(all).collect()
    }

    fn load_window(&self, writer: &mut Writer, load: Expr, window: &Window, loaded: &mut [Loaded]) {
        let Node::Load { array, dtype, indices } = writer.exprs.node(load).clone() else { return };
        let lanes =
            window.slots.iter().enumerate().filter_map(|(lane, slot)| Some((lane, (*slot)?)));
        let lanes = Vec::from_iter(lanes.map(|(lane, slot)| {
            (lane, slot, self.at(writer, lane, &[], |writer| writer.value(indices[1])))
        }));
        let mask = lanes.iter().map(|it| it.2).reduce(|a, b| writer.ir.binary(BinaryOp::Or, a, b));
        let (pointer, index) = writer.address(array, window.start);
        let ty = Type::Value { dtype, lanes: self.teams.run as u16 };
        let vector = writer.ir.define(ty, Op::Load { pointer, index, mask });
        let dtype = if dtype.is_float() { writer.exprs.precision() } else { dtype };
        for (lane, slot, exists) in lanes {
            let (ir, zero) = (&mut writer.ir, Scalar::zero(dtype.kind()));
            let (stored, zero) = (ir.extract(vector, slot as u16), ir.constant(dtype, zero));
            let value = ir.cast(dtype, stored);
            loaded[lane].push((load, ir.select(exists, value, zero)));
        }
    }

    /// The state before the thread's `own` run. Leaves in `carried` that after the stretch.
    fn start(&self, writer: &mut Writer, own: Run, carried: Var) -> Var {
        let Teams { size, member, exchange: (first, step), slots, scan, .. } = *self.teams;
        let before = writer.get(carried, 0);
        let start = variable(writer, before);
        let slot = writer.exprs.linear(&[(first, 1), (member, step as i64)], 0);
        let [slot, first, member] = [slot, first, member].map(|it| writer.index(it));
        let shown = own.map(|value| {
            let shared = writer.ir.alloc("runs", writer.ir.dtype_of(value), Space::Shared, slots);
            writer.ir.store(shared, slot, value);
            shared
        });
        writer.count_to("member", LoopKind::Serial, size, |writer, nth| {
            let further = writer.ir.binary_int(BinaryOp::Mul, nth, step as i64);
            let slot = writer.ir.binary(BinaryOp::Add, first, further);
            let run = shown.map(|shared| writer.ir.load(shared, slot, None));
            let state = pass(writer, [nth, member], [carried, start]);
            let state = self.stepper.after(writer, run, state);
            writer.set(carried, 0, state);
        });
        if scan.carry == Carry::Scales {
            self.repeat_in_order(writer, before, [carried, start]);
        }
        writer.get(start, 0)
    }

    /// Regrouping can make a NaN of an infinity. So a thread that meets either takes the stretch step by step.
    fn repeat_in_order(&self, writer: &mut Writer, before: Var, [carried, start]: [Var; 2]) {
        let Teams { size, run, member, stretches, ref steps, scan, .. } = *self.teams;
        let [end, own] = [carried, start].map(|it| writer.get(it, 0));
        let ir = &mut writer.ir;
        let infinity = ir.constant(DType::F64, Scalar::Float(f64::INFINITY));
        let finite = [end, own].map(|state| {
            let size = ir.unary(UnaryOp::Abs, state);
            ir.binary(BinaryOp::Lt, size, infinity)
        });
        let is_sound = ir.binary(BinaryOp::And, finite[0], finite[1]);
        let is_doubtful = ir.unary(UnaryOp::Not, is_sound);
        let exprs = &mut writer.exprs;
        let (stretch, nth) = (exprs.index(FOLDED_TRIP, stretches.1), exprs.index(LANE, size * run));
        let done = exprs.linear(&[(stretch, (size * run) as i64), (nth, 1)], 0);
        let (last, first) =
            (exprs.linear(&[(steps.len, 1)], -1), exprs.linear(&[(member, run as i64)], 0));
        let done = exprs.binary(BinaryOp::Min, done, last);
        let position = scan.position_after(exprs, steps, done);
        writer.when(is_doubtful, |writer| {
            writer.set(carried, 0, before);
            writer.count_to("exact", LoopKind::Private, size * run, |writer, nth| {
                writer.bind(LANE, nth);
                let [position, first] = [position, first].map(|it| writer.index(it));
                writer.bind(steps.position, position);
                let state = pass(writer, [nth, first], [carried, start]);
                let state = self.stepper.step(writer, Run::known(state));
                writer.set(carried, 0, state.value);
            });
            // All members must go on from one state.
            let exact = writer.get(carried, 0);
            let end = writer.ir.select(finite[0], end, exact);
            writer.set(carried, 0, end);
        });
    }

    /// `values` has, for each lane, that of each write and then the result.
    fn store(&self, writer: &mut Writer, loaded: &[Loaded], values: &[Vec<Var>]) {
        let Teams { nest, lanes, stores, scan, .. } = self.teams;
        for (which, (write, window)) in nest.writes.iter().zip(stores).enumerate() {
            let Some(window) = window else {
                for (lane, values) in values.iter().enumerate() {
                    writer.provided(lanes[lane].exists, |writer| {
                        self.at(writer, lane, &loaded[lane], |writer| {
                            writer.provide(scan.result, |_| values[stores.len()]);
                            writer.store(write, values[which]);
                        })
                    });
                }
                continue;
            };
            let mut order = Vec::from_iter(0..lanes.len());
            order.sort_by_key(|&lane| window.slots[lane]);
            let parts = Vec::from_iter(order.into_iter().map(|lane| values[lane][which]));
            let ty = Type::Value { dtype: writer.ir.dtype_of(parts[0]), lanes: parts.len() as u16 };
            writer.provided(lanes[0].exists, |writer| {
                let (pointer, index) = writer.address(write.buffer, window.start);
                let vector = writer.ir.define(ty, Op::Pack(parts));
                writer.ir.store(pointer, index, vector);
            });
        }
    }
}

/// Returns the `carried` state, which becomes the thread's `start` if the two `places` are one.
fn pass(writer: &mut Writer, places: [Var; 2], [carried, start]: [Var; 2]) -> Var {
    let [state, so_far] = [carried, start].map(|it| writer.get(it, 0));
    let is_own = writer.ir.binary(BinaryOp::Eq, places[0], places[1]);
    let own = writer.ir.select(is_own, state, so_far);
    writer.set(start, 0, own);
    state
}
