//! What can be told of a kernel without following it, and what NVRTC will make of its loops.

use super::costs::Cost;
use crate::base::{BinaryOp, DType, IdVec, Scalar};
use crate::ir::{BitOp, Function, Op, Space, Stmt, Var, WARP_SIZE, for_each_stmt};

/// NVRTC unrolls a loop with constant bounds if all of its trips have no more statements than this.
const MOST_UNROLLED: f64 = 600.0;

/// It unrolls any other by four, if its body is straight and no longer than this.
const MOST_REPEATED: f64 = 100.0;

pub struct Code<'a> {
    pub function: &'a Function,
    pub facts: IdVec<Var, Fact>,
    pub threads: usize,
    pub shared_bytes: usize,
    /// Of the whole text.
    pub instructions: f64,
    local_bytes: usize,
}

#[derive(Clone, Default)]
pub struct Fact {
    pub cost: Cost,
    /// Whether an address or a branch may depend on its value.
    pub steers: bool,
    /// Whether it is a constant in the machine code, or else lies a constant away from another value.
    pub is_constant: bool,
    pub is_displaced: bool,
    /// If it counts a loop.
    pub body: Body,
    literal: Option<i64>,
    uses: usize,
    /// The uses that take a constant addend with them, and those that are additions.
    absorbing_uses: usize,
    additions: usize,
    is_stored: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Body {
    /// With each trip of the short loops in it, and one of the others.
    pub statements: f64,
    /// How deeply the others nest in it.
    pub depth: i32,
    /// How many trips are scheduled together.
    pub unrolled: usize,
    pub has_barriers: bool,
    has_branches: bool,
}

/// Whether the body of an `if` is short enough to be predicated, and so needs no branch.
pub fn is_predicated(then: &[Stmt], otherwise: &[Stmt]) -> bool {
    let is_simple =
        |stmt: &Stmt| !matches!(stmt, Stmt::For { .. } | Stmt::If { .. }) && !stmt.joins_threads();
    then.len() + otherwise.len() <= 12 && then.iter().chain(otherwise).all(is_simple)
}

impl<'a> Code<'a> {
    pub fn of(function: &'a Function) -> Self {
        let threads = function.launch.map_or(1, |launch| launch.thread_count() as usize);
        let facts = function.vars.map(|_| Fact::default());
        let mut code =
            Self { function, facts, threads, shared_bytes: 0, instructions: 0.0, local_bytes: 0 };
        code.measure(&function.body);
        code.find_what_steers(&function.body);
        for_each_stmt(&function.body, &mut |stmt| code.count_uses(stmt));
        for_each_stmt(&function.body, &mut |stmt| code.price(stmt));
        code
    }

    pub fn warps(&self) -> usize {
        self.threads.div_ceil(WARP_SIZE as usize)
    }

    pub fn dtype(&self, var: Var) -> DType {
        self.function.vars[var].ty.dtype()
    }

    pub fn likely_registers(&self) -> usize {
        let blocks = self.function.launch.map_or(1, |launch| launch.resident.max(1) as usize);
        (32 + self.local_bytes / 4).min(255).min((1 << 16) / (blocks * self.threads) / 8 * 8)
    }

    fn measure(&mut self, block: &[Stmt]) -> Body {
        let mut whole = Body { statements: block.len() as f64, ..Body::default() };
        let mut include = |part: Body| {
            whole.statements += part.statements;
            whole.depth = whole.depth.max(part.depth);
            whole.has_barriers |= part.has_barriers;
            whole.has_branches |= part.has_branches;
        };
        for stmt in block {
            match *stmt {
                Stmt::Let { var, op: Op::Const(Scalar::Int(value)) } => {
                    self.facts[var].literal = Some(value)
                }
                Stmt::For { var, start, end, ref body, .. } => {
                    let body = self.measure(body);
                    let bounds = self.facts[start].literal.zip(self.facts[end].literal);
                    let trips = bounds.map_or(f64::INFINITY, |(start, end)| (end - start) as f64);
                    let is_whole =
                        trips <= 1.0 || body.depth == 0 && trips * body.statements <= MOST_UNROLLED;
                    let is_repeated = !body.has_branches
                        && !body.has_barriers
                        && body.statements <= MOST_REPEATED;
                    let unrolled = if is_whole {
                        usize::MAX
                    } else if is_repeated {
                        4
                    } else {
                        1
                    };
                    self.facts[var].is_constant = is_whole;
                    self.facts[var].body = Body { unrolled, ..body };
                    include(match is_whole {
                        true => Body { statements: trips.max(0.0) * body.statements, ..body },
                        false => Body { depth: body.depth + 1, has_branches: true, ..body },
                    });
                }
                Stmt::If { ref then, ref otherwise, .. } => {
                    let has_branches = !is_predicated(then, otherwise);
                    for side in [then, otherwise] {
                        include(Body { has_branches, ..self.measure(side) });
                    }
                }
                _ => include(Body {
                    has_barriers: matches!(stmt, Stmt::Barrier | Stmt::Hopper { .. }),
                    ..Body::default()
                }),
            }
        }
        whole
    }

