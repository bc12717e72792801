//! Cuts a long recurrence that is linear in its state into chunks, where each step would otherwise wait for the last.
//!
//! All chunks first run side by side from a state of zero, and find the factor by which a state would pass
//! through each. One step for each chunk then gives the true state at its end. From those, all run again,
//! unless the steps only add.
//!
//! A GPU gives each chunk a team of threads. A CPU's chunks are so short that they need not carry their rounding errors.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{BinaryOp, DType, Kind, ReduceOp, UnaryOp};
use crate::index::{
    Action, ArrayId, Axis, Expr, Exprs, Formula, Memo, Node, Statement, replacing_reads,
};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::rewrite::whole::{Whole, inherit};

/// Fewer steps than this take less time than the further launches.
const FEWEST_STEPS: usize = 2048;

/// A GPU takes more sequences than this for each multiprocessor as they are, since a team of threads shares each.
const FEW_SEQUENCES: usize = 8;

/// The fewest steps of its chunks.
const GPU_STEPS: usize = 256;

/// A CPU shares out more chains than this as they are, unless a chunk needs only one pass.
const FEW_CHAINS: usize = 3;

/// The steps of its chunks.
const CPU_STEPS: usize = 64;

pub fn scan_in_chunks(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    for statement in std::mem::take(&mut formula.statements) {
        match Scan::of(formula, &statement, model) {
            Some(mut scan) => {
                let mut statement = statement;
                if matches!(model.machine, Machine::Cpu(_)) && !scan.is_sum {
                    scan.store_dear_parts(formula, &mut statement);
                }
                scan.push(formula, &statement);
                inherit(provenance, formula, statement.target);
            }
            None => formula.statements.push(statement),
        }
    }
}

/// How a value depends on the state: by a `factor`, where the state `passes` all selections on the way.
#[derive(Clone, Copy)]
struct Gain {
    factor: Expr,
    passes: Expr,
}

struct Scan {
    axis: usize,
    is_reversed: bool,
    /// The steps of a chunk.
    length: usize,
    /// Where those go among the axes, which is after the chunks.
    place: usize,
    gain: Gain,
    /// Whether each step only adds to the state.
    is_sum: bool,
}

impl Scan {
    fn of(formula: &mut Formula, statement: &Statement, model: &Model) -> Option<Self> {
        let is_count = formula.arrays[statement.target].dtype == DType::I64;
        if statement.action != Action::Recur
            || !is_count && !formula.has_full_precision(statement.target)
            || statement.axes.len() >= crate::base::MAX_RANK
        {
            return None;
        }
        let [steps] = &formula.steps_of(statement)[..] else { return None };
        let moving = Vec::from_iter((0..steps.len()).filter(|&axis| steps[axis] != Some(0)));
        let [axis] = moving[..] else { return None };
        let step = steps[axis].filter(|step| step.abs() == 1)?;
        let domain = formula.domain(statement);
        let count = Some(domain[axis]).filter(|&count| count >= FEWEST_STEPS)?;
        let mut reads = formula.exprs.loads(&[statement.value]).into_iter();
        let (_, before) = reads.find(|it| it.0 == statement.target)?;
        let (exists, state) =
            (formula.inside(statement.target, &before), formula.load(statement.target, &before));
        let (exprs, always) = (&mut formula.exprs, statement.guard);
        let one = exprs.float(1.0);
        let gain = if is_count {
            let term = exprs.sub(statement.value, state);
            let only_adds = exprs.loads(&[term]).iter().all(|it| it.0 != statement.target);
            only_adds.then_some(Gain { factor: one, passes: always })?
        } else {
            gain(exprs, statement.value, statement.target)?
        };
        let is_sum = [one, exprs.guarded(exists, one)].contains(&gain.factor);
        let length = match model.machine {
            Machine::Cuda(gpu) => {
                let sequences = formula.points(statement) / count;
                (sequences <= FEW_SEQUENCES * gpu.multiprocessors).then_some(())?;
                count.isqrt().next_power_of_two().max(GPU_STEPS)
            }
            Machine::Cpu(_) => {
                let is_last = domain[axis + 1..].iter().all(|&extent| extent == 1);
                let pays = !is_count && (is_sum || formula.points(statement) / count <= FEW_CHAINS);
                (is_last && pays).then_some(())?;
                CPU_STEPS
            }
        };
        Some(Self { axis, is_reversed: step == 1, length, place: axis + 1, gain, is_sum })
    }

