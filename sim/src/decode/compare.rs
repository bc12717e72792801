//! Comparisons and selection.

use super::float::Finish;
use super::integer::{with_bits, with_integer};
use super::opcode::Opcode;
use super::{Decoded, Decoder};
use crate::numbers::Type;
use crate::ptx::Operand;
use crate::registers::{Compute, Register, binary, lane_by_lane, ternary};

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy)]
struct Relation {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Relation {
    fn parse(name: &str) -> Option<Self> {
        let (less, equal, greater) = match name.strip_suffix('u').unwrap_or(name) {
            "eq" => (false, true, false),
            "ne" => (true, false, true),
            "lt" | "lo" => (true, false, false),
            "le" | "ls" => (true, true, false),
            "gt" | "hi" => (false, false, true),
            "ge" | "hs" => (false, true, true),
            "num" => (true, true, true),
            "nan" => (false, false, false),
            _ => return None,
        };
        Some(Self { less, equal, greater, unordered: name.ends_with('u') || name == "nan" })
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        self.less & less
            | self.equal & equal
            | self.greater & greater
            | self.unordered & !(less | equal | greater)
    }
}

impl<'a> Decoder<'a> {
    /// `setp` gives predicates; `set` gives all ones or 1.0.
    pub(super) fn compare(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let result_type = if opcode.name == "set" { opcode.ty()? } else { Type::Predicate };
        let ty = opcode.ty()?;
        let relation = opcode.take_with(Relation::parse).ok_or_else(|| opcode.unimplemented())?;
        let combination = opcode.take_any(&["and", "or", "xor"]);
        let (to, a, b, with) = match (operands, combination) {
            ([to, a, b], None) => (to, a, b, None),
            ([to, a, b, with], Some(_)) => (to, a, b, Some(self.source(with, Type::Predicate)?)),
            _ => return Err(opcode.unimplemented()),
        };
        let (a, b) = (self.source(a, ty)?, self.source(b, ty)?);
        if let (Operand::Name(name), None, Type::Predicate) = (to, with, result_type) {
            let result = self.register(name)?;
            return self.compute(comparison(opcode, relation, ty, [result, a, b])?);
        }

        let outcome = self.temporary(Type::Predicate);
        self.compute(comparison(opcode, relation, ty, [outcome, a, b])?)?;
        let table = match combination {
            Some("and") => [false, false, true],
            Some("or") => [false, true, true],
            _ => [false, true, false],
        };
        let truth = match result_type {
            Type::Predicate => 1,
            Type::Float(format) => format.nearest(1.0),
            _ => u64::MAX,
        };
        // The second destination gets the opposite outcome. It is written from the first step's
        // copy of `with`, which the first destination may overwrite.
        let with = with.unwrap_or_else(|| self.literal(0));
        self.compute(binary([outcome, outcome, with], |outcome: u32, with: u32| {
            outcome | with << 1
        }))?;
        for (opposite, result) in (0..).zip(self.destinations(to)?) {
            self.compute(lane_by_lane(result, &[outcome], move |[both, ..]| {
                let true_inputs = (both ^ opposite).count_ones();
                if table[true_inputs.min(2) as usize] { truth } else { 0 }
            }))?;
        }
        Ok(())
    }

    pub(super) fn select(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let ty = opcode.ty()?;
        let registers = self.registers(operands, ty)?;
        self.compute(with_bits!(ty, T => ternary(registers, |a: T, b: T, first: bool| {
            if first { a } else { b }
        })))
    }

    pub(super) fn classify(&mut self, opcode: &mut Opcode, operands: &'a [Operand<'a>]) -> Decoded {
        let ty @ Type::Float(format) = opcode.ty()? else {
            return Err(opcode.unimplemented());
        };
        let test: fn(f64) -> bool =
            match opcode.require(&["finite", "infinite", "number", "notanumber"])? {
                "finite" => f64::is_finite,
                "infinite" => f64::is_infinite,
                "number" => |value| !value.is_nan(),
                _ => f64::is_nan,
            };
        let [result, source] = self.registers(operands, ty)?;
        self.compute(lane_by_lane(result, &[source], move |[bits, ..]| {
            test(format.decode(bits)).into()
        }))
    }
}

fn comparison(
    opcode: &mut Opcode,
    relation: Relation,
    ty: Type,
    registers: [Register; 3],
) -> Decoded<Compute> {
    let finish = Finish::take(opcode);
    Ok(match ty {
        Type::Integer { .. } => {
            with_integer!(ty, T => binary(registers, move |a: T, b: T| relation.holds(a, b)))
        }
        Type::F32 if finish == Finish::PLAIN => {
            binary(registers, move |a: f32, b: f32| relation.holds(a, b))
        }
        Type::Float(format) => lane_by_lane(registers[0], &registers[1..], move |[a, b, ..]| {
            relation.holds(finish.input(format, a), finish.input(format, b)).into()
        }),
        Type::Predicate | Type::Pair(_) => return Err(opcode.unimplemented()),
    })
}
