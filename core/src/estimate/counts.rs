//! What the warps of a launch do, added up.

use super::costs::Cost;

/// Instructions are those of a warp.
#[derive(Clone, Default)]
pub struct Counts {
    pub instructions: f64,
    pub logic: f64,
    pub special: f64,
    pub floats: f64,
    pub doubles: f64,
    pub barriers: f64,
    pub float_operations: f64,
    pub product_operations: f64,
    /// Of one scheduler's tensor core.
    pub product_cycles: f64,
    /// Cycles of shared memory and the first cache, which serve 128 bytes in each.
    pub passes: f64,
    /// What instructions ask of global memory, and the 32-byte sectors that they touch.
    pub read_bytes: f64,
    pub written_bytes: f64,
    pub sectors: f64,
    /// For each parameter.
    pub reads: Vec<Traffic>,
    pub writes: Vec<Traffic>,
    /// What a block reads again after the second cache has lost it.
    pub evicted_bytes: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub asked: f64,
    /// The bytes that pass the first cache, in whole sectors.
    pub moved: f64,
    /// Of those, the ones that the block itself has written lately.
    pub own: f64,
}

impl Counts {
    pub fn new(parameters: usize) -> Self {
        let none = vec![Traffic::default(); parameters];
        Self { reads: none.clone(), writes: none, ..Self::default() }
    }

    pub fn add(&mut self, cost: &Cost, times: f64, lanes: u32) {
        self.instructions += times * cost.instructions;
        self.logic += times * cost.logic;
        self.special += times * cost.special;
        self.floats += times * cost.floats;
        self.doubles += times * cost.doubles;
        self.float_operations += times * cost.operations * f64::from(lanes);
    }

    /// Where spills lie is not known, so they are taken to be this `share` of all instructions.
    pub fn add_spills(&mut self, share: f64) {
        self.passes += share * self.instructions;
        self.instructions += share * self.instructions;
    }

    /// The bytes that the second cache serves or takes.
    pub fn moved_bytes(&self) -> f64 {
        self.reads.iter().chain(&self.writes).map(|it| it.moved).sum()
    }

    pub fn scale(&mut self, factor: f64) {
        let Self {
            instructions,
            logic,
            special,
            floats,
            doubles,
            barriers,
            float_operations,
            product_operations,
            product_cycles,
            passes,
            read_bytes,
            written_bytes,
            sectors,
            reads,
            writes,
            evicted_bytes,
        } = self;
        let traffic = reads
            .iter_mut()
            .chain(writes)
            .flat_map(|it| [&mut it.asked, &mut it.moved, &mut it.own]);
        let work = [instructions, logic, special, floats, doubles, barriers, float_operations];
        let rest = [
            product_operations,
            product_cycles,
            passes,
            read_bytes,
            written_bytes,
            sectors,
            evicted_bytes,
        ];
        traffic.chain(work).chain(rest).for_each(|count| *count *= factor);
    }
}