    /// Stores the dear functions in each step, which all passes need. They cannot be of the state.
    fn store_dear_parts(&mut self, formula: &mut Formula, statement: &mut Statement) {
        const DEAR: usize = 12;
        let (vars, name) =
            (formula.vars(&statement.axes), formula.arrays[statement.target].name.clone());
        let (mut open, mut memo) = (vec![statement.value], Memo::default());
        let mut seen = FxHashSet::default();
        while let Some(part) = open.pop() {
            if !seen.insert(part) {
                continue;
            } else if formula.exprs.cost(part) < DEAR {
                open.extend(formula.exprs.node(part).children());
                continue;
            }
            let used = formula.exprs.vars(part).iter();
            let (axes, roots) = formula.over_only(&statement.axes, used.clone(), &[part]);
            let stored = formula.define(&format!("{name}.part"), axes, roots[0]);
            memo.insert(part, formula.load(stored, &Vec::from_iter(used.map(|at| vars[at]))));
        }
        for root in [&mut statement.value, &mut self.gain.factor, &mut self.gain.passes] {
            *root = formula.exprs.rewrite(*root, &mut memo, &mut |_, _| None);
        }
    }

    fn push(&self, formula: &mut Formula, statement: &Statement) {
        let (axis, name) = (self.axis, formula.arrays[statement.target].name.clone());
        let (extent, last) =
            (statement.axes[axis].extent, formula.exprs.int(self.length as i64 - 1));
        let step = Axis { name: "step", extent: formula.exprs.int(self.length as i64) };
        let mut chunks = statement.axes.clone();
        chunks[axis] = Axis { name: "chunk", extent: formula.exprs.parts(extent, self.length) };

        let dtype = formula.arrays[statement.target].dtype;
        let zero = formula.exprs.zero(dtype.kind());
        let locals = self.run(formula, statement, (&chunks, step), |_, _| zero);
        let mut end = formula.vars(&chunks);
        end.insert(self.place, last);
        let local = formula.load(locals, &end);
        let through =
            (!self.is_sum).then(|| self.through(formula, statement, (&chunks, step), &name));

        let ends = formula.declare(
            &format!("{name}.end"),
            dtype,
            chunks.iter().map(|it| it.extent).collect(),
        );
        let start = |formula: &mut Formula, mut chunk: Vec<Expr>| {
            chunk[axis] = formula.exprs.linear(&[(chunk[axis], 1)], -1);
            formula.load(ends, &chunk)
        };
        let chunk = formula.vars(&chunks);
        let state = start(formula, chunk);
        let value = match through {
            Some(through) => through.after(&mut formula.exprs, state, local),
            None => formula.exprs.add(state, local),
        };
        formula.statements.push(Statement {
            target: ends,
            axes: chunks.clone(),
            value,
            ..statement.clone()
        });

        let mut place = formula.vars(&statement.axes);
        let time = self.mirrored(&mut formula.exprs, place[axis], extent);
        place[axis] = formula.exprs.quotient(time, self.length as i64);
        let chunk = place.clone();
        place.insert(self.place, formula.exprs.remainder(time, self.length as i64));
        let value = if self.is_sum {
            let (own, totals) = (
                formula.load(locals, &place),
                [start(formula, chunk.clone()), formula.load(ends, &chunk)],
            );
            place[self.place] = last;
            let whole = formula.load(locals, &place);
            joined(&mut formula.exprs, [own, whole], totals)
        } else {
            let states = self.run(formula, statement, (&chunks, step), start);
            formula.load(states, &place)
        };
        formula.statements.push(Statement { action: Action::Define, value, ..statement.clone() });
    }

    fn mirrored(&self, exprs: &mut Exprs, time: Expr, extent: Expr) -> Expr {
        if self.is_reversed { exprs.linear(&[(extent, 1), (time, -1)], -1) } else { time }
    }

