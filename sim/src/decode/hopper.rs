//! What compute capability 9.0 adds: `wgmma`, `mbarrier` and the bulk copy engine.

use super::opcode::Opcode;
use super::{Decoded, Decoder, exactly};
use crate::kernel::hopper::{Bulk, GroupProduct, Left, Transaction, Warpgroup};
use crate::kernel::{Action, Address, Collective, Space};
use crate::numbers::{Format, Type};
use crate::ptx::{Operand, Statement, Storage};
use crate::registers::Mask;

const SHARED: [&str; 2] = ["shared", "shared::cta"];

/// Whether the tensor cores or the copy engine touch shared memory in `body`, and whether it declares some.
pub(super) fn survey(body: &[Statement]) -> [bool; 2] {
    body.iter().fold([false; 2], |[is_async, declares], statement| match statement {
        Statement::Instruction(it) => [
            is_async || ["wgmma", "cp.async.bulk"].iter().any(|name| it.opcode.starts_with(name)),
            declares,
        ],
        Statement::Variable(variable) => {
            [is_async, declares || variable.storage == Storage::Shared]
        }
        Statement::Scope(inner) => {
            let inner = survey(inner);
            [is_async || inner[0], declares || inner[1]]
        }
        Statement::Register { .. } | Statement::Label(_) => [is_async, declares],
    })
}

impl<'a> Decoder<'a> {
    fn require_hopper(&self) -> Decoded {
        (self.program.architecture >= 90).then_some(()).ok_or_else(|| "this needs sm_90".into())
    }

    fn bulk(&mut self, action: Bulk) -> Decoded {
        self.require_hopper()?;
        self.emit(Action::Bulk(Box::new(action)));
        Ok(())
    }

    pub(super) fn proxy_fence(&mut self, opcode: &mut Opcode) -> Decoded {
        opcode.require(&["async"])?;
        opcode.ignore(&SHARED);
        self.bulk(Bulk::Fence)
    }

    pub(super) fn elect(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        self.require_hopper()?;
        opcode.require(&["sync"])?;
        let [results, members] = exactly(operands)?;
        let ([leader, is_leader], members) =
            (self.destinations(results)?, self.source(members, Type::U32)?);
        self.together(members, Collective::Elect { leader, is_leader })
    }

    pub(super) fn memory_barrier(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        opcode.require(&SHARED)?;
        opcode.require(&["b64"])?;
        opcode.ignore(&["release", "acquire", "cta"]);
        let form = opcode.require(&["init", "inval", "arrive", "try_wait", "test_wait"])?;
        let (barrier, transaction) = match (form, operands) {
            ("init", [barrier, count]) => {
                (barrier, Transaction::Start { arrivals: self.source(count, Type::U32)? })
            }
            ("inval", [barrier]) => (barrier, Transaction::End),
            ("arrive", [Operand::Name("_"), barrier]) => {
                (barrier, Transaction::Arrive { bytes: self.literal(0) })
            }
            ("arrive", [Operand::Name("_"), barrier, bytes]) if opcode.take("expect_tx") => {
                (barrier, Transaction::Arrive { bytes: self.source(bytes, Type::U32)? })
            }
            ("try_wait" | "test_wait", [done, barrier, parity]) if opcode.take("parity") => {
                let (done, parity) = (self.destination(done)?, self.source(parity, Type::U32)?);
                (barrier, Transaction::Test { done, parity })
            }
            _ => return Err(opcode.unimplemented()),
        };
        let barrier = self.address(Space::Shared, barrier)?;
        self.bulk(Bulk::Barrier(barrier, transaction))
    }

