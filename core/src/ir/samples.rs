//! Works out which addresses each thread of a block may touch, by trying every case.
//!
//! A block has few threads and a tile few iterations, so trying them all is cheap, and it is exact
//! for any arithmetic on indices. Whatever is not arithmetic on thread indices, such as a loop
//! counter, is an unknown that takes each value within its bounds.

use rustc_hash::FxHashMap;

use super::{Bounds, Divergence, Function, Op, Stmt, Var, for_each_stmt};
use crate::base::{BinaryOp, DType, IdVec, Scalar, UnaryOp};

/// The most combinations of a thread and values of the unknowns that are tried.
const MAX_SAMPLES: i128 = 1 << 18;
const MAX_EXPRESSION_DEPTH: usize = 64;

/// One thread's address in one case.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Numbers the combination of values that the unknowns have.
    pub case: u32,
    pub thread: u32,
    pub bytes: i64,
}

/// Samples the addresses of one kernel.
pub struct Sampler<'a> {
    function: &'a Function,
    bounds: &'a Bounds,
    divergence: &'a Divergence,
    definitions: IdVec<Var, Option<Op>>,
}

/// The variables that an address depends on, each after its operands.
#[derive(Clone, Default)]
struct Slice {
    order: Vec<Var>,
    positions: FxHashMap<Var, usize>,
    unknowns: Vec<Var>,
}

impl<'a> Sampler<'a> {
    pub fn new(function: &'a Function, bounds: &'a Bounds, divergence: &'a Divergence) -> Self {
        let mut definitions = function.vars.map(|_| None);
        let whole = |var: Var| {
            !function.vars[var].ty.dtype().is_float() && function.vars[var].ty.lanes() == 1
        };
        for_each_stmt(&function.body, &mut |stmt| {
            let Stmt::Let { var, op } = stmt else { return };
            let mut exact = whole(*var);
            op.operands(|&operand| exact &= whole(operand));
            exact &= match op {
                // It has fewer values than what it is the remainder of, so it is the better unknown.
                Op::Binary(BinaryOp::Rem, ..) => !divergence.get(*var).is_uniform(),
                Op::Unary(..)
                | Op::Binary(..)
                | Op::Cast(_)
                | Op::Select { .. }
                | Op::ThreadIndex(_) => true,
                _ => false,
            };
            if exact {
                definitions[*var] = Some(op.clone());
            }
        });
        Self { function, bounds, divergence, definitions }
    }

    /// Whether all threads of a block agree on each unknown that `steps` depend on.
    pub fn has_uniform_unknowns(&self, steps: &[(Var, i64)]) -> bool {
        self.slice(steps).unknowns.iter().all(|&var| self.divergence.get(var).is_uniform())
    }

    /// Every distance that `steps` may add up to, in a thread where each of `guards` has its truth
    /// value, ordered by case and thread. `None` if there are too many.
    pub fn sample(&self, steps: &[(Var, i64)], guards: &[(Var, bool)]) -> Option<Vec<Sample>> {
        let mut slice = self.slice(steps);
        let mut usable = Vec::new();
        guards.iter().for_each(|&guard| self.add_guard(&mut slice, guard, &mut usable, 0));
        let threads = self.function.launch?.thread_count();
        let count = slice.unknowns.iter().try_fold(i128::from(threads), |count, &var| {
            Some(count * self.choices(var)).filter(|&count| count <= MAX_SAMPLES)
        })? as usize;
        let columns = self.evaluate(&slice, count);
        let column = |var: Var| columns[slice.positions[&var]].as_slice();
        let steps: Vec<_> = steps.iter().map(|&(index, size)| (column(index), size)).collect();
        let guards: Vec<_> =
            usable.into_iter().map(|(guard, truth)| (column(guard), truth)).collect();
        let sample = |row: usize| Sample {
            case: row as u32 / threads,
            thread: row as u32 % threads,
            bytes: steps
                .iter()
                .fold(0, |sum, (index, size)| index[row].saturating_mul(*size).saturating_add(sum)),
        };
        let passes = |&row: &usize| guards.iter().all(|(guard, truth)| (guard[row] != 0) == *truth);
        Some((0..count).filter(passes).map(sample).collect())
    }