    /// The point of `statement` at one step of a chunk.
    fn point(
        &self,
        exprs: &mut Exprs,
        statement: &Statement,
        mut chunk: Vec<Expr>,
        step: Expr,
    ) -> Vec<Expr> {
        let time = exprs.linear(&[(chunk[self.axis], self.length as i64), (step, 1)], 0);
        chunk[self.axis] = self.mirrored(exprs, time, statement.axes[self.axis].extent);
        chunk
    }

    /// Appends the recurrence for all chunks side by side, each from the state that `start` gives for it.
    fn run(
        &self,
        formula: &mut Formula,
        statement: &Statement,
        (chunks, step): (&[Axis], Axis),
        start: impl Fn(&mut Formula, Vec<Expr>) -> Expr,
    ) -> ArrayId {
        let (mut axes, name) = (chunks.to_vec(), formula.arrays[statement.target].name.clone());
        axes.insert(self.place, step);
        let target = formula.declare(
            &format!("{name}.chunk"),
            formula.arrays[statement.target].dtype,
            axes.iter().map(|it| it.extent).collect(),
        );
        let (mut before, mut chunk) = (formula.vars(&axes), formula.vars(&axes));
        let step = chunk.remove(self.place);
        before[self.place] = formula.exprs.linear(&[(step, 1)], -1);
        let (exists, previous) = (formula.inside(target, &before), formula.load(target, &before));
        let first = start(formula, chunk.clone());
        let exprs = &mut formula.exprs;
        let (state, point) =
            (exprs.select(exists, previous, first), self.point(exprs, statement, chunk, step));
        let value = exprs.substitute(statement.value, &point);
        let value =
            replacing_reads(exprs, |_, array, _| (array == statement.target).then_some(state))(
                value,
            );
        formula.statements.push(Statement { target, axes, value, ..statement.clone() });
        target
    }

    /// Appends what each chunk does to the state that it starts from.
    fn through(
        &self,
        formula: &mut Formula,
        statement: &Statement,
        (chunks, step): (&[Axis], Axis),
        name: &str,
    ) -> Through {
        let axes = [chunks, &[step]].concat();
        let mut chunk = formula.vars(&axes);
        let (step, exprs) = (chunk.pop().expect("it has the step"), &mut formula.exprs);
        let point = self.point(exprs, statement, chunk, step);
        let [factor, passes] =
            [self.gain.factor, self.gain.passes].map(|root| exprs.substitute(root, &point));
        let [zero, one, minus] = [0.0, 1.0, -1.0].map(|value| exprs.float(value));
        let (size, is_negative) = (exprs.unary(UnaryOp::Abs, factor), exprs.less(factor, zero));
        let (log, sign) = (exprs.unary(UnaryOp::Ln, size), exprs.select(is_negative, minus, one));
        let (sign, always) = (exprs.guarded(passes, sign), exprs.bool(true));
        let fold = |formula: &mut Formula, what, op, guard, value| {
            let name = format!("{name}.{what}");
            let array = formula.reduce(&name, op, axes.clone(), chunks.len(), guard, value);
            formula.load_in_place(array)
        };
        let sign = fold(formula, "sign", ReduceOp::Prod, always, sign);
        // A plain product will do if it is in range, and so small that its error fades.
        let product = fold(formula, "product", ReduceOp::Prod, always, size);
        let exprs = &mut formula.exprs;
        let [least, most] = [1e-30, 0.5].map(|value| exprs.float(value));
        let tests = [exprs.less(least, product), exprs.less(product, most)];
        let fades = exprs.all(tests);
        let fades = formula.define_as(&format!("{name}.fades"), DType::I32, chunks.to_vec(), fades);
        let (fades, none) = (formula.load_in_place(fades), formula.exprs.int(0));
        let lasts = formula.exprs.equal(fades, none);
        let sum = fold(formula, "gain", ReduceOp::Sum, lasts, log);
        let plain = formula.exprs.unary(UnaryOp::Ln, product);
        let log = formula.exprs.select(lasts, sum, plain);
        Through { log, sign }
    }
}

