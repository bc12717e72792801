//! Instructions that name memory.

use super::convert::copy;
use super::names::Symbol;
use super::opcode::Opcode;
use super::{Decoded, Decoder, exactly};
use crate::kernel::{Action, Address, MemoryAction, Preset, Space, Transfer, Update};
use crate::memory::{Intent, LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW};
use crate::numbers::{Format, Real, Rounding, Type};
use crate::ptx::Operand;
use crate::registers::{Register, binary};

const WIDEST_ACCESS: usize = 16;

impl<'a> Decoder<'a> {
    pub(super) fn load(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let [values, address] = exactly(without_cache_policy(opcode, operands))?;
        let intent = match opcode.take_any(&["nc", "volatile", "relaxed", "acquire"]) {
            Some("nc") => Intent::CachedRead,
            Some(_) => Intent::VolatileRead,
            None => Intent::Read,
        };
        let element = opcode.ty()?;
        let registers =
            values.items().iter().map(|value| self.destination(value)).collect::<Decoded<_>>()?;
        let transfer = self.transfer(opcode, address, element, registers)?;
        match self.known_parameter(address, &transfer) {
            Some((index, offset)) => {
                for (position, register) in transfer.registers.into_iter().enumerate() {
                    let offset = offset + position * element.bytes();
                    let value = self.preset(Preset::Parameter { index, offset, ty: element });
                    self.compute(copy(Type::U64, [register, value]))?;
                }
                Ok(())
            }
            None => self.memory(MemoryAction::Load(transfer, intent)),
        }
    }

    /// The index and offset of a load that can be done once for the whole launch.
    fn known_parameter(
        &mut self,
        address: &Operand<'a>,
        transfer: &Transfer,
    ) -> Option<(usize, usize)> {
        let Operand::Address(base, offset) = address else { return None };
        let Operand::Name(name) = **base else { return None };
        let Ok(Symbol::Parameter(index, _)) = self.lookup(name) else { return None };
        let end =
            (*offset as usize).checked_add(transfer.registers.len() * transfer.element.bytes())?;
        (end <= self.kernel.parameters[index].bytes).then_some((index, *offset as usize))
    }

    pub(super) fn store(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let [address, values] = exactly(without_cache_policy(opcode, operands))?;
        opcode.ignore(&["volatile", "relaxed", "release"]);
        let element = opcode.ty()?;
        let registers = self.sources(values.items(), element)?;
        let transfer = self.transfer(opcode, address, element, registers)?;
        self.memory(MemoryAction::Store(transfer))
    }

    fn transfer(
        &mut self,
        opcode: &mut Opcode,
        address: &Operand<'a>,
        element: Type,
        registers: Vec<Register>,
    ) -> Decoded<Transfer> {
        let count = match opcode.take_any(&["v2", "v4"]) {
            Some("v2") => 2,
            Some(_) => 4,
            None => 1,
        };
        if registers.len() != count || count * element.bytes() > WIDEST_ACCESS {
            return Err(opcode.unimplemented());
        }
        Ok(Transfer {
            address: self.address(space(opcode), address)?,
            element,
            registers,
            padding: 0,
        })
    }

    pub(super) fn atomic(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        opcode.ignore(&["relaxed", "acquire", "release", "acq_rel", "noftz"]);
        let ty = opcode.ty()?;
        let (old, rest) = match (opcode.name, without_cache_policy(opcode, operands)) {
            ("atom", [old, rest @ ..]) => (self.destination(old)?, rest),
            (_, all) => (self.temporary(ty), all),
        };
        let ([address, first @ second] | [address, first, second]) = rest else {
            return Err(opcode.unimplemented());
        };
        let update = update(opcode, ty)?;
        let address = self.address(space(opcode), address)?;
        let operands = [self.source(first, ty)?, self.source(second, ty)?];
        self.memory(MemoryAction::Atomic { address, ty, old, operands, update })
    }

    pub(super) fn copy(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        opcode.require(&["async"])?;
        if opcode.take("bulk") {
            let operands = without_cache_policy(opcode, operands);
            return self.bulk_copy(opcode, operands);
        }
        let form = opcode.take_any(&["commit_group", "wait_group", "wait_all"]);
        match (form, without_cache_policy(opcode, operands)) {
            (Some("commit_group"), []) => self.memory(MemoryAction::CommitCopies),
            (Some("wait_group"), [Operand::Integer(left)]) => {
                self.memory(MemoryAction::AwaitCopies { groups_left: *left as u32 })
            }
            (Some("wait_all"), []) => {
                self.memory(MemoryAction::CommitCopies)?;
                self.memory(MemoryAction::AwaitCopies { groups_left: 0 })
            }
            (
                None,
                [to, from, valid @ Operand::Integer(size @ (4 | 8 | 16))]
                | [to, from, Operand::Integer(size @ (4 | 8 | 16)), valid],
            ) => {
                opcode.require(&["shared", "shared::cta"])?;
                opcode.require(&["global"])?;
                let (to, from) =
                    (self.address(Space::Shared, to)?, self.address(Space::Global, from)?);
                let valid = self.source(valid, Type::U32)?;
                if valid.predicate {
                    return Err(opcode.unimplemented());
                }
                self.memory(MemoryAction::StartCopy { to, from, size: *size as usize, valid })
            }
            _ => Err(opcode.unimplemented()),
        }
    }

