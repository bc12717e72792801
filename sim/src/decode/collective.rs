//! Barriers, shuffles and votes.

use super::opcode::Opcode;
use super::{Decoded, Decoder, exactly};
use crate::kernel::{Action, BarrierReduction, Collective, Preset, Shuffle, ShuffleMode};
use crate::numbers::Type;
use crate::ptx::Operand;
use crate::registers::{Register, WARP, binary, unary};

/// Whether lanes may have to wait for others at this instruction.
pub(super) fn waits(name: &str) -> bool {
    matches!(
        name,
        "bar"
            | "barrier"
            | "shfl"
            | "vote"
            | "redux"
            | "mma"
            | "ldmatrix"
            | "stmatrix"
            | "wgmma"
            | "elect"
    )
}

impl<'a> Decoder<'a> {
    pub(super) fn collective(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        if opcode.name.starts_with("bar") && !opcode.take("warp") {
            return self.barrier(opcode, operands);
        }
        opcode.require(&["sync"])?;
        let (members, operands) = operands.split_last().ok_or("the member mask is missing")?;
        let members = self.source(members, Type::U32)?;
        let action = match opcode.name {
            "shfl" => Collective::Shuffle(self.shuffle(opcode, operands)?),
            "vote" => self.vote(opcode, operands)?,
            "redux" => self.reduce(opcode, operands)?,
            _ => Collective::Synchronise,
        };
        self.together(members, action)
    }

    pub(super) fn together(&mut self, members: Register, action: Collective) -> Decoded {
        self.emit(Action::Collective { members, action: Box::new(action) });
        Ok(())
    }

    pub(super) fn active_mask(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        let [result] = self.registers(operands, opcode.ty()?)?;
        self.compute(Box::new(move |registers, mask| registers.write(result, mask, &[mask; WARP])))
    }

    fn barrier(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        opcode.ignore(&["cta", "aligned"]);
        let reduction = match (opcode.require(&["sync", "red"])?, operands) {
            ("sync", [Operand::Integer(_)]) => None,
            ("red", [result, Operand::Integer(_), predicate]) => {
                opcode.ty()?;
                Some(BarrierReduction {
                    result: self.destination(result)?,
                    predicate: self.source(predicate, Type::Predicate)?,
                    finish: match opcode.require(&["popc", "and", "or"])? {
                        "popc" => |votes, _| votes,
                        "and" => |votes, threads| (votes == threads).into(),
                        _ => |votes, _| (votes > 0).into(),
                    },
                })
            }
            _ => return Err("a barrier for part of a block is not implemented".into()),
        };
        self.emit(Action::Barrier(reduction));
        Ok(())
    }

    fn shuffle(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded<Shuffle> {
        opcode.require(&["b32"])?;
        let [to, value, selector, bounds] = exactly(operands)?;
        let [result, in_range] = self.destinations(to)?;
        Ok(Shuffle {
            mode: match opcode.require(&["up", "down", "bfly", "idx"])? {
                "up" => ShuffleMode::Up,
                "down" => ShuffleMode::Down,
                "bfly" => ShuffleMode::Butterfly,
                _ => ShuffleMode::Index,
            },
            result,
            in_range,
            value: self.source(value, Type::U32)?,
            selector: self.source(selector, Type::U32)?,
            bounds: self.source(bounds, Type::U32)?,
        })
    }

    fn vote(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded<Collective> {
        opcode.ty()?;
        let [result, predicate] = self.registers(operands, Type::Predicate)?;
        let (value, lane) = (self.temporary(Type::U32), self.preset(Preset::Lane));
        let mode = opcode.require(&["all", "any", "ballot"])?;
        self.compute(match mode {
            "ballot" => binary([value, predicate, lane], u32::wrapping_shl),
            _ => unary([value, predicate], |holds: bool| holds),
        })?;
        Ok(Collective::Reduce {
            result,
            value,
            fold: if mode == "all" { |a, b| a & b } else { |a, b| a | b },
        })
    }

    fn reduce(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded<Collective> {
        let signed = opcode.require(&["s32", "u32", "b32"])? == "s32";
        let [result, value] = self.registers(operands, Type::U32)?;
        let fold: fn(u32, u32) -> u32 =
            match opcode.require(&["add", "min", "max", "and", "or", "xor"])? {
                "add" => u32::wrapping_add,
                "min" if signed => |a, b| (a as i32).min(b as i32) as u32,
                "max" if signed => |a, b| (a as i32).max(b as i32) as u32,
                "min" => u32::min,
                "max" => u32::max,
                "and" => |a, b| a & b,
                "or" => |a, b| a | b,
                _ => |a, b| a ^ b,
            };
        Ok(Collective::Reduce { result, value, fold })
    }
}
