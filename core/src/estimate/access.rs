//! What a warp's loads and stores cost, given the address of each lane.

use smallvec::SmallVec;

use super::cache::{Found, LINE, SECTOR};
use super::clock::Unit;
use super::rates::{CACHE_LATENCY, NEAR_LATENCY, PORT_BYTES};
use super::value::{LANES, Lanes, Value, members};
use super::warp::Warp;
use crate::base::DType;
use crate::ir::{COPY_BYTES, Space, Var};

const BANKS: usize = 32;

/// Following an access takes as long as so many other statements.
const EFFORT: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Read,
    /// Past the first cache.
    Copy,
    Write,
}

impl Warp<'_> {
    pub fn allocate(&mut self, pointer: Var, len: usize) {
        self.values[pointer] = Value { buffer: Some(pointer), ..Value::default() };
        if self.space(pointer) == Space::Local {
            self.locals[pointer].resize(len, Value::default());
        }
    }

    /// Shared buffers are views of one allocation.
    pub fn view(&self, view: Var, pointer: Var) -> Value {
        let value = self.values[pointer].clone();
        if self.space(pointer) == Space::Shared {
            Value { buffer: Some(view), ..value }
        } else {
            value
        }
    }

    fn space(&self, pointer: Var) -> Space {
        self.setting.code.function.vars[pointer].ty.space().unwrap_or(Space::Local)
    }

    pub fn parameter(&self, buffer: Option<Var>) -> Option<usize> {
        self.setting.code.function.params.iter().position(|&param| Some(param) == buffer)
    }

    pub fn address(&self, pointer: Var, index: Var) -> Value {
        let size = self.setting.code.dtype(pointer).size() as i64;
        let (pointer, index) = (&self.values[pointer], &self.values[index]);
        let lanes = pointer
            .lanes
            .zip(&index.lanes, |start, index| start.wrapping_add(index.wrapping_mul(size)));
        Value { lanes, ready: pointer.ready.max(index.ready), ..*pointer }
    }

    /// The elements of a local buffer from `address` on.
    pub fn registers(&mut self, address: &Value) -> &mut [Value] {
        let Some(buffer) = address.buffer else { return &mut [] };
        let bytes = address.lanes.at(self.active.trailing_zeros() as usize % LANES);
        let first = bytes as usize / self.setting.code.dtype(buffer).size();
        self.locals[buffer].get_mut(first..).unwrap_or_default()
    }

    /// The address, the lanes that touch it, and the bytes of each.
    fn request(
        &self,
        [pointer, index]: [Var; 2],
        mask: Option<Var>,
        value: Var,
    ) -> (Value, u32, i64) {
        let (mut address, ty) =
            (self.address(pointer, index), &self.setting.code.function.vars[value].ty);
        let mask = mask.map(|mask| &self.values[mask]);
        address.ready = address.ready.max(mask.map_or(0.0, |mask| mask.ready));
        let lanes = self.active & mask.map_or(u32::MAX, |mask| mask.lanes.mask());
        (address, lanes, i64::from(ty.lanes()) * ty.dtype().size() as i64)
    }

    /// An access takes another instruction for its address, unless that is a constant away from one that it has.
    fn issue_access(&mut self, ready: f64, index: Var) -> f64 {
        let fact = &self.setting.code.facts[index];
        self.issue(ready, if fact.is_constant || fact.is_displaced { 1.0 } else { 2.0 })
    }

    pub fn load(&mut self, var: Var, pointer: Var, index: Var, mask: Option<Var>) -> Value {
        let (address, lanes, bytes) = self.request([pointer, index], mask, var);
        let (Some(buffer), code) = (address.buffer, self.setting.code) else {
            return Value::default();
        };
        if self.space(pointer) == Space::Local {
            return self.registers(&address).first().cloned().unwrap_or_default();
        }
        let start = self.issue_access(address.ready.max(self.stored[buffer]), index);
        let ready = match self.parameter(address.buffer) {
            Some(parameter) => {
                let words = (bytes as usize).div_ceil(4);
                let excess = (self.loads.len() + words).saturating_sub(self.setting.landing);
                let start = self.loads.drain(..excess).fold(start, f64::max);
                let ready =
                    self.global(parameter, &address.lanes, (lanes, bytes), Way::Read, start);
                self.loads.extend(std::iter::repeat_n(ready, words));
                ready
            }
            None => self.shared(&address.lanes, (lanes, bytes), start),
        };
        match code.facts[var].steers {
            false => Value { ready, ..Value::default() },
            true if code.function.vars[var].ty.lanes() > 1 => Value { ready, ..address },
            true => Value { ready, ..self.contents(buffer, &address.lanes, code.dtype(var)) },
        }
    }

    /// The integers at some addresses of shared or global memory.
    pub fn contents(&self, buffer: Var, addresses: &Lanes, dtype: DType) -> Value {
        let operand = self.parameter(Some(buffer)).map(|at| self.setting.operands.parameters[at]);
        if let Some(value) = operand.and_then(|it| it.value) {
            return Value::known(Lanes::Same(value));
        }
        let extent =
            operand.and_then(|it| it.extent).or_else(|| self.block.extents.get(&buffer).copied());
        let mut value = match extent {
            Some(extent) => Value::known(addresses.scattered(extent)),
            None => Value::guess(dtype, addresses),
        };
        let stored = |lane| self.block.shared.get(&(buffer, addresses.at(lane)));
        if operand.is_none() && members(self.active).any(|lane| stored(lane).is_some()) {
            value.is_guess =
                members(self.active).any(|lane| stored(lane).map_or(value.is_guess, |it| it.1));
            value.lanes = Lanes::new(|lane| stored(lane).map_or(value.lanes.at(lane), |it| it.0));
        }
        value
    }

    pub fn store(&mut self, pointer: Var, index: Var, value: Var, mask: Option<Var>) {
        let (address, lanes, bytes) = self.request([pointer, index], mask, value);
        let ty = &self.setting.code.function.vars[value].ty;
        let (is_integer, value) =
            (!ty.dtype().is_float() && ty.lanes() == 1, self.values[value].clone());
        let Some(buffer) = address.buffer else { return };
        if self.space(pointer) == Space::Local {
            if let Some(old) = self.registers(&address).first_mut() {
                *old = if is_integer { value.select(lanes, old) } else { value };
            }
            return;
        }
        let start = self.issue_access(address.ready.max(value.ready), index);
        self.stored[buffer] = start;
        if let Some(parameter) = self.parameter(address.buffer) {
            self.global(parameter, &address.lanes, (lanes, bytes), Way::Write, start);
            return;
        }
        self.shared(&address.lanes, (lanes, bytes), start);
        for lane in members(if is_integer { lanes } else { 0 }) {
            self.block
                .shared
                .insert((buffer, address.lanes.at(lane)), (value.lanes.at(lane), value.is_guess));
        }
    }

    pub fn start_copy(&mut self, to: Var, from: Var, mask: Var) {
        let [to, from, mask] = [to, from, mask].map(|var| self.values[var].clone());
        let (Some(parameter), Some(buffer)) = (self.parameter(from.buffer), to.buffer) else {
            return;
        };
        let start = self.issue(to.ready.max(from.ready).max(mask.ready), 2.0);
        let request = (self.active & mask.lanes.mask(), COPY_BYTES as i64);
        self.copies =
            self.copies.max(self.global(parameter, &from.lanes, request, Way::Copy, start));
        self.block
            .extents
            .extend(self.setting.operands.parameters[parameter].extent.map(|it| (buffer, it)));
    }

    pub fn await_copies(&mut self, pending: usize) {
        self.batches.push(self.copies);
        let done = self.batches.len().saturating_sub(pending);
        self.clock.wait(self.batches.drain(..done).fold(0.0, f64::max), 1.0);
    }

    /// Counts the passes of an access to shared memory, and says when it ends. Lanes go 128 bytes at a time, and
    /// each different word of one bank takes a pass.
    pub fn shared(&mut self, addresses: &Lanes, (lanes, bytes): (u32, i64), start: f64) -> f64 {
        let mut passes = u32::from(lanes != 0);
        if let Lanes::Each(_) = addresses {
            self.block.effort += EFFORT;
            let (unit, width) = (bytes.max(4), BANKS * 4 / bytes.max(4) as usize);
            let part = |first: usize| {
                let mut in_bank = [0; BANKS];
                let own = lanes & (u32::MAX >> (LANES - width)) << first;
                distinct(addresses, own, unit)
                    .iter()
                    .for_each(|&it| in_bank[it as usize % width] += 1);
                in_bank.into_iter().max().unwrap_or(0)
            };
            passes = (0..LANES).step_by(width).map(part).sum();
        }
        self.counts.passes += self.clock.weight * f64::from(passes);
        self.clock.occupy(Unit::Memory, start, passes.into()) + f64::from(passes) + NEAR_LATENCY
    }

    /// The same for global memory, where the first cache takes a pass for each line.
    fn global(
        &mut self,
        parameter: usize,
        addresses: &Lanes,
        (lanes, bytes): (u32, i64),
        way: Way,
        start: f64,
    ) -> f64 {
        self.block.effort += 2 * EFFORT;
        let (weight, mut sectors) = (self.clock.weight, distinct(addresses, lanes, bytes));
        let asked = weight * (sectors.len() as i64 * bytes) as f64;
        sectors.iter_mut().for_each(|it| *it = it.wrapping_mul(bytes).div_euclid(SECTOR));
        sectors.dedup();
        let lines =
            sectors.chunk_by(|a, b| a / (LINE / SECTOR) == b / (LINE / SECTOR)).count() as f64;
        let [mut moved, mut own, mut evicted] = [0.0; 3];
        for &sector in &sectors {
            match (self.block.cache.touch(parameter, sector, way == Way::Write), way) {
                (Found::Near, Way::Read) => continue,
                (Found::Own, Way::Read | Way::Copy) => own += SECTOR as f64,
                (Found::Evicted, Way::Read | Way::Copy) => evicted += SECTOR as f64,
                _ => {}
            }
            moved += SECTOR as f64;
        }
        let counts = &mut *self.counts;
        let (total, traffic) = match way {
            Way::Write => (&mut counts.written_bytes, &mut counts.writes[parameter]),
            Way::Read | Way::Copy => (&mut counts.read_bytes, &mut counts.reads[parameter]),
        };
        *total += asked;
        traffic.asked += asked;
        traffic.own += weight * own;
        traffic.moved += weight * moved;
        counts.evicted_bytes += weight * evicted;
        counts.sectors += weight * sectors.len() as f64;
        counts.passes += weight * lines;
        let cycles = lines.max(moved / PORT_BYTES);
        let latency = if moved > own {
            self.setting.latencies[parameter]
        } else if moved > 0.0 {
            CACHE_LATENCY
        } else {
            NEAR_LATENCY
        };
        self.clock.occupy(Unit::Memory, start, cycles) + cycles + latency
    }
}

/// The pieces of `unit` bytes that some lanes point into, in order.
fn distinct(addresses: &Lanes, lanes: u32, unit: i64) -> SmallVec<[i64; LANES]> {
    let mut pieces =
        SmallVec::from_iter(members(lanes).map(|lane| addresses.at(lane).div_euclid(unit)));
    pieces.sort_unstable();
    pieces.dedup();
    pieces
}
