//! One warp's state, and which of its diverged lanes go next.

use super::bulk::PendingStore;
use super::declare;
use super::warpgroup::Products;
use crate::kernel::{Kernel, Preset};
use crate::launch::{Launch, coordinates};
use crate::memory::{Memory, VARIABLE_SLOT_BITS};
use crate::registers::{Lanes, Mask, Register, Registers, WARP, lanes_in};

/// Lanes that are at the same step.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub step: usize,
    pub lanes: Mask,
}

/// A `cp.async` that has not been awaited.
pub(super) struct PendingCopy {
    pub lanes: Mask,
    pub addresses: Lanes<u64>,
    pub size: usize,
    /// How many groups each lane had committed before it.
    pub groups: Lanes<u32>,
}

pub(super) struct Warp {
    pub registers: Registers,
    pub local: Memory,
    pub first_thread: usize,
    pub alive: Mask,
    ready: Vec<Path>,
    /// Paths at a warp-wide instruction, each with the lanes that it still waits for.
    pub gathering: Vec<(Path, Mask)>,
    pub at_barrier: Vec<Path>,
    pub copies: Vec<PendingCopy>,
    pub committed_groups: Lanes<u32>,
    pub stores: Vec<PendingStore>,
    pub products: Products,
    /// Paths that have found the phase of an `mbarrier` unfinished, and go on after the other warps.
    pub polling: Vec<Path>,
}

impl Warp {
    /// Sets the registers that are the same throughout the launch.
    pub fn new(kernel: &Kernel, launch: &Launch) -> Self {
        let mut registers = Registers::new(kernel.rows);
        for &(register, preset) in &kernel.presets {
            let values = match preset {
                Preset::Literal(bits) => [bits; WARP],
                Preset::Parameter { index, offset, ty } => {
                    let mut bytes = [0; 8];
                    bytes[..ty.bytes()]
                        .copy_from_slice(&launch.arguments[index][offset..][..ty.bytes()]);
                    [ty.extend(u64::from_le_bytes(bytes)); WARP]
                }
                Preset::BlockExtent(axis) => [launch.block[axis].into(); WARP],
                Preset::GridExtent(axis) => [launch.grid[axis].into(); WARP],
                Preset::Lane => std::array::from_fn(|lane| lane as u64),
                Preset::DynamicSharedBytes => [launch.shared_bytes as u64; WARP],
                Preset::Thread(_) | Preset::Block(_) => continue,
            };
            registers.write(register, Mask::MAX, &values);
        }
        let mut local = Memory::new(VARIABLE_SLOT_BITS);
        for variable in &kernel.local {
            declare(&mut local, "local", variable, WARP);
        }
        Self {
            registers,
            local,
            first_thread: 0,
            alive: 0,
            ready: Vec::new(),
            gathering: Vec::new(),
            at_barrier: Vec::new(),
            copies: Vec::new(),
            committed_groups: [0; WARP],
            stores: Vec::new(),
            products: Products::default(),
            polling: Vec::new(),
        }
    }

    pub fn start(
        &mut self,
        kernel: &Kernel,
        launch: &Launch,
        block: [u32; 3],
        first_thread: usize,
    ) {
        let thread = |lane| coordinates((first_thread + lane) as u64, launch.block);
        for &(register, preset) in &kernel.presets {
            let values = match preset {
                Preset::Thread(axis) => std::array::from_fn(|lane| thread(lane)[axis]),
                Preset::Block(axis) => [block[axis]; WARP],
                _ => continue,
            };
            self.registers.write(register, Mask::MAX, &values);
        }
        self.first_thread = first_thread;
        self.alive = Mask::MAX >> (first_thread + WARP).saturating_sub(launch.threads() as usize);
        self.local.reset();
        self.copies.clear();
        self.products = Products::default();
        self.resume(Path { step: 0, lanes: self.alive });
    }

    /// Makes lanes runnable. They join any others that are at the same step.
    pub fn resume(&mut self, path: Path) {
        match self.ready.iter_mut().find(|other| other.step == path.step) {
            Some(other) => other.lanes |= path.lanes,
            None if path.lanes != 0 => self.ready.push(path),
            None => {}
        }
    }

    pub fn next_path(&mut self, turns: &[u32]) -> Option<Path> {
        let earliest = (0..self.ready.len()).min_by_key(|index| turns[self.ready[*index].step])?;
        Some(self.ready.swap_remove(earliest))
    }

    /// Joins `path` with the lanes that wait at its step. Returns whether every living member has
    /// arrived; if not, the path waits too.
    pub fn gather(&mut self, path: &mut Path, members: Register) -> bool {
        if let Some(index) = self.gathering.iter().position(|(other, _)| other.step == path.step) {
            path.lanes |= self.gathering.swap_remove(index).0.lanes;
        }
        if path.lanes == self.alive {
            return true;
        }
        let members = self.registers.read::<Mask>(members);
        let named = lanes_in(path.lanes).fold(0, |named, lane| named | members[lane]);
        let missing = named & self.alive & !path.lanes;
        if missing != 0 {
            self.gathering.push((*path, missing));
        }
        missing == 0
    }

    /// Nobody waits for a lane that has exited, so the gathering paths look again.
    pub fn exit(&mut self, lanes: Mask) {
        self.alive &= !lanes;
        while let Some((path, _)) = self.gathering.pop() {
            self.resume(path);
        }
    }
}
