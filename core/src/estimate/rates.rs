//! What a GPU can do. The numbers are from data sheets and published measurements; none was measured here.

use std::time::Duration;

use crate::ir::WARP_SIZE;

/// The seconds between two dependent kernels of a graph.
pub const LAUNCH: f64 = 1.5e-6;

/// Each issues one instruction of one of its warps in a cycle, and has a quarter of the multiprocessor's units.
pub const SCHEDULERS: f64 = 4.0;

/// The cycles until a load has its value, by where that was. Those beyond the multiprocessor are for a busy GPU.
pub const NEAR_LATENCY: f64 = 33.0;
pub const CACHE_LATENCY: f64 = 300.0;
pub const MEMORY_LATENCY: f64 = 800.0;

/// The bytes that pass between one multiprocessor and the second cache in a cycle.
pub const PORT_BYTES: f64 = 64.0;

#[derive(Clone, Copy, Debug)]
pub struct Rates {
    pub name: &'static str,
    pub multiprocessors: usize,
    /// What one multiprocessor holds.
    pub warps: usize,
    pub shared_bytes: usize,
    pub float_lanes: f64,
    pub double_lanes: f64,
    pub hertz: f64,
    /// The bytes that a copy reads and writes in a second.
    pub memory_bytes: f64,
    pub cache_capacity: f64,
    /// In a second, on the tensor cores in 16 bits, by the best instructions that there are.
    pub product_operations: f64,
    /// The share of those that `mma.sync` reaches.
    pub mma_share: f64,
}

impl Rates {
    pub const H100: Self = Self {
        name: "H100",
        multiprocessors: 132,
        warps: 64,
        shared_bytes: 228 << 10,
        float_lanes: 128.0,
        double_lanes: 64.0,
        hertz: 1.7e9,
        memory_bytes: 3.0e12,
        cache_capacity: 50e6,
        product_operations: 800e12,
        mma_share: 0.62,
    };

    pub const A100: Self = Self {
        name: "A100",
        multiprocessors: 108,
        shared_bytes: 164 << 10,
        float_lanes: 64.0,
        double_lanes: 32.0,
        hertz: 1.41e9,
        memory_bytes: 1.8e12,
        cache_capacity: 40e6,
        product_operations: 290e12,
        mma_share: 1.0,
        ..Self::H100
    };

    pub const A40: Self = Self {
        name: "A40",
        multiprocessors: 84,
        warps: 48,
        shared_bytes: 100 << 10,
        float_lanes: 128.0,
        double_lanes: 2.0,
        hertz: 1.7e9,
        memory_bytes: 0.63e12,
        cache_capacity: 6e6,
        product_operations: 135e12,
        mma_share: 1.0,
    };

    pub const L40S: Self = Self {
        name: "L40S",
        multiprocessors: 142,
        hertz: 2.4e9,
        memory_bytes: 0.78e12,
        cache_capacity: 96e6,
        product_operations: 300e12,
        ..Self::A40
    };

    pub const B200: Self = Self {
        name: "B200",
        multiprocessors: 148,
        hertz: 1.85e9,
        memory_bytes: 7.0e12,
        cache_capacity: 126e6,
        product_operations: 1800e12,
        mma_share: 0.33,
        ..Self::H100
    };

    pub const RTX_5090: Self = Self {
        name: "RTX 5090",
        multiprocessors: 170,
        memory_bytes: 1.6e12,
        product_operations: 210e12,
        ..Self::L40S
    };

    /// In a second. A multiplication with its addition counts as two.
    pub fn float_operations(&self) -> f64 {
        2.0 * self.float_lanes * self.multiprocessors as f64 * self.hertz
    }

    /// The least seconds for so many operations on the tensor cores, and beside them.
    pub fn computing(&self, products: f64, floats: f64) -> f64 {
        (products / self.product_operations).max(floats / self.float_operations())
    }

    /// The bytes that the second cache serves in a second: 7 TB on an H100.
    pub fn cache_bytes(&self) -> f64 {
        (31.0 * self.multiprocessors as f64 * self.hertz).max(1.5 * self.memory_bytes)
    }

    /// The cycles in which one scheduler's tensor core does so many operations at best.
    pub fn product_cycles(&self, operations: f64) -> f64 {
        operations / self.product_operations * self.hertz * SCHEDULERS * self.multiprocessors as f64
    }

    /// What is left for the first cache beside the shared memory of so many blocks.
    pub fn near_capacity(&self, blocks: usize, shared_bytes: usize) -> f64 {
        (self.shared_bytes.saturating_sub(blocks * shared_bytes) + (28 << 10)) as f64
    }

    /// How many blocks a multiprocessor has room for.
    pub fn resident_blocks(&self, threads: usize, registers: usize, shared_bytes: usize) -> usize {
        const REGISTERS_OF_A_LANE: usize = 512;
        const RESERVED_BYTES: usize = 1 << 10;
        let by_registers =
            SCHEDULERS as usize * (REGISTERS_OF_A_LANE / registers.max(1).next_multiple_of(8));
        let by_warps = self.warps.min(by_registers) / threads.div_ceil(WARP_SIZE as usize);
        let by_memory = self.shared_bytes / (shared_bytes + RESERVED_BYTES);
        by_warps.min(by_memory).clamp(1, self.warps / 2)
    }

    /// The least time of a launch that moves `bytes`, and computes for so many `seconds`.
    pub fn roofline(&self, bytes: f64, seconds: f64) -> Duration {
        Duration::from_secs_f64((bytes / self.memory_bytes).max(seconds).max(LAUNCH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_of_warps_registers_and_shared_memory_limits_the_blocks() {
        let resident = |threads, registers, kib: usize| {
            Rates::H100.resident_blocks(threads, registers, kib << 10)
        };
        assert_eq!([resident(256, 32, 0), resident(32, 16, 0)], [8, 32]);
        assert_eq!([resident(256, 33, 0), resident(256, 128, 0), resident(256, 129, 0)], [6, 2, 1]);
        assert_eq!([resident(128, 32, 113), resident(128, 32, 114)], [2, 1]);
    }
}
