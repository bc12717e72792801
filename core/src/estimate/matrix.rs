//! What the tensor cores and the bulk copy engine take.

use super::cache::SECTOR;
use super::clock::Unit;
use super::rates::PORT_BYTES;
use super::warp::Warp;
use crate::ir::{GROUP_ROWS, GROUP_WARPS, GroupProduct, Hopper, Var};

/// The side of the squares that a warp multiplies.
const SIDE: usize = GROUP_ROWS / GROUP_WARPS;

/// The cycles from a product's last step to its sums, for a warp and for a group.
const LATENCY: f64 = 24.0;
const GROUP_LATENCY: f64 = 70.0;

/// What the bulk copy engine adds to the latency of a load.
const ENGINE_LATENCY: f64 = 170.0;

/// The bytes that shared memory serves in a cycle.
const PASS: f64 = 128.0;

impl Warp<'_> {
    /// When the first `count` elements at a local `pointer` are ready.
    fn ready(&mut self, pointer: Var, count: usize) -> f64 {
        let address = self.values[pointer].clone();
        self.registers(&address).iter().take(count).fold(0.0, |ready, it| it.ready.max(ready))
    }

    fn set_ready(&mut self, pointer: Var, count: usize, ready: f64) {
        let address = self.values[pointer].clone();
        self.registers(&address).iter_mut().take(count).for_each(|it| it.ready = ready);
    }

    pub fn load_matrix(&mut self, fragment: Var, line: Var) {
        let line = self.values[line].clone();
        let start = self.issue(line.ready, 1.0);
        let ready = self.shared(&line.lanes, (self.active, 16), start);
        self.set_ready(fragment, 4, ready);
    }

    /// Has the tensor core do so many operations at a `share` of its best rate, and says when it begins and ends.
    fn occupy_core(&mut self, ready: f64, operations: usize, share: f64) -> [f64; 2] {
        let cycles = self.setting.rates.product_cycles(operations as f64) / share;
        self.counts.product_operations += self.clock.weight * operations as f64;
        self.counts.product_cycles += self.clock.weight * cycles;
        let begin = self.clock.occupy(Unit::Products, ready, cycles);
        [begin, begin + cycles]
    }

    pub fn multiply(&mut self, sums: Var, [left, right]: [Var; 2]) {
        let ready = self.ready(sums, 8).max(self.ready(left, 4)).max(self.ready(right, 4));
        let [begin, end] = self.occupy_core(ready, 2 * SIDE.pow(3), self.setting.rates.mma_share);
        self.issue(begin, 2.0);
        self.set_ready(sums, 8, end + LATENCY);
    }

    pub fn hopper(&mut self, op: Hopper, args: &[Var]) {
        let weight = self.clock.weight;
        self.issue(0.0, 2.0);
        match op {
            Hopper::StartProduct(GroupProduct { columns, depth, left, .. }) => {
                // The warps of a group share the right operand's way from shared memory.
                let lines = columns / GROUP_WARPS + left.map_or(0, |_| SIDE);
                self.counts.passes += weight * (2 * lines * depth) as f64 / PASS;
                self.issue(0.0, 3.0 * (depth / SIDE) as f64);
                let start = self.clock.wait(0.0, 0.0);
                let [_, end] = self.occupy_core(start, 2 * SIDE * columns * depth, 1.0);
                self.products.push(end + GROUP_LATENCY);
            }
            Hopper::AwaitProducts { pending, .. } => {
                let done = self.products.len().saturating_sub(pending);
                self.clock.wait(self.products.drain(..done).fold(0.0, f64::max), 0.0);
            }
            Hopper::StartBulkCopy => {
                let Some(parameter) = self.parameter(self.values[args[1]].buffer) else { return };
                let bytes = self.setting.operands.parameters[parameter].box_bytes;
                let (counts, all) = (&mut *self.counts, weight * bytes);
                counts.read_bytes += all;
                counts.sectors += all / SECTOR as f64;
                counts.passes += all / PASS;
                counts.reads[parameter].asked += all;
                counts.reads[parameter].moved += all;
                let start = self.clock.wait(0.0, 0.0);
                let sent =
                    self.clock.occupy(Unit::Memory, start, bytes / PORT_BYTES) + bytes / PORT_BYTES;
                let end = self.signals.entry(self.values[args[2]].lanes.at(0)).or_default();
                *end = end.max(sent + self.setting.latencies[parameter] + ENGINE_LATENCY);
            }
            Hopper::AwaitSignal => {
                let end = self.signals.get(&self.values[args[0]].lanes.at(0));
                self.clock.wait(end.copied().unwrap_or(0.0), LATENCY);
            }
            Hopper::Publish | Hopper::OpenSignal | Hopper::Expect { .. } => {}
        }
    }
}
