//! Turns vectors into one scalar for each lane, since a GPU thread has no vector arithmetic.
//!
//! Only accesses to consecutive elements stay vectors, of up to 16 bytes, where their alignment is
//! certain. A kernel's parameters are taken to be aligned that much.

use rustc_hash::FxHashMap;

use super::{FunctionContext, Outcome};
use crate::base::{BinaryOp, DType, Result, Scalar, UnaryOp};
use crate::ir::{Bounds, Builder, Function, Op, Pointers, Scope, Space, Stmt, Type, Var, any_stmt};

const WIDEST_ACCESS_BYTES: usize = 16;

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    let is_vector = |var: Var| function.vars[var].ty.lanes() > 1;
    let params: Vec<Var> =
        function.params.iter().copied().filter(|&param| is_vector(param)).collect();
    if params.is_empty()
        && !any_stmt(
            &function.body,
            |stmt| matches!(stmt, Stmt::Let { var, .. } if is_vector(*var)),
        )
    {
        return Ok(Outcome::Unchanged);
    }
    let (bounds, pointers) = (context.analysis(function), context.analysis(function));
    let mut splitter =
        Splitter { bounds: &bounds, pointers: &pointers, parts: FxHashMap::default() };
    let unpacking = Builder::rebuild(function, |b, body| {
        b.open_block();
        for param in params {
            splitter.parts.insert(param, unpack(b, param));
        }
        let unpacking = b.close_block();
        body.into_iter().for_each(|stmt| b.push(stmt));
        unpacking
    });
    Builder::expand(function, |b, stmt| splitter.stmt(b, stmt));
    function.body.splice(..0, unpacking);
    Ok(Outcome::Changed)
}

fn unpack(b: &mut Builder, vector: Var) -> Vec<Var> {
    (0..b.type_of(vector).lanes()).map(|lane| b.extract(vector, lane)).collect()
}

fn pack(b: &mut Builder, parts: &[Var]) -> Var {
    let ty = Type::Value { dtype: b.dtype_of(parts[0]), lanes: parts.len() as u16 };
    b.define(ty, Op::Pack(parts.to_vec()))
}

struct Splitter<'a> {
    bounds: &'a Bounds,
    pointers: &'a Pointers,
    parts: FxHashMap<Var, Vec<Var>>,
}

/// Some consecutive lanes of an access.
struct Piece {
    lanes: std::ops::Range<usize>,
    index: Var,
    mask: Option<Var>,
}