    /// A use comes after its definition, so one pass from the end finds all.
    fn find_what_steers(&mut self, block: &[Stmt]) {
        for stmt in block.iter().rev() {
            stmt.blocks(|inner| self.find_what_steers(inner));
            let is_idle = match *stmt {
                Stmt::Let { var, ref op } => {
                    !self.facts[var].steers && !matches!(op, Op::Load { .. })
                }
                _ => false,
            };
            if !is_idle {
                stmt.uses(|&var| {
                    let ty = &self.function.vars[var].ty;
                    self.facts[var].steers |= ty.scope().is_some() || !ty.dtype().is_float();
                });
            }
        }
    }

    fn count_uses(&mut self, stmt: &Stmt) {
        let (absorbs, adds) = match stmt {
            Stmt::Let { op: Op::Binary(BinaryOp::Add, ..), .. } => (true, true),
            Stmt::Let { op: Op::Load { .. } | Op::Offset { .. }, .. } | Stmt::Store { .. } => {
                (true, false)
            }
            _ => (false, false),
        };
        if let Stmt::Store { value, .. } = *stmt {
            self.facts[value].is_stored = true;
        }
        stmt.uses(|&var| {
            let fact = &mut self.facts[var];
            fact.uses += 1;
            fact.absorbing_uses += usize::from(absorbs);
            fact.additions += usize::from(adds);
        });
    }

    fn price(&mut self, stmt: &Stmt) {
        let (var, op) = match *stmt {
            Stmt::Let { var, ref op } => (var, op),
            Stmt::Alloc { pointer, len } => {
                let ty = &self.function.vars[pointer].ty;
                *match ty.space() {
                    Some(Space::Shared) => &mut self.shared_bytes,
                    _ => &mut self.local_bytes,
                } += len * ty.dtype().size();
                return;
            }
            _ => return,
        };
        let (mut last, mut constants, mut operands) = (var, 0, 0);
        op.operands(|&operand| {
            (last, operands) = (operand, operands + 1);
            constants += usize::from(self.facts[operand].is_constant);
        });
        let is_variable = matches!(op, Op::BlockIndex | Op::ThreadIndex(_) | Op::Load { .. });
        let cost = match op {
            Op::Cast(_) if self.facts[var].is_stored && self.dtype(var).size() == 2 => {
                Cost::of_lone_rounding()
            }
            _ => Cost::of(op, self.dtype(var), self.dtype(last), self.facts[last].is_constant),
        };
        let is_integer = !self.dtype(var).is_float();
        let fact = &mut self.facts[var];
        fact.is_constant = constants == operands && !is_variable;
        fact.is_displaced =
            is_integer && constants > 0 && matches!(op, Op::Binary(BinaryOp::Add, ..));
        let is_scaling = matches!(op, Op::Binary(BinaryOp::Mul, ..) | Op::Bits(BitOp::Shl, ..));
        let is_folded = fact.is_displaced && fact.absorbing_uses == fact.uses
            || is_integer && is_scaling && (fact.uses, fact.additions) == (1, 1);
        if !fact.is_constant && !is_folded {
            fact.cost = cost;
        }
        self.instructions += fact.cost.instructions;
    }
}