    pub(super) fn bulk_copy(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        match (opcode.require(&["commit_group", "wait_group", "tensor"])?, operands) {
            ("commit_group", []) => return self.bulk(Bulk::Commit),
            ("wait_group", [Operand::Integer(left)]) => {
                opcode.ignore(&["read"]);
                return self.bulk(Bulk::Await { groups_left: *left as u32 });
            }
            ("tensor", _) => opcode.ignore(&["tile"]),
            _ => return Err(opcode.unimplemented()),
        }
        opcode.require(&["global"])?;
        opcode.require(&["shared::cta", "shared::cluster"])?;
        let (shared, map, corner, barrier) = match operands {
            [shared, Operand::Element(map, corner), barrier] => {
                opcode.require(&["mbarrier::complete_tx::bytes"])?;
                (shared, map, corner, Some(self.address(Space::Shared, barrier)?))
            }
            [Operand::Element(map, corner), shared] => {
                opcode.require(&["bulk_group"])?;
                (shared, map, corner, None)
            }
            _ => return Err(opcode.unimplemented()),
        };
        opcode.require(&[&format!("{}d", corner.len())])?;
        let map = Address { space: Space::Generic, base: self.source(map, Type::U64)?, offset: 0 };
        let (shared, corner) =
            (self.address(Space::Shared, shared)?, self.sources(corner, Type::U32)?);
        self.bulk(Bulk::Copy { shared, map, corner, barrier })
    }

    pub(super) fn warpgroup(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        if (self.program.architecture, self.program.is_specific) != (90, true) {
            return Err("`wgmma` needs sm_90a".into());
        }
        opcode.require(&["sync"])?;
        opcode.require(&["aligned"])?;
        let action = match (
            opcode.require(&["fence", "commit_group", "wait_group", "mma_async"])?,
            operands,
        ) {
            ("fence", []) => Warpgroup::Fence,
            ("commit_group", []) => Warpgroup::Commit,
            ("wait_group", [Operand::Integer(left)]) => {
                Warpgroup::Await { groups_left: *left as u32 }
            }
            ("mma_async", _) => Warpgroup::Multiply(self.group_product(opcode, operands)?),
            _ => return Err(opcode.unimplemented()),
        };
        let everyone = self.literal(Mask::MAX.into());
        self.together(everyone, Collective::Warpgroup(action))
    }

    fn group_product(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded<GroupProduct> {
        let shape = opcode.take_with(|it| it.strip_prefix("m64n")?.split_once('k'));
        let [sum, format, same] = [opcode.ty()?, opcode.ty()?, opcode.ty()?];
        let (
            Some((columns, depth)),
            Type::Float(format @ (Format::F16 | Format::Bf16 | Format::Tf32)),
            true,
        ) = (shape, format, sum == Type::Float(Format::F32) && format == same)
        else {
            return Err(opcode.unimplemented());
        };
        let [sums, left, right, adds, Operand::Integer(1), Operand::Integer(1), flags @ ..] =
            operands
        else {
            return Err(opcode.unimplemented());
        };
        let is_narrow = format != Format::Tf32;
        let (left, flags) = match (left, flags) {
            (Operand::List(registers), _) if registers.len() == 4 => {
                (Left::Registers(self.sources(registers, Type::U32)?), flags)
            }
            (_, [Operand::Integer(flag @ (0 | 1)), rest @ ..]) if is_narrow => {
                (Left::Shared(self.source(left, Type::U64)?, *flag == 1), rest)
            }
            (_, []) if !is_narrow => (Left::Shared(self.source(left, Type::U64)?, false), flags),
            _ => return Err(opcode.unimplemented()),
        };
        let is_transposed = match flags {
            [Operand::Integer(flag @ (0 | 1))] if is_narrow => *flag == 1,
            [] if !is_narrow => false,
            _ => return Err(opcode.unimplemented()),
        };
        let sums =
            sums.items().iter().map(|it| self.destination(it)).collect::<Decoded<Vec<_>>>()?;
        let fits =
            columns.parse() == Ok(2 * sums.len()) && sums.len() % 4 == 0 && sums.len() <= 128;
        if !fits || depth != if is_narrow { "16" } else { "8" } {
            return Err(format!("{} registers do not hold the sums of this shape", sums.len()));
        }
        self.rows_read.extend(sums.iter().map(|register| register.row));
        let (right, adds) = (self.source(right, Type::U64)?, self.source(adds, Type::Predicate)?);
        Ok(GroupProduct { format, sums, left, right: (right, is_transposed), adds })
    }
}
