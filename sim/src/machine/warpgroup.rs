//! `wgmma`. Each of four warps computes 16 of the 64 rows, and needs nothing of the others.
//!
//! The sums are there at once, but count as missing until they are awaited.

use super::proxy::{CHUNK, Held};
use super::warp::Warp;
use super::{Machine, Stepped, fault};
use crate::fault::FaultKind;
use crate::kernel::hopper::{GroupProduct, Left, Warpgroup};
use crate::memory::{VARIABLE_SLOT_BITS, region_address};
use crate::numbers::Format;
use crate::registers::{Lanes, Mask, Register, Registers, WARP};
use crate::tensor_map::swizzled;

const ROWS: usize = 16;

/// The bytes of a row of either operand.
const DEPTH_BYTES: usize = 32;

/// One warp's products that have not been awaited.
#[derive(Default)]
pub(super) struct Products {
    pending: Vec<PendingProduct>,
    /// The registers as the tensor cores see them: as at the last `wgmma.fence`, but for their own sums.
    fenced: Option<Registers>,
}

struct PendingProduct {
    /// How many groups have been committed since.
    age: u32,
    sums: Vec<Register>,
    /// Its sums, and a left operand.
    registers: Vec<Register>,
    operands: Vec<Held>,
}

impl Products {
    pub fn any_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Refuses an instruction that `reads` a sum too early.
    pub fn check_reads(&self, reads: &[u32]) -> Stepped {
        match self.pending.iter().flat_map(|it| &it.sums).any(|sum| reads.contains(&sum.row)) {
            true => fault(
                0,
                FaultKind::Unawaited,
                "this reads a sum of a `wgmma` that has not been awaited".into(),
            ),
            false => Ok(()),
        }
    }

    fn have_changed(&self, now: &Registers, registers: &[Register]) -> bool {
        let differs = |then: &Registers| {
            registers.iter().any(|&it| then.read::<u32>(it) != now.read::<u32>(it))
        };
        self.fenced.as_ref().is_none_or(differs)
    }

    fn check_untouched(&self, now: &Registers) -> Stepped {
        match self.pending.iter().any(|it| self.have_changed(now, &it.registers)) {
            true => fault(
                0,
                FaultKind::Unawaited,
                "a register of a `wgmma` was written before that was awaited".into(),
            ),
            false => Ok(()),
        }
    }
}

/// Rows along the depth.
type Operand = Vec<Vec<f64>>;