impl Splitter<'_> {
    /// A scalar is the same in every lane.
    fn lane(&self, var: Var, lane: usize) -> Var {
        self.parts.get(&var).map_or(var, |parts| parts[lane])
    }

    fn stmt(&mut self, b: &mut Builder, mut stmt: Stmt) {
        match stmt {
            Stmt::Let { var, op } if b.type_of(var).lanes() > 1 => {
                let parts = self.split(b, var, op);
                self.parts.insert(var, parts);
                return;
            }
            Stmt::Let { ref mut op, .. } => match *op {
                Op::Extract(vector, lane) => *op = Op::Cast(self.lane(vector, lane.into())),
                Op::Fold(how, vector) => {
                    let step = match (b.dtype_of(vector), how.step()) {
                        (DType::Bool, BinaryOp::Max) => BinaryOp::Or,
                        (DType::Bool, _) => BinaryOp::And,
                        (_, step) => step,
                    };
                    // In the order of the CPU's folds, one half onto the other.
                    let mut parts = self.parts[&vector].clone();
                    while let half @ 2.. = parts.len() / 2 {
                        parts =
                            (0..half).map(|i| b.binary(step, parts[i], parts[half + i])).collect();
                    }
                    *op = Op::Binary(step, parts[0], parts[1]);
                }
                _ => {}
            },
            Stmt::Store { pointer, index, value, mask } if self.parts.contains_key(&value) => {
                let parts = &self.parts[&value];
                for Piece { lanes, index, mask } in
                    self.pieces(b, pointer, index, mask, parts.len())
                {
                    let value =
                        if lanes.len() == 1 { parts[lanes.start] } else { pack(b, &parts[lanes]) };
                    b.push(Stmt::Store { pointer, index, value, mask });
                }
                return;
            }
            _ => {
                stmt.uses_mut(|var| *var = self.parts.get(var).map_or(*var, |parts| pack(b, parts)))
            }
        }
        b.push(stmt);
    }

    fn split(&self, b: &mut Builder, var: Var, op: Op) -> Vec<Var> {
        let (dtype, lanes) = (b.dtype_of(var), usize::from(b.type_of(var).lanes()));
        match op {
            Op::Splat(scalar) => vec![scalar; lanes],
            Op::Pack(parts) => parts,
            Op::Iota => {
                (0..lanes).map(|lane| b.constant(dtype, Scalar::Int(lane as i64))).collect()
            }
            Op::Shuffle { low, high, lanes } => {
                let both = [low, high].map(|half| self.parts[&half].as_slice()).concat();
                lanes.into_iter().map(|lane| both[usize::from(lane)]).collect()
            }
            Op::Load { pointer, index, mask } => {
                let mut parts = Vec::new();
                for Piece { lanes, index, mask } in self.pieces(b, pointer, index, mask, lanes) {
                    let ty = Type::Value { dtype, lanes: lanes.len() as u16 };
                    let value = b.define(ty, Op::Load { pointer, index, mask });
                    match (parts.get_mut(lanes.start), mask) {
                        (Some(wide), Some(mask)) => *wide = b.select(mask, value, *wide),
                        _ if lanes.len() == 1 => parts.push(value),
                        _ => parts.extend(unpack(b, value)),
                    }
                }
                parts
            }
            _ => (0..lanes)
                .map(|lane| {
                    let mut op = op.clone();
                    op.operands_mut(|operand| *operand = self.lane(*operand, lane));
                    b.define(Type::scalar(dtype), op)
                })
                .collect(),
        }
    }

    /// How many consecutive elements one instruction can move.
    fn width(&self, b: &Builder, pointer: Var, index: Var, lanes: usize) -> usize {
        let (ty, origin) = (b.type_of(pointer), self.pointers.element(pointer, index));
        let in_memory = matches!(ty.space(), Some(Space::Global | Space::Shared));
        let plain = in_memory && ty.scope() != Some(&Scope::volatile_shared());
        if !plain || b.function().launch.is_none() || self.parts.contains_key(&index) {
            return 1;
        }
        (origin.alignment(self.bounds, WIDEST_ACCESS_BYTES) / ty.dtype().size()).clamp(1, lanes)
    }

    /// Under a mask for each lane, a wide piece serves if all of its lanes are on, and is followed
    /// by single lanes that serve otherwise.
    fn pieces(
        &self,
        b: &mut Builder,
        pointer: Var,
        index: Var,
        mask: Option<Var>,
        lanes: usize,
    ) -> Vec<Piece> {
        let width = self.width(b, pointer, index, lanes);
        let lane_masks = mask.and_then(|mask| self.parts.get(&mask)).filter(|_| width > 1);
        let at = |b: &mut Builder, lane: usize| match self.parts.get(&index) {
            Some(indices) => indices[lane],
            None if lane == 0 => index,
            None => b.binary_int(BinaryOp::Add, index, lane as i64),
        };
        let mut pieces = Vec::new();
        for first in (0..lanes).step_by(width) {
            let (lanes, index) = (first..first + width, at(b, first));
            let Some(masks) = lane_masks else {
                pieces.push(Piece { lanes, index, mask: mask.map(|mask| self.lane(mask, first)) });
                continue;
            };
            let all = (first + 1..lanes.end)
                .fold(masks[first], |all, lane| b.binary(BinaryOp::And, all, masks[lane]));
            pieces.push(Piece { lanes: lanes.clone(), index, mask: Some(all) });
            let ragged = b.unary(UnaryOp::Not, all);
            for lane in lanes {
                let mask = Some(b.binary(BinaryOp::And, ragged, masks[lane]));
                pieces.push(Piece { lanes: lane..lane + 1, index: at(b, lane), mask });
            }
        }
        pieces
    }
}
