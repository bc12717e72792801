//! Follows one warp through a kernel.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::cache::Cache;
use super::clock::Clock;
use super::code::{Code, is_predicated};
use super::counts::Counts;
use super::operands::Operands;
use super::rates::Rates;
use super::value::{LANES, Lanes, Value};
use crate::base::{DType, IdVec};
use crate::ir::{Op, Stmt, Var};

/// The cycles of a branch, and of a shuffle.
pub const BRANCH: f64 = 12.0;
const SHUFFLE: f64 = 25.0;

/// What all blocks of a launch have in common.
pub struct Setting<'a> {
    pub code: &'a Code<'a>,
    pub operands: &'a Operands,
    pub rates: &'a Rates,
    /// For each parameter, the cycles of a read that misses the first cache.
    pub latencies: Vec<f64>,
    /// How many registers of a thread can wait for loads at once.
    pub landing: usize,
}

/// What the warps of a block share. They are followed one after another.
pub struct Block {
    pub index: usize,
    pub cache: Cache,
    /// The integers in shared memory, by buffer and address, and whether each is a guess.
    pub shared: FxHashMap<(Var, i64), (i64, bool)>,
    /// For a shared buffer that holds a copy of ids, their extent.
    pub extents: FxHashMap<Var, i64>,
    /// A measure of the time that following it has taken.
    pub effort: usize,
}

pub struct Warp<'a> {
    pub setting: &'a Setting<'a>,
    pub block: &'a mut Block,
    pub counts: &'a mut Counts,
    pub clock: Clock,
    pub values: IdVec<Var, Value>,
    /// The elements of each local buffer.
    pub locals: IdVec<Var, Vec<Value>>,
    /// When each buffer was last stored to. No load from it starts before that.
    pub stored: IdVec<Var, f64>,
    /// The lanes that take part.
    pub active: u32,
    /// How many statements the current loop may take to follow, and how many walks are around it.
    pub budget: f64,
    pub walks: usize,
    /// When its latest copies end, each earlier batch of them, each of its group's products, and the bulk copies of each signal.
    pub copies: f64,
    pub batches: Vec<f64>,
    pub products: Vec<f64>,
    pub signals: FxHashMap<i64, f64>,
    /// When each of the registers that were last loaded from global memory is filled.
    pub loads: VecDeque<f64>,
    first_thread: usize,
}

impl<'a> Warp<'a> {
    /// Adds its work to `counts`, and gives its times before, between and after its barriers.
    pub fn follow(
        setting: &'a Setting<'a>,
        block: &'a mut Block,
        counts: &'a mut Counts,
        number: usize,
        budget: f64,
    ) -> Vec<f64> {
        let (function, first_thread) = (setting.code.function, number * LANES);
        block.cache.next_warp();
        let mut warp = Self {
            setting,
            block,
            counts,
            clock: Clock::new(),
            values: function.vars.map(|_| Value::default()),
            locals: function.vars.map(|_| Vec::new()),
            stored: function.vars.map(|_| 0.0),
            active: u32::MAX >> LANES.saturating_sub(setting.code.threads - first_thread),
            budget,
            walks: 0,
            copies: 0.0,
            batches: Vec::new(),
            products: Vec::new(),
            signals: FxHashMap::default(),
            loads: VecDeque::new(),
            first_thread,
        };
        for (&param, operand) in function.params.iter().zip(&setting.operands.parameters) {
            warp.values[param] = match function.vars[param].ty.scope() {
                Some(_) => Value { buffer: Some(param), ..Value::default() },
                None => Value::known(Lanes::Same(operand.value.unwrap_or(0))),
            };
        }
        warp.run(&function.body);
        warp.clock.finish()
    }

    /// Counts instructions that compute nothing, and says when they start.
    pub fn issue(&mut self, ready: f64, instructions: f64) -> f64 {
        self.counts.instructions += self.clock.weight * instructions;
        self.clock.issue(ready, instructions)
    }

