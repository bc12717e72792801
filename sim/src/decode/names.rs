//! What names stand for, and the registers behind operands.

use std::collections::HashMap;

use super::{Decoded, Decoder};
use crate::kernel::{Declared, Preset, Space};
use crate::memory::{VARIABLE_SLOT_BITS, largest_region, region_address};
use crate::numbers::Type;
use crate::ptx::{Operand, Storage, Variable};
use crate::registers::{Register, unary};

#[derive(Clone, Copy)]
pub(super) enum Symbol {
    Register(Register),
    Label(usize),
    Variable(Space, u64),
    /// The kernel's parameter of this index, and its address.
    Parameter(usize, u64),
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// A member of a family gets its rows when it is first used.
    families: HashMap<&'a str, Type>,
}

impl<'a> Decoder<'a> {
    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a function opens a scope before it declares anything")
    }

    pub(super) fn bind(&mut self, name: &'a str, symbol: Symbol) {
        self.innermost().symbols.insert(name, symbol);
    }

    pub(super) fn declare_register(&mut self, name: &'a str, ty: Type, family: bool) {
        if family {
            self.innermost().families.insert(name, ty);
        } else {
            let register = self.temporary(ty);
            self.bind(name, Symbol::Register(register));
        }
    }

    pub(super) fn declare_parameter(&mut self, parameter: &Variable<'a>) -> Decoded {
        let index = self.kernel.parameters.len();
        let address = append(&mut self.kernel.parameters, parameter)?;
        self.bind(parameter.name, Symbol::Parameter(index, address));
        Ok(())
    }

    pub(super) fn declare_variable(&mut self, variable: &Variable<'a>) -> Decoded {
        let symbol = match variable.storage {
            Storage::Shared => self.shared(variable)?,
            Storage::Local => {
                Symbol::Variable(Space::Local, append(&mut self.kernel.local, variable)?)
            }
            Storage::Parameter => {
                Symbol::Variable(Space::Argument, append(&mut self.kernel.local, variable)?)
            }
            Storage::Global => {
                return Err("a global variable inside a function is not implemented".into());
            }
        };
        self.bind(variable.name, symbol);
        Ok(())
    }

    /// Every inlined copy of a function sees the same variable, and all unsized arrays are one.
    fn shared(&mut self, variable: &Variable) -> Decoded<Symbol> {
        let dynamic = Variable {
            name: "",
            alignment: variable.alignment.max(self.dynamic_alignment),
            initial: Vec::new(),
            ..*variable
        };
        let variable = if variable.bytes == 0 { &dynamic } else { variable };
        let shared = &mut self.kernel.shared;
        let address = match shared.iter().position(|known| known.name == variable.name) {
            Some(index) => region_address(VARIABLE_SLOT_BITS, index, shared[index].alignment),
            None => append(shared, variable)?,
        };
        Ok(Symbol::Variable(Space::Shared, address))
    }

    pub(super) fn lookup(&mut self, name: &'a str) -> Decoded<Symbol> {
        let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
        for depth in (0..self.scopes.len()).rev() {
            if let Some(symbol) = self.scopes[depth].symbols.get(name) {
                return Ok(*symbol);
            }
            if let Some(ty) = self.scopes[depth].families.get(family) {
                let symbol = Symbol::Register(self.temporary(*ty));
                self.scopes[depth].symbols.insert(name, symbol);
                return Ok(symbol);
            }
        }
        if let Some((_, address, _)) = self.globals.iter().find(|(global, ..)| global == name) {
            return Ok(Symbol::Variable(Space::Global, *address));
        }
        match self.program.variables.iter().find(|variable| variable.name == name) {
            Some(variable) if variable.storage == Storage::Shared => self.shared(variable),
            _ => match special_register(name) {
                Some(preset) => Ok(Symbol::Register(self.preset(preset))),
                None => Err(format!("`{name}` is not declared, or not implemented")),
            },
        }
    }

    pub(super) fn label(&mut self, name: &'a str) -> Decoded<usize> {
        match self.lookup(name)? {
            Symbol::Label(label) => Ok(label),
            _ => Err(format!("`{name}` is not a label")),
        }
    }

    pub(super) fn register(&mut self, name: &'a str) -> Decoded<Register> {
        if name == "_" {
            return Ok(self.temporary(Type::U64));
        }
        match self.lookup(name)? {
            Symbol::Register(register) => Ok(register),
            _ => Err(format!("`{name}` is not a register")),
        }
    }

    pub(super) fn temporary(&mut self, ty: Type) -> Register {
        let register = Register {
            row: self.kernel.rows,
            wide: ty.bits() == 64,
            predicate: ty == Type::Predicate,
        };
        self.kernel.rows += 1 + u32::from(register.wide);
        register
    }

    pub(super) fn preset(&mut self, preset: Preset) -> Register {
        if let Some(register) = self.presets.get(&preset) {
            return *register;
        }
        let wide = matches!(preset, Preset::Literal(_) | Preset::Parameter { .. });
        let register = self.temporary(if wide { Type::U64 } else { Type::U32 });
        self.presets.insert(preset, register);
        self.kernel.presets.push((register, preset));
        register
    }

    pub(super) fn literal(&mut self, bits: u64) -> Register {
        self.preset(Preset::Literal(bits))
    }

    pub(super) fn destination(&mut self, operand: &Operand<'a>) -> Decoded<Register> {
        match operand {
            Operand::Name(name) => self.register(name),
            _ => Err("the destination must be a register".into()),
        }
    }

    /// The registers of `a|b`. A lone `a` gets a second one that nothing reads.
    pub(super) fn destinations(&mut self, operand: &Operand<'a>) -> Decoded<[Register; 2]> {
        match operand {
            Operand::Both(first, second) => Ok([self.register(first)?, self.register(second)?]),
            _ => Ok([self.destination(operand)?, self.temporary(Type::Predicate)]),
        }
    }

    pub(super) fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Register> {
        match operand {
            Operand::Name(name) => match self.lookup(name)? {
                Symbol::Register(register) => {
                    self.rows_read.insert(register.row);
                    self.own_reads.push(register.row);
                    Ok(register)
                }
                Symbol::Variable(_, address) | Symbol::Parameter(_, address) => {
                    Ok(self.literal(address))
                }
                Symbol::Label(_) => Err("a label's address is not implemented".into()),
            },
            Operand::Not(name) => {
                let (predicate, negated) = (self.register(name)?, self.temporary(ty));
                self.compute(unary([negated, predicate], |holds: bool| !holds))?;
                Ok(negated)
            }
            _ => Ok(self.literal(operand.literal(ty).ok_or("expected a register or a number")?)),
        }
    }

    pub(super) fn sources(&mut self, operands: &[Operand<'a>], ty: Type) -> Decoded<Vec<Register>> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    /// The usual shape of an instruction: a destination, then sources of one type.
    pub(super) fn registers<const COUNT: usize>(
        &mut self,
        operands: &'a [Operand<'a>],
        ty: Type,
    ) -> Decoded<[Register; COUNT]> {
        let operands = super::exactly::<COUNT>(operands)?;
        let mut registers = [self.destination(&operands[0])?; COUNT];
        registers[1..].copy_from_slice(&self.sources(&operands[1..], ty)?);
        Ok(registers)
    }
}

fn append(list: &mut Vec<Declared>, variable: &Variable) -> Decoded<u64> {
    let Variable { name, bytes, alignment, .. } = *variable;
    if bytes.max(alignment) > largest_region(VARIABLE_SLOT_BITS) {
        return Err(format!("`{name}` is too large: {bytes} bytes"));
    }
    list.push(Declared { name: name.to_owned(), bytes, alignment });
    Ok(region_address(VARIABLE_SLOT_BITS, list.len() - 1, alignment))
}

fn special_register(name: &str) -> Option<Preset> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|known| *known == axis);
    match name {
        "%tid" => axis.map(Preset::Thread),
        "%ctaid" => axis.map(Preset::Block),
        "%ntid" => axis.map(Preset::BlockExtent),
        "%nctaid" => axis.map(Preset::GridExtent),
        "%laneid" => Some(Preset::Lane),
        "%dynamic_smem_size" => Some(Preset::DynamicSharedBytes),
        "WARP_SZ" => Some(Preset::Literal(32)),
        _ => None,
    }
}