    pub(super) fn convert_address(
        &mut self,
        opcode: &mut Opcode,
        operands: &'a [Operand<'a>],
    ) -> Decoded {
        opcode.require(&["u64"])?;
        let window = window(space(opcode));
        let window = self.literal(if opcode.take("to") { window.wrapping_neg() } else { window });
        let [result, address] = self.registers(operands, Type::U64)?;
        self.compute(binary([result, address, window], u64::wrapping_add))
    }

    pub(super) fn address(&mut self, mut space: Space, operand: &Operand<'a>) -> Decoded<Address> {
        let Operand::Address(base, offset) = operand else {
            return Err("expected an address in brackets".into());
        };
        if let Operand::Name(name) = **base {
            match (self.lookup(name)?, space) {
                (Symbol::Variable(home, _), Space::Generic | Space::Parameter) => space = home,
                (Symbol::Parameter(..), Space::Generic) => space = Space::Parameter,
                _ => {}
            }
        }
        Ok(Address { space, base: self.source(base, Type::U64)?, offset: *offset })
    }

    /// Runs when every read is known.
    pub(super) fn mark_padding(&mut self) {
        for step in &mut self.kernel.steps {
            if let Action::Memory(action) = &mut step.action
                && let MemoryAction::Load(transfer, _) = &mut **action
                && transfer.registers.iter().any(|register| self.rows_read.contains(&register.row))
            {
                for (index, register) in transfer.registers.iter().enumerate() {
                    transfer.padding |= u8::from(!self.rows_read.contains(&register.row)) << index;
                }
            }
        }
    }

    fn memory(&mut self, action: MemoryAction) -> Decoded {
        self.emit(Action::Memory(Box::new(action)));
        Ok(())
    }
}

pub(super) fn space(opcode: &mut Opcode) -> Space {
    let named = opcode.take_with(|modifier| match modifier {
        "global" | "const" => Some(Space::Global),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" | "param::entry" | "param::func" => Some(Space::Parameter),
        _ => None,
    });
    named.unwrap_or(Space::Generic)
}

fn window(space: Space) -> u64 {
    match space {
        Space::Generic | Space::Global => 0,
        Space::Shared => SHARED_WINDOW,
        Space::Local | Space::Argument => LOCAL_WINDOW,
        Space::Parameter => PARAMETER_WINDOW,
    }
}

/// Drops the modifiers that only advise caches or name a scope, and a cache policy's operand.
fn without_cache_policy<'a>(opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> &'a [Operand<'a>] {
    let has_policy = opcode.take("L2::cache_hint");
    opcode.ignore(&["ca", "cg", "cs", "lu", "cv", "wb", "wt", "weak", "cta", "gpu", "sys"]);
    while opcode.take_with(|hint| hint.strip_prefix("L1::").or(hint.strip_prefix("L2::"))).is_some()
    {
    }
    &operands[..operands.len().saturating_sub(has_policy.into())]
}

fn update(opcode: &mut Opcode, ty: Type) -> Decoded<Update> {
    let name =
        opcode.require(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"])?;
    Ok(match (name, ty) {
        ("add", Type::Float(format)) => Box::new(move |old, value, _| {
            let flush = |value| if format == Format::F32 { format.flush(value) } else { value };
            let [old, value] = [old, value].map(|bits| flush(format.decode(bits)));
            let sum = Real::sum(old, value, Rounding::NearestEven);
            format.encode(Real { nearest: flush(sum.nearest), ..sum }, Rounding::NearestEven)
        }),
        (_, Type::Predicate | Type::Float(_) | Type::Pair(_)) => return Err(opcode.unimplemented()),
        ("add", _) => Box::new(|old, value, _| old.wrapping_add(value)),
        ("min", _) => Box::new(move |old, value, _| ty.integer(old).min(ty.integer(value)) as u64),
        ("max", _) => Box::new(move |old, value, _| ty.integer(old).max(ty.integer(value)) as u64),
        ("and", _) => Box::new(|old, value, _| old & value),
        ("or", _) => Box::new(|old, value, _| old | value),
        ("xor", _) => Box::new(|old, value, _| old ^ value),
        ("exch", _) => Box::new(|_, value, _| value),
        ("cas", _) => Box::new(|old, expected, new| if old == expected { new } else { old }),
        ("inc", _) => Box::new(|old, limit, _| if old >= limit { 0 } else { old + 1 }),
        _ => Box::new(|old, limit, _| if old == 0 || old > limit { limit } else { old - 1 }),
    })
}
