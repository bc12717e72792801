//! Puts a barrier between any two accesses to shared memory in which different threads may touch
//! one byte, unless both read. That includes accesses in successive iterations of a loop.
//!
//! Each barrier goes as late as it can and as far outside loops and branches as it can. Barriers
//! that are there already stay, and count. One that would be under divergent control flow is an
//! error. `shared.volatile` memory is left to its own warp barriers, and a `private` loop gets none.

mod access;

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{FunctionContext, Outcome};
use crate::base::{Error, Result};
use crate::ir::{
    Bounds, COPY_BYTES, Divergence, Function, Hopper, LoopKind, Op, Pointers, Sampler, Scope,
    Signatures, Space, Stmt, Var, any_stmt,
};
use access::Access;

pub(super) fn run(function: &mut Function, context: &mut FunctionContext) -> Result<Outcome> {
    let threads = function.launch.map_or(1, |launch| launch.thread_count());
    if threads == 1
        || !any_stmt(
            &function.body,
            |stmt| matches!(stmt, Stmt::Alloc { pointer, .. } if is_planned(function, *pointer)),
        )
    {
        return Ok(Outcome::Unchanged);
    }
    let (bounds, divergence, pointers) =
        (context.analysis(function), context.analysis(function), context.analysis(function));
    let sampler = Sampler::new(function, &bounds, &divergence);
    let mut body = function.body.clone();
    let mut planner = Planner {
        function,
        signatures: context.signatures(),
        bounds: &bounds,
        divergence: &divergence,
        pointers: &pointers,
        sampler,
        accesses: Vec::new(),
        verdicts: RefCell::default(),
        guards: Vec::new(),
        private: false,
        inserted: false,
    };
    planner.block(&mut body, false, false)?;
    let outcome = Outcome::changed_if(planner.inserted);
    function.body = body;
    Ok(outcome)
}

fn is_planned(function: &Function, pointer: Var) -> bool {
    let ty = &function.vars[pointer].ty;
    ty.space() == Some(Space::Shared) && ty.scope() != Some(&Scope::volatile_shared())
}

/// Accesses, by their number.
#[derive(Clone, Default)]
struct Set {
    reads: Vec<usize>,
    writes: Vec<usize>,
}

impl Set {
    fn add(&mut self, other: &Self) {
        self.reads.extend(&other.reads);
        self.writes.extend(&other.writes);
    }
}

/// What the code around a statement or block needs to know of it.
#[derive(Default)]
struct Summary {
    /// The accesses that can be reached without passing a barrier.
    head: Set,
    /// The accesses after which the end can be reached without passing one.
    tail: Set,
    /// Whether every path through it has a barrier.
    synchronises: bool,
}

impl Summary {
    fn barrier() -> Self {
        Self { synchronises: true, ..Self::default() }
    }

    fn append(&mut self, next: &Self) {
        if !self.synchronises {
            self.head.add(&next.head);
        }
        if next.synchronises {
            self.tail = Set::default();
        }
        self.tail.add(&next.tail);
        self.synchronises |= next.synchronises;
    }
}

/// A statement that touches shared memory or synchronises.
struct Item {
    position: usize,
    summary: Summary,
    barrier_before: bool,
}

struct Planner<'a> {
    function: &'a Function,
    signatures: &'a Signatures,
    bounds: &'a Bounds,
    divergence: &'a Divergence,
    pointers: &'a Pointers,
    sampler: Sampler<'a>,
    accesses: Vec<Access>,
    verdicts: RefCell<FxHashMap<(usize, usize), bool>>,
    /// The conditions of the enclosing branches.
    guards: Vec<(Var, bool)>,
    /// Whether a loop around this code has promised that threads exchange nothing.
    private: bool,
    inserted: bool,
}