fn element(format: Format, bytes: &[u8]) -> f64 {
    format.decode(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

/// Registers go down by eight rows, and then across by half of the depth.
fn in_registers(registers: &Registers, operand: &[Register], format: Format) -> Operand {
    let values = Vec::from_iter(operand.iter().map(|&it| registers.read::<u32>(it)));
    let row = |row: usize| {
        let words =
            (0..DEPTH_BYTES / 4).map(|word| values[word / 4 * 2 + row / 8][row % 8 * 4 + word % 4]);
        let bytes = Vec::from_iter(words.flat_map(u32::to_le_bytes));
        bytes.chunks(format.bits() as usize / 8).map(|it| element(format, it)).collect()
    };
    (0..ROWS).map(row).collect()
}

impl Machine<'_> {
    pub(super) fn warpgroup(&mut self, warp: &mut Warp, action: &Warpgroup) -> Stepped {
        if (warp.first_thread + 1).next_multiple_of(4 * WARP) > self.launch.threads() as usize {
            return fault(
                0,
                FaultKind::WrongMask,
                "`wgmma` needs a whole group of four warps".into(),
            );
        }
        warp.products.check_untouched(&warp.registers)?;
        match *action {
            Warpgroup::Fence => warp.products.fenced = Some(warp.registers.clone()),
            Warpgroup::Multiply(ref product) => self.multiply(warp, product)?,
            Warpgroup::Commit => warp.products.pending.iter_mut().for_each(|it| it.age += 1),
            Warpgroup::Await { groups_left } => {
                let due =
                    Vec::from_iter(warp.products.pending.extract_if(.., |it| it.age > groups_left));
                due.iter()
                    .flat_map(|it| &it.operands)
                    .try_for_each(|held| self.release(warp, held))?;
            }
        }
        Ok(())
    }

    fn multiply(&mut self, warp: &mut Warp, product: &GroupProduct) -> Stepped {
        let GroupProduct { format, ref sums, adds, .. } = *product;
        let (right, held) =
            self.in_shared_memory(warp, product.right, format, 0..2 * sums.len())?;
        let (mut registers, mut operands) = (sums.clone(), vec![held]);
        let left = match product.left {
            Left::Registers(ref own) => {
                registers.extend(own);
                in_registers(&warp.registers, own, format)
            }
            Left::Shared(descriptor, is_transposed) => {
                let first = warp.first_thread / WARP % 4 * ROWS;
                let (left, held) = self.in_shared_memory(
                    warp,
                    (descriptor, is_transposed),
                    format,
                    first..first + ROWS,
                )?;
                operands.push(held);
                left
            }
        };
        if warp.products.have_changed(&warp.registers, &registers) {
            return fault(
                0,
                FaultKind::Unfenced,
                "no `wgmma.fence` follows the last write of its registers".into(),
            );
        }

        let adds = warp.registers.holds(adds) != 0;
        for (position, &register) in sums.iter().enumerate() {
            let before = warp.registers.read::<f32>(register);
            let after: Lanes<f32> = std::array::from_fn(|lane| {
                let (row, column) = (
                    position / 2 % 2 * 8 + lane / 4,
                    position / 4 * 8 + lane % 4 * 2 + position % 2,
                );
                let terms = left[row].iter().zip(&right[column]).map(|(a, b)| a * b);
                terms
                    .fold(if adds { before[lane].into() } else { 0.0 }, |sum: f64, term| sum + term)
                    as f32
            });
            for registers in warp.products.fenced.iter_mut().chain([&mut warp.registers]) {
                registers.write(register, Mask::MAX, &after);
            }
        }
        warp.products.pending.push(PendingProduct {
            age: 0,
            sums: sums.clone(),
            registers,
            operands,
        });
        self.counters.mma += sums.len() as u64 / 4;
        Ok(())
    }

    /// Some `rows` of the matrix that a descriptor names. In memory, eight runs of one swizzle's span lie together.
    fn in_shared_memory(
        &mut self,
        warp: &mut Warp,
        (descriptor, is_transposed): (Register, bool),
        format: Format,
        rows: std::ops::Range<usize>,
    ) -> Stepped<(Operand, Held)> {
        let descriptors = warp.registers.read::<u64>(descriptor);
        let (descriptor, size) = (descriptors[0], format.bits() as u64 / 8);
        let variable = self.kernel.shared.iter().position(|it| it.bytes == 0);
        let is_plain =
            descriptors == [descriptor; WARP] && descriptor >> 49 & 7 == 0 && descriptor >> 62 != 0;
        let Some(variable) = variable.filter(|_| is_plain) else {
            let detail = format!(
                "the descriptor {descriptor:#x} must be the same in all lanes, and is implemented only for swizzled \
                 dynamic shared memory with a base offset of 0"
            );
            return fault(0, FaultKind::UnsupportedPtx, detail);
        };
        let [start, leading, stride] =
            [0, 16, 32].map(|shift| (descriptor >> shift & 0x3fff) * CHUNK);
        let (base, span) =
            (region_address(VARIABLE_SLOT_BITS, variable, 0), 256 >> (descriptor >> 62));
        let address = |row: u64, step: u64| {
            let (run, byte) = if is_transposed { (step, row * size) } else { (row, step * size) };
            base + swizzled(
                start + run / 8 * stride + run % 8 * span + byte / span * leading + byte % span,
                span,
            )
        };
        let steps = 0..DEPTH_BYTES as u64 / size;
        let places = Vec::from_iter(
            rows.map(|row| Vec::from_iter(steps.clone().map(|step| address(row as u64, step)))),
        );
        let mut chunks =
            Vec::from_iter(places.iter().flatten().copied().filter(|it| it % CHUNK == 0));
        chunks.sort_unstable();
        let held = self.hold(warp, chunks.clone())?;
        let read = |&place: &u64| {
            let chunk = &held.chunks[chunks.partition_point(|&it| it <= place) - 1];
            element(format, &chunk[(place % CHUNK) as usize..][..size as usize])
        };
        Ok((places.iter().map(|row| row.iter().map(read).collect()).collect(), held))
    }
}