    pub fn run(&mut self, block: &[Stmt]) {
        self.block.effort += block.len();
        for stmt in block {
            match *stmt {
                Stmt::Let { var, op: Op::Load { pointer, index, mask } } => {
                    self.values[var] = self.load(var, pointer, index, mask)
                }
                Stmt::Let { var, ref op } => self.values[var] = self.define(var, op),
                Stmt::Alloc { pointer, len } => self.allocate(pointer, len),
                Stmt::Store { pointer, index, value, mask } => {
                    self.store(pointer, index, value, mask)
                }
                Stmt::For { var, start, end, ref body, .. } => self.repeat(var, [start, end], body),
                Stmt::If { condition, ref then, ref otherwise } => {
                    self.branch(condition, [then, otherwise])
                }
                Stmt::Barrier => {
                    self.issue(0.0, 1.0);
                    self.counts.barriers += self.clock.weight;
                    self.clock.barrier();
                }
                Stmt::WarpBarrier => _ = self.clock.wait(0.0, 1.0),
                Stmt::StartCopy { to, from, mask } => self.start_copy(to, from, mask),
                Stmt::AwaitCopies { pending } => self.await_copies(pending.into()),
                Stmt::LoadMatrix { fragment, line, .. } => self.load_matrix(fragment, line),
                Stmt::MatrixMulAdd { sums, left, right, .. } => self.multiply(sums, [left, right]),
                Stmt::Hopper { op, ref args } => self.hopper(op, args),
                // Only a failure reports, and no finished kernel of a GPU has the others.
                Stmt::Report { .. }
                | Stmt::Call { .. }
                | Stmt::Prefetch { .. }
                | Stmt::ThreadReduce(_) => {}
            }
        }
    }

    fn branch(&mut self, condition: Var, sides: [&[Stmt]; 2]) {
        let (outer, Value { ref lanes, ready, .. }) = (self.active, self.values[condition].clone());
        let (taken, branches) = (lanes.mask(), !is_predicated(sides[0], sides[1]));
        if branches {
            self.issue(ready, 3.0);
            self.clock.wait(ready, BRANCH);
        }
        for (side, lanes) in sides.into_iter().zip([taken, !taken]) {
            self.active = outer & lanes;
            if self.active != 0 {
                self.run(side);
            }
        }
        self.active = outer;
        if branches {
            self.clock.wait(0.0, 0.0);
        }
    }

    fn define(&mut self, var: Var, op: &Op) -> Value {
        let (fact, mut ready) = (&self.setting.code.facts[var], 0f64);
        op.operands(|&operand| ready = ready.max(self.values[operand].ready));
        if let Op::WarpShuffle { .. } = op {
            self.counts.passes += self.clock.weight;
            ready = self.issue(ready, 1.0) + SHUFFLE;
        } else if fact.cost.instructions > 0.0 {
            self.counts.add(&fact.cost, self.clock.weight, self.active.count_ones());
            ready = self.clock.compute(ready, &fact.cost, fact.steers);
            if fact.cost.branches {
                self.clock.wait(0.0, BRANCH);
            }
        }
        Value { ready, ..if fact.steers { self.evaluate(var, op) } else { Value::default() } }
    }

    fn evaluate(&mut self, var: Var, op: &Op) -> Value {
        let (code, values) = (self.setting.code, &self.values);
        let dtype = code.dtype(var);
        match *op {
            Op::Const(value) => Value::known(Lanes::Same(value.int())),
            Op::BlockIndex => Value::known(Lanes::Same(self.block.index as i64)),
            Op::ThreadIndex(dim) => {
                let threads = code.function.launch.map_or([1; 3], |launch| launch.threads);
                let period = threads[..dim as usize].iter().product::<u32>() as usize;
                let index =
                    |lane| (self.first_thread + lane) / period % threads[dim as usize] as usize;
                Value::known(Lanes::new(|lane| index(lane) as i64))
            }
            Op::Unary(op, a) => values[a].unary(op),
            Op::Binary(op, a, b) => values[a].binary(op, &values[b], code.dtype(a).is_float()),
            Op::Bits(op, a, b) => values[a].bits(op, &values[b], dtype),
            Op::Select { condition, then, otherwise } => {
                values[then].select(values[condition].lanes.mask(), &values[otherwise])
            }
            Op::Cast(a) | Op::BitsOf(a) if code.dtype(a).is_float() => {
                Value::guess(dtype, &Lanes::new(|lane| (self.block.effort * LANES + lane) as i64))
            }
            Op::Cast(a) if dtype == DType::Bool => {
                Value { lanes: values[a].lanes.map(|it| (it != 0).into()), ..values[a].clone() }
            }
            Op::Cast(a) => values[a].clone(),
            Op::Offset { pointer, index } => self.address(pointer, index),
            Op::View { pointer, .. } => self.view(var, pointer),
            Op::WarpShuffle { value, lane } => {
                let source = |own| values[lane].lanes.at(own) as usize % LANES;
                Value {
                    lanes: Lanes::new(|own| values[value].lanes.at(source(own))),
                    ..values[value].clone()
                }
            }
            Op::Extract(vector, lane) if let Some(buffer) = values[vector].buffer => {
                let distance = (usize::from(lane) * dtype.size()) as i64;
                self.contents(
                    buffer,
                    &values[vector].lanes.map(|it| it.wrapping_add(distance)),
                    dtype,
                )
            }
            _ => Value::guess(dtype, &Lanes::Same(0)),
        }
    }
}