/// A running sum, from its `own` part of a chunk's `whole`, and the sums at that chunk's ends. The `end` has rounded
/// differently, so the result stays on its own side of that, and never moves against the sign of a term.
fn joined(exprs: &mut Exprs, [own, whole]: [Expr; 2], [start, end]: [Expr; 2]) -> Expr {
    let rough = exprs.add(start, own);
    if exprs.kind(rough) == Kind::Int {
        return rough;
    }
    let pairs = [[own, whole, end, rough], [whole, own, rough, end]];
    let is_past = pairs.into_iter().fold(exprs.equal(own, whole), |any, [a, b, c, d]| {
        let tests = [exprs.less(a, b), exprs.less(c, d)];
        let both = exprs.all(tests);
        exprs.or(any, both)
    });
    exprs.select(is_past, end, rough)
}

/// The product of a chunk's factors. As a sum of logarithms it cannot overflow, and is exact near 1.
struct Through {
    log: Expr,
    /// 0 if a selection drops the state.
    sign: Expr,
}

impl Through {
    /// The state after a chunk, given that before it, and the `local` one that it reaches from zero.
    fn after(&self, exprs: &mut Exprs, state: Expr, local: Expr) -> Expr {
        let [zero, half, infinity] = [0.0, 0.5, f64::INFINITY].map(|value| exprs.float(value));
        let excess = exprs.unary(UnaryOp::Expm1, self.log);
        let change = exprs.mul(state, excess);
        let near = exprs.add(state, change);
        // The whole product could leave the range of a float, and the state bring it back.
        let root = exprs.mul(self.log, half);
        let root = exprs.unary(UnaryOp::Exp, root);
        let far = exprs.mul(state, root);
        let far = exprs.mul(far, root);
        let [distance, size] = [self.log, state].map(|value| exprs.unary(UnaryOp::Abs, value));
        let is_near = exprs.less(distance, half);
        let scaled = exprs.select(is_near, near, far);
        // Step by step, zero stays zero, and infinity stays infinite unless a factor is zero.
        let (is_zero, is_infinite) = (exprs.equal(state, zero), exprs.equal(size, infinity));
        let has_no_zero = exprs.less(distance, infinity);
        let stays = exprs.and(is_infinite, has_no_zero);
        let stays = exprs.or(stays, is_zero);
        let passed = exprs.select(stays, state, scaled);
        let passed = exprs.mul(passed, self.sign);
        let (sum, is_dropped) = (exprs.add(passed, local), exprs.equal(self.sign, zero));
        exprs.select(is_dropped, local, sum)
    }
}

/// How `value` depends on its read of `state`, if it is linear in that.
fn gain(exprs: &mut Exprs, value: Expr, state: ArrayId) -> Option<Gain> {
    let none = Gain { factor: exprs.float(0.0), passes: exprs.bool(false) };
    let mut gains = FxHashMap::<Expr, Gain>::default();
    for expr in exprs.reachable(&[value]) {
        let node = exprs.node(expr).clone();
        let below = Vec::from_iter(node.children().iter().map(|child| gains.get(child).copied()));
        let gain = match (node, &below[..]) {
            (Node::Load { array, .. }, _) if array == state => {
                Gain { factor: exprs.float(1.0), passes: exprs.bool(true) }
            }
            _ if below.iter().all(Option::is_none) => continue,
            (Node::Unary(UnaryOp::Neg, _), &[Some(a)])
            | (Node::Binary(BinaryOp::Sub, ..), &[None, Some(a)]) => {
                Gain { factor: exprs.unary(UnaryOp::Neg, a.factor), ..a }
            }
            (
                Node::Binary(BinaryOp::Add | BinaryOp::Sub, ..),
                &[Some(a), None] | &[None, Some(a)],
            ) => a,
            (Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), ..), &[Some(a), Some(b)]) => Gain {
                factor: exprs.binary(op, a.factor, b.factor),
                passes: exprs.or(a.passes, b.passes),
            },
            (Node::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), _, by), &[Some(a), None])
            | (Node::Binary(op @ BinaryOp::Mul, by, _), &[None, Some(a)]) => {
                let scaled = exprs.binary(op, a.factor, by);
                Gain { factor: exprs.guarded(a.passes, scaled), ..a }
            }
            (Node::Select { condition, .. }, &[None, a, b]) => {
                let [a, b] = [a, b].map(|branch| branch.unwrap_or(none));
                let factor = exprs.select(condition, a.factor, b.factor);
                Gain { factor, passes: exprs.select(condition, a.passes, b.passes) }
            }
            _ => return None,
        };
        gains.insert(expr, gain);
    }
    gains.get(&value).copied()
}