impl Planner<'_> {
    fn block(&mut self, block: &mut Vec<Stmt>, repeats: bool, divergent: bool) -> Result<Summary> {
        let mut items = Vec::new();
        for (position, stmt) in block.iter_mut().enumerate() {
            if let Some(summary) = self.stmt(stmt, divergent)? {
                items.push(Item { position, summary, barrier_before: false });
            }
        }
        while let Some(item) = self.first_hazard(&items, repeats) {
            items[item].barrier_before = true;
        }
        // A barrier for the way round a loop can make an earlier choice needless.
        for item in (0..items.len()).filter(|_| repeats) {
            if std::mem::take(&mut items[item].barrier_before) {
                items[item].barrier_before = self.first_hazard(&items, repeats).is_some();
            }
        }
        for item in items.iter().rev().filter(|item| item.barrier_before) {
            if divergent {
                return Err(Error::Compile(
                    "threads exchange shared memory under divergent control flow, where no barrier can go".into(),
                ));
            }
            block.insert(item.position, Stmt::Barrier);
            self.inserted = true;
        }
        let mut whole = Summary::default();
        for item in &items {
            if item.barrier_before {
                whole.append(&Summary::barrier());
            }
            whole.append(&item.summary);
        }
        Ok(whole)
    }

    /// The first item that needs a barrier before it, going through a loop's body twice.
    fn first_hazard(&self, items: &[Item], repeats: bool) -> Option<usize> {
        let mut so_far = Summary::barrier();
        items.iter().enumerate().cycle().take(items.len() << u8::from(repeats)).find_map(
            |(index, item)| {
                if item.barrier_before {
                    so_far = Summary::barrier();
                }
                let hazard = self.conflict(&so_far.tail, &item.summary.head);
                so_far.append(&item.summary);
                hazard.then_some(index)
            },
        )
    }

    fn conflict(&self, earlier: &Set, later: &Set) -> bool {
        let meet = |a: usize, b: usize| {
            let mut verdicts = self.verdicts.borrow_mut();
            *verdicts
                .entry((a, b))
                .or_insert_with(|| self.accesses[a].meets(&self.accesses[b], &self.sampler))
        };
        let any = |first: &[usize], second: &[usize]| {
            second.iter().any(|&b| first.iter().any(|&a| meet(a, b)))
        };
        !self.private
            && (any(&earlier.writes, &later.reads)
                || any(&earlier.reads, &later.writes)
                || any(&earlier.writes, &later.writes))
    }

    fn stmt(&mut self, stmt: &mut Stmt, divergent: bool) -> Result<Option<Summary>> {
        let divergent = divergent || !self.divergence.of_control(stmt).is_uniform();
        let mut touched = Set::default();
        match *stmt {
            Stmt::Barrier => return Ok(Some(Summary::barrier())),
            Stmt::For { start, end, kind, ref mut body, .. } => {
                let outer = self.private;
                self.private |= kind == LoopKind::Private;
                let (start, end) = (self.bounds.get(start), self.bounds.get(end));
                let mut summary =
                    self.block(body, start.min.saturating_add(1) < end.max, divergent)?;
                self.private = outer;
                summary.synchronises &= start.max < end.min;
                return Ok(Some(summary));
            }
            Stmt::If { condition, ref mut then, ref mut otherwise } => {
                return self.branches(condition, [then, otherwise], divergent).map(Some);
            }
            Stmt::Let { var, op: Op::Load { pointer, index, mask } } => {
                self.element(&mut touched, [pointer, index, var], mask, false)
            }
            Stmt::Store { pointer, index, value, mask } => {
                self.element(&mut touched, [pointer, index, value], mask, true)
            }
            Stmt::Call { ref function, ref args } => {
                for (&arg, param) in args.iter().zip(&self.signatures[function].params) {
                    if is_planned(self.function, arg) {
                        self.anywhere(&mut touched, arg, !param.is_read_only());
                    }
                }
            }
            Stmt::StartCopy { to, .. } if is_planned(self.function, to) => {
                let (origin, guards) = (self.pointers.get(to).clone(), self.guards.clone());
                let access =
                    Access::new(origin, Some(COPY_BYTES as i64), true, guards, self.bounds);
                self.record(&mut touched, access);
            }
            // A thread gets elements that others point at.
            Stmt::LoadMatrix { line, .. } if is_planned(self.function, line) => {
                self.anywhere(&mut touched, line, false)
            }
            Stmt::Hopper { op, ref args } => {
                for &at in op.in_panels() {
                    self.anywhere(&mut touched, args[at], op == Hopper::StartBulkCopy);
                }
            }
            _ => {}
        }
        let idle = touched.reads.is_empty() && touched.writes.is_empty();
        Ok((!idle).then(|| Summary { head: touched.clone(), tail: touched, synchronises: false }))
    }

    fn branches(
        &mut self,
        condition: Var,
        branches: [&mut Vec<Stmt>; 2],
        divergent: bool,
    ) -> Result<Summary> {
        let mut either = Summary::barrier();
        for (branch, truth) in branches.into_iter().zip([true, false]) {
            self.guards.push((condition, truth));
            let summary = self.block(branch, false, divergent)?;
            self.guards.pop();
            // Threads that disagree on the condition run both branches at once.
            if !self.divergence.get(condition).is_uniform()
                && self.conflict(&either.head, &summary.head)
            {
                return Err(Error::Compile(
                    "the two sides of a divergent branch race on shared memory".into(),
                ));
            }
            either.head.add(&summary.head);
            either.tail.add(&summary.tail);
            either.synchronises &= summary.synchronises;
        }
        Ok(either)
    }

    fn element(
        &mut self,
        set: &mut Set,
        [pointer, index, value]: [Var; 3],
        mask: Option<Var>,
        writes: bool,
    ) {
        if !is_planned(self.function, pointer) {
            return;
        }
        let ty = |var: Var| &self.function.vars[var].ty;
        let lanes = if ty(index).lanes() > 1 { 1 } else { ty(value).lanes() };
        let width = i64::from(lanes) * ty(value).dtype().size() as i64;
        let guards = self.guards.iter().copied().chain(mask.map(|mask| (mask, true))).collect();
        self.record(
            set,
            Access::new(
                self.pointers.element(pointer, index),
                Some(width),
                writes,
                guards,
                self.bounds,
            ),
        );
    }

    /// An access to any part of the buffer that `pointer` points into.
    fn anywhere(&mut self, set: &mut Set, pointer: Var, writes: bool) {
        let origin = self.pointers.get(pointer).clone();
        self.record(set, Access::new(origin, None, writes, Vec::new(), self.bounds));
    }

    fn record(&mut self, set: &mut Set, access: Access) {
        if access.writes { &mut set.writes } else { &mut set.reads }.push(self.accesses.len());
        self.accesses.push(access);
    }
}
