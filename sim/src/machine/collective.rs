//! Instructions that the lanes of a warp execute together.

use super::access::Request;
use super::warp::Warp;
use super::{Machine, Stepped, fault};
use crate::fault::FaultKind;
use crate::kernel::{Address, Collective, Shuffle, ShuffleMode};
use crate::memory::{Intent, Payload};
use crate::registers::{Lanes, Mask, Register, Registers, WARP, first_lane, lanes_in};

impl Machine<'_> {
    pub(super) fn collective(
        &mut self,
        warp: &mut Warp,
        action: &Collective,
        members: Register,
        lanes: Mask,
    ) -> Stepped {
        let members = warp.registers.read::<Mask>(members);
        check_masks(&members, lanes)?;
        match action {
            Collective::Synchronise => self.clock.synchronise_warp(),
            Collective::Shuffle(operands) => {
                shuffle(&mut warp.registers, operands, &members, lanes)?
            }
            Collective::Reduce { result, value, fold } => {
                let values = warp.registers.read::<u32>(*value);
                let folded =
                    |group: Mask| lanes_in(group & lanes).map(|lane| values[lane]).reduce(fold);
                warp.registers.write(
                    *result,
                    lanes,
                    &members.map(|group| folded(group).unwrap_or(0)),
                );
            }
            Collective::MoveMatrices { .. }
            | Collective::Multiply(_)
            | Collective::Warpgroup(_)
                if lanes != Mask::MAX =>
            {
                let detail =
                    format!("a matrix instruction needs all 32 lanes, and has {lanes:#010x}");
                return fault(first_lane(lanes), FaultKind::WrongMask, detail);
            }
            Collective::MoveMatrices { address, registers, transposed, store } => {
                self.move_matrices(warp, *address, registers, *transposed, *store)?;
            }
            Collective::Warpgroup(action) => self.warpgroup(warp, action)?,
            Collective::Elect { leader, is_leader } => {
                let leaders = members.map(|group| first_lane(group & lanes) as u32);
                warp.registers.write(*leader, lanes, &leaders);
                let elected: Lanes<bool> =
                    std::array::from_fn(|lane| leaders[lane] as usize == lane);
                warp.registers.write(*is_leader, lanes, &elected);
            }
            Collective::Multiply(multiply) => {
                self.counters.mma += 1;
                multiply(&mut warp.registers, lanes);
            }
        }
        Ok(())
    }

    /// Lane `8m + r` gives the address of row `r` of matrix `m`. In register `m`, lane `l` holds
    /// elements `2l` and `2l + 1` of that matrix, counted along rows, or columns if transposed.
    fn move_matrices(
        &mut self,
        warp: &mut Warp,
        address: Address,
        registers: &[Register],
        transposed: bool,
        store: bool,
    ) -> Stepped {
        let place = |matrix: usize, element: usize| {
            let (major, minor) = (element / 8, element % 8);
            let (row, column) = if transposed { (minor, major) } else { (major, minor) };
            (8 * matrix + row, column)
        };
        let addressing = Mask::MAX >> (WARP - 8 * registers.len());
        let intent = if store { Intent::Write } else { Intent::Read };
        let request = Request::new(warp, address, addressing, size_of::<Payload>(), intent);
        let mut rows = [Payload::default(); WARP];
        if store {
            for (matrix, register) in registers.iter().enumerate() {
                let pairs = warp.registers.read::<u32>(*register);
                for element in 0..2 * WARP {
                    let (row, column) = place(matrix, element);
                    let value = (pairs[element / 2] >> (element % 2 * 16)) as u16;
                    rows[row].as_chunks_mut().0[column] = value.to_le_bytes();
                }
            }
            return self.transfer(warp, &request, &mut rows);
        }
        self.transfer(warp, &request, &mut rows)?;
        for (matrix, register) in registers.iter().enumerate() {
            let value = |element| {
                let (row, column) = place(matrix, element);
                u32::from(u16::from_le_bytes(rows[row].as_chunks().0[column]))
            };
            let pairs = std::array::from_fn(|lane| value(2 * lane) | value(2 * lane + 1) << 16);
            warp.registers.write(*register, Mask::MAX, &pairs);
        }
        Ok(())
    }
}

/// Each lane must be in its own mask, and the lanes in one mask must all give that mask.
fn check_masks(members: &Lanes<Mask>, lanes: Mask) -> Stepped {
    let mut unchecked = lanes;
    while unchecked != 0 {
        let lane = first_lane(unchecked);
        let mask = members[lane];
        if mask & 1 << lane == 0 {
            let detail = format!("lane {lane} executes this, but is not in its mask {mask:#010x}");
            return fault(lane, FaultKind::WrongMask, detail);
        }
        if let Some(other) = lanes_in(mask & lanes).find(|other| members[*other] != mask) {
            let detail = format!(
                "the mask {mask:#010x} names lane {other}, whose mask is {:#010x}",
                members[other]
            );
            return fault(lane, FaultKind::WrongMask, detail);
        }
        unchecked &= !mask;
    }
    Ok(())
}

fn shuffle(
    registers: &mut Registers,
    shuffle: &Shuffle,
    members: &Lanes<Mask>,
    lanes: Mask,
) -> Stepped {
    let values = registers.read::<u32>(shuffle.value);
    let selectors = registers.read::<i32>(shuffle.selector);
    let bounds = registers.read::<i32>(shuffle.bounds);
    let (mut results, mut in_range) = (values, [false; WARP]);
    for lane in lanes_in(lanes) {
        let (own, selector) = (lane as i32, selectors[lane] & 31);
        let (segment, clamp) = (bounds[lane] >> 8 & 31, bounds[lane] & 31);
        let limit = own & segment | clamp & !segment;
        let source = match shuffle.mode {
            ShuffleMode::Up => own - selector,
            ShuffleMode::Down => own + selector,
            ShuffleMode::Butterfly => own ^ selector,
            ShuffleMode::Index => own & segment | selector & !segment,
        };
        in_range[lane] =
            if matches!(shuffle.mode, ShuffleMode::Up) { source >= limit } else { source <= limit };
        if in_range[lane] {
            if members[lane] & lanes & 1 << source == 0 {
                let detail = format!(
                    "lane {lane} reads lane {source}, which takes no part: \
                     the mask is {:#010x}, and lanes {lanes:#010x} execute this",
                    members[lane]
                );
                return fault(lane, FaultKind::WrongMask, detail);
            }
            results[lane] = values[source as usize];
        }
    }
    registers.write(shuffle.result, lanes, &results);
    registers.write(shuffle.in_range, lanes, &in_range);
    Ok(())
}
