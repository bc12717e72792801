//! Spreads each `warp` buffer over the registers of the warp's threads.
//!
//! With a run length `m`, element `e` lives in lane `e / m % 32`. The pass looks for an `m` with which
//! every thread stores only its own elements; loads become shuffles. If there is none, or a load
//! needs a lane that may not be running, the buffer moves to `shared.volatile`, with a slice for
//! each warp and warp barriers around its uses. A buffer with a tag keeps it in either case.

use rustc_hash::FxHashMap;

use super::{FunctionContext, Outcome};
use crate::base::BinaryOp::{Add, Div, Eq, Mul, Rem};
use crate::base::{DType, Error, Result};
use crate::ir::{
    Axes, Bounds, Builder, Divergence, Function, Launch, Op, Sample, Sampler, Scope, Space, Stmt,
    Var, WARP_SIZE, for_each_stmt, rescope,
};

const WARP: i64 = WARP_SIZE as i64;
/// A thread has 255 registers in all.
const MAX_REGISTERS: i64 = 64;

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    let mut buffers = Vec::new();
    for_each_stmt(&function.body, &mut |stmt| match *stmt {
        Stmt::Alloc { pointer, len } if function.vars[pointer].ty.space() == Some(Space::Warp) => {
            buffers.push((pointer, len as i64));
        }
        _ => {}
    });
    let Some(launch) = function.launch.filter(|_| !buffers.is_empty()) else {
        return Ok(Outcome::Unchanged);
    };
    let (bounds, divergence) =
        (context.analysis::<Bounds>(function), context.analysis::<Divergence>(function));
    let mut uses = find_uses(function, launch, &bounds, &divergence);
    let (mut layouts, mut spilled) = (FxHashMap::default(), Vec::new());
    for (buffer, len) in buffers {
        let tag = function.vars[buffer].ty.scope().and_then(|scope| scope.tag.clone());
        match Layout::find(len, &uses.remove(&buffer).unwrap_or_default()) {
            Some(layout) => {
                layouts.insert(
                    rescope(function, &[buffer], &Scope { space: Space::Local, tag })[0],
                    layout,
                );
            }
            None => {
                let scope =
                    Scope { space: Space::Shared, tag: tag.or(Scope::volatile_shared().tag) };
                spilled.extend(rescope(function, &[buffer], &scope));
            }
        }
    }
    Builder::expand(function, |b, stmt| lower(b, stmt, &layouts, &spilled, launch));
    if !spilled.is_empty() {
        let divergence = Divergence::of(function);
        Fencer { divergence: &divergence, launch, pointers: spilled }.block(&mut function.body)?;
    }
    Ok(Outcome::Changed)
}

/// One use of a warp buffer. Its samples count elements.
enum Use {
    Store(Vec<Sample>),
    /// The samples are left out unless the threads share the unknowns.
    Load {
        result: Var,
        samples: Option<Vec<Sample>>,
    },
    NeedsMemory,
}

fn find_uses(
    function: &Function,
    launch: Launch,
    bounds: &Bounds,
    divergence: &Divergence,
) -> FxHashMap<Var, Vec<Use>> {
    let sampler = Sampler::new(function, bounds, divergence);
    let mut uses = FxHashMap::<Var, Vec<Use>>::default();
    let is_scalar = |var: Var| function.vars[var].ty.lanes() == 1;
    divergence.for_each_stmt(&function.body, &mut |stmt, control: Axes| {
        stmt.uses(|&buffer| {
            if function.vars[buffer].ty.space() != Some(Space::Warp) {
                return;
            }
            uses.entry(buffer).or_default().push(match *stmt {
                Stmt::Store { index, value, .. } if is_scalar(value) => {
                    sampler.sample(&[(index, 1)], &[]).map_or(Use::NeedsMemory, Use::Store)
                }
                Stmt::Let { var, op: Op::Load { index, mask, .. } }
                    if is_scalar(var) && control.is_warp_uniform(launch) =>
                {
                    let known = mask.is_none() && sampler.has_uniform_unknowns(&[(index, 1)]);
                    Use::Load {
                        result: var,
                        samples: known.then(|| sampler.sample(&[(index, 1)], &[])).flatten(),
                    }
                }
                _ => Use::NeedsMemory,
            });
        });
    });
    uses
}

struct Layout {
    run: i64,
    registers: i64,
    /// The loads in which all lanes want the same register, so that one shuffle serves.
    in_step: Vec<Var>,
}

impl Layout {
    fn find(len: i64, uses: &[Use]) -> Option<Self> {
        let owned = |run: &i64| {
            uses.iter().all(|found| match found {
                Use::Store(samples) => samples.iter().all(|at| {
                    at.bytes.div_euclid(*run).rem_euclid(WARP) == i64::from(at.thread) % WARP
                }),
                Use::Load { .. } => true,
                Use::NeedsMemory => false,
            })
        };
        let run = (1..=len.clamp(1, MAX_REGISTERS)).find(owned)?;
        let registers = (len.max(1) + run * WARP - 1) / (run * WARP) * run;
        let register = |at: &Sample| at.bytes / (run * WARP) * run + at.bytes % run;
        let agree = |pair: &[Sample]| {
            pair[0].case != pair[1].case || register(&pair[0]) == register(&pair[1])
        };
        let in_step = uses.iter().filter_map(|found| match found {
            Use::Load { result, samples: Some(samples) } if samples.windows(2).all(agree) => {
                Some(*result)
            }
            _ => None,
        });
        (registers <= MAX_REGISTERS).then(|| Self { run, registers, in_step: in_step.collect() })
    }