    fn choices(&self, unknown: Var) -> i128 {
        let range = self.bounds.get(unknown);
        (i128::from(range.max) - i128::from(range.min) + 1).max(1)
    }

    fn slice(&self, steps: &[(Var, i64)]) -> Slice {
        let mut slice = Slice::default();
        steps.iter().for_each(|&(index, _)| self.add(&mut slice, index, 0));
        slice
    }

    fn add(&self, slice: &mut Slice, var: Var, depth: usize) {
        if slice.positions.contains_key(&var) {
            return;
        }
        match &self.definitions[var] {
            _ if self.bounds.constant(var).is_some() => {}
            Some(op) if depth < MAX_EXPRESSION_DEPTH => {
                op.operands(|&operand| self.add(slice, operand, depth + 1))
            }
            _ => slice.unknowns.push(var),
        }
        slice.positions.insert(var, slice.order.len());
        slice.order.push(var);
    }

    /// Keeps the parts of a guard that need no further unknowns. Leaving one out only adds samples.
    fn add_guard(
        &self,
        slice: &mut Slice,
        (guard, truth): (Var, bool),
        usable: &mut Vec<(Var, bool)>,
        depth: usize,
    ) {
        let mut wider = slice.clone();
        self.add(&mut wider, guard, 0);
        if wider.unknowns.len() == slice.unknowns.len() {
            *slice = wider;
            usable.push((guard, truth));
        } else if let (&Some(Op::Binary(BinaryOp::And, a, b)), true, ..4) =
            (&self.definitions[guard], truth, depth)
        {
            [a, b]
                .into_iter()
                .for_each(|part| self.add_guard(slice, (part, true), usable, depth + 1));
        }
    }

    /// The value of each variable of `slice` in each of `count` rows.
    fn evaluate(&self, slice: &Slice, count: usize) -> Vec<Vec<i64>> {
        let threads = self
            .function
            .launch
            .map_or([1; 3], |launch| launch.threads)
            .map(|count| count as usize);
        let digits = |first: i64, period: usize, choices: usize| -> Vec<i64> {
            (0..count).map(|row| first + (row / period % choices) as i64).collect()
        };
        let (mut columns, mut period) = (Vec::<Vec<i64>>::new(), threads.iter().product::<usize>());
        for &var in &slice.order {
            let (range, dtype) = (self.bounds.get(var), self.function.vars[var].ty.dtype());
            let column = match &self.definitions[var] {
                _ if range.constant().is_some() => vec![range.min; count],
                &Some(Op::ThreadIndex(dim)) if !slice.unknowns.contains(&var) => {
                    digits(0, threads[..dim as usize].iter().product(), threads[dim as usize])
                }
                Some(op) if !slice.unknowns.contains(&var) => {
                    let mut operands = Vec::new();
                    op.operands(|operand| {
                        operands.push(columns[slice.positions[operand]].as_slice())
                    });
                    (0..count).map(|row| apply(op, dtype, |i| operands[i][row])).collect()
                }
                _ => {
                    let choices = self.choices(var) as usize;
                    period *= choices;
                    digits(range.min, period / choices, choices)
                }
            };
            columns.push(column);
        }
        columns
    }
}

fn apply(op: &Op, dtype: DType, operand: impl Fn(usize) -> i64) -> i64 {
    let value = match *op {
        Op::Binary(BinaryOp::Add, ..) => operand(0).wrapping_add(operand(1)),
        Op::Binary(BinaryOp::Mul, ..) => operand(0).wrapping_mul(operand(1)),
        Op::Binary(op, ..) => op.apply(Scalar::Int(operand(0)), Scalar::Int(operand(1))).int(),
        Op::Unary(op @ (UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not), _) => {
            op.apply(Scalar::Int(operand(0))).int()
        }
        Op::Select { .. } => operand(if operand(0) != 0 { 1 } else { 2 }),
        _ => operand(0),
    };
    Scalar::Int(value).convert(dtype).int()
}