    fn register(&self, b: &mut Builder, element: Var) -> Var {
        if self.registers == 1 {
            return b.int_like(element, 0);
        }
        let (row, column) =
            (b.binary_int(Div, element, self.run * WARP), b.binary_int(Rem, element, self.run));
        let first = b.binary_int(Mul, row, self.run);
        b.binary(Add, first, column)
    }

    fn load(
        &self,
        b: &mut Builder,
        result: Var,
        buffer: Var,
        element: Var,
        mask: Option<Var>,
    ) -> Var {
        let element = b.cast(DType::I32, element);
        let (wanted, run) = (self.register(b, element), b.binary_int(Div, element, self.run));
        let mut owner = b.binary_int(Rem, run, WARP);
        if let Some(mask) = mask {
            let own = b.lane_index();
            owner = b.select(mask, owner, own);
        }
        let fetch = |b: &mut Builder, register: Var| {
            let value = b.load(buffer, register, None);
            b.warp_shuffle(value, owner)
        };
        if self.in_step.contains(&result) {
            return fetch(b, wanted);
        }
        let zero = b.int_like(result, 0);
        let value = (0..self.registers).fold(zero, |value, register| {
            let register = b.int(DType::I32, register);
            let (chosen, candidate) = (b.binary(Eq, wanted, register), fetch(b, register));
            b.select(chosen, candidate, value)
        });
        mask.map_or(value, |mask| b.select(mask, value, zero))
    }
}

fn lower(
    b: &mut Builder,
    stmt: Stmt,
    layouts: &FxHashMap<Var, Layout>,
    spilled: &[Var],
    launch: Launch,
) {
    match stmt {
        Stmt::Alloc { pointer, .. } if layouts.contains_key(&pointer) => {
            b.push(Stmt::Alloc { pointer, len: layouts[&pointer].registers as usize });
            // A shuffle reads a register in every lane, also in those that never stored to it.
            let zero = b.int(b.dtype_of(pointer), 0);
            for register in 0..layouts[&pointer].registers {
                let register = b.int(DType::I32, register);
                b.store(pointer, register, zero);
            }
        }
        Stmt::Store { pointer, index, value, mask } if layouts.contains_key(&pointer) => {
            let index = layouts[&pointer].register(b, index);
            b.push(Stmt::Store { pointer, index, value, mask });
        }
        Stmt::Let { var, op: Op::Load { pointer, index, mask } }
            if layouts.contains_key(&pointer) =>
        {
            let value = layouts[&pointer].load(b, var, pointer, index, mask);
            b.push(Stmt::Let { var, op: Op::Cast(value) });
        }
        Stmt::Alloc { pointer, len } if spilled.contains(&pointer) => {
            let slices = b.declare_like(pointer);
            b.push(Stmt::Alloc {
                pointer: slices,
                len: len * launch.thread_count().div_ceil(WARP_SIZE) as usize,
            });
            let rank = b.thread_rank();
            let warp = b.binary_int(Div, rank, WARP);
            let index = b.binary_int(Mul, warp, len as i64);
            b.push(Stmt::Let { var: pointer, op: Op::Offset { pointer: slices, index } });
        }
        _ => b.push(stmt),
    }
}

/// Puts a warp barrier after each use of the buffers that moved to shared memory.
struct Fencer<'a> {
    divergence: &'a Divergence,
    launch: Launch,
    pointers: Vec<Var>,
}

/// What a statement does to those buffers.
#[derive(Clone, Copy, Default)]
struct Effects {
    reads: bool,
    writes: bool,
}

impl Fencer<'_> {
    fn block(&mut self, block: &mut Vec<Stmt>) -> Result<()> {
        for mut stmt in std::mem::take(block) {
            let branches = matches!(stmt, Stmt::If { .. } | Stmt::For { .. });
            if branches && self.divergence.of_control(&stmt).is_warp_uniform(self.launch) {
                stmt.try_blocks_mut(|inner| self.block(inner))?;
                block.push(stmt);
                continue;
            }
            let Effects { reads, writes } = self.effects(&stmt);
            if reads && writes {
                return Err(Error::Compile(
                    "warp memory is read and written in a call, or under control flow that divides a warp".into(),
                ));
            }
            block.push(stmt);
            block.extend((reads || writes).then_some(Stmt::WarpBarrier));
        }
        Ok(())
    }

    fn effects(&mut self, stmt: &Stmt) -> Effects {
        let mut effects = Effects::default();
        for_each_stmt(std::slice::from_ref(stmt), &mut |stmt| {
            let mut touches = false;
            stmt.uses(|var| touches |= self.pointers.contains(var));
            match *stmt {
                _ if !touches => {}
                Stmt::Let { op: Op::Load { .. }, .. } => effects.reads = true,
                Stmt::Let { var, .. } => self.pointers.push(var),
                Stmt::Store { .. } => effects.writes = true,
                _ => effects = Effects { reads: true, writes: true },
            }
        });
        effects
    }
}
