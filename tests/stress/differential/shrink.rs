//! Makes a failing program as small as it will go.

use optask::__private::Kind;
use optask::DType;

use super::program::{Expr, Op, Program, Source, Value};

/// A program that `fails`, and of which no smaller neighbour does.
pub fn shrink(mut program: Program, fails: impl Fn(&Program) -> bool) -> Program {
    // Each pass goes on from where the last success was, since what came before has just failed.
    let mut start = 0;
    loop {
        let candidates = Vec::from_iter(smaller(&program).into_iter().map(Program::pruned));
        let order = (0..candidates.len()).map(|turn| (start + turn) % candidates.len());
        let mut changed = order.filter(|&at| candidates[at] != program);
        let Some(found) = changed.find(|&at| fails(&candidates[at])) else { return program };
        (start, program) = (found, candidates[found].clone());
    }
}

/// The boldest changes come first.
fn smaller(program: &Program) -> Vec<Program> {
    let mut candidates = Vec::new();
    let mut offer = |change: &dyn Fn(&mut Program)| {
        let mut candidate = program.clone();
        change(&mut candidate);
        candidates.push(candidate);
    };
    offer(&|program| program.differentiated = false);
    offer(&|program| program.tangents = 0);
    offer(&|program| program.plans = None);
    for extent in 0..program.named.len() {
        offer(&|program| program.named[extent] = false);
    }
    for value in 0..program.values.len() {
        offer(&|program| program.results = vec![value]);
    }
    for (extent, &size) in program.extents.iter().enumerate().filter(|(_, size)| **size > 1) {
        for size in [1, size / 2, size - size.div_ceil(8)] {
            offer(&|program| program.extents[extent] = size);
        }
    }
    for position in (0..program.values.len()).rev() {
        for simpler in simpler_values(program, position) {
            offer(&|program| program.values[position] = simpler.clone());
        }
    }
    candidates
}

fn simpler_values(program: &Program, position: usize) -> Vec<Value> {
    let (value, mut values) = (&program.values[position], Vec::new());
    match &value.source {
        Source::Input { .. } if value.dtype.is_float() => {
            values.push(Value { dtype: DType::F32, ..value.clone() })
        }
        Source::Input { .. } => {}
        _ => values.push(Value { source: Source::Input { seed: 0 }, ..value.clone() }),
    }
    if let Source::Formula(formula) = &value.source {
        let mut simpler = [(); 3].map(|()| formula.clone());
        (simpler[0].scatter, simpler[1].joined, simpler[2].coupled) = (None, false, false);
        values.extend(simpler.map(|own| Value { source: Source::Formula(own), ..value.clone() }));
    }
    for (root, expr) in value.roots().into_iter().enumerate() {
        for simpler in simpler_exprs(program, position, expr) {
            let mut value = value.clone();
            *value.roots_mut()[root] = simpler;
            values.push(value);
        }
    }
    values
}

/// `expr` with one node replaced by an operand of its own kind, or by a literal.
fn simpler_exprs(program: &Program, own: usize, expr: &Expr) -> Vec<Expr> {
    let kind = program.kind(expr);
    let mut exprs = vec![match kind {
        Kind::Float => Op::Float(1.0).leaf(),
        Kind::Int => Op::Int(0).leaf(),
        Kind::Bool => Op::Bool(true).leaf(),
    }];
    let escapes = |operand: &Expr| match expr.op {
        Op::Reduce(_, index) | Op::Sort(_, index) => {
            operand.nodes().iter().any(|node| node.op == Op::Index(index))
        }
        _ => false,
    };
    let fits = |operand: &&Expr| program.kind(operand) == kind && !escapes(operand);
    exprs.extend(expr.operands.iter().filter(fits).cloned());
    // A recurrence must keep its step.
    if expr.op == Op::Read(own) {
        return exprs;
    }
    for (position, operand) in expr.operands.iter().enumerate() {
        let needs_read = expr.op == Op::Or && position == 0;
        for simpler in simpler_exprs(program, own, operand) {
            if !needs_read || simpler.op == operand.op {
                let mut expr = expr.clone();
                expr.operands[position] = simpler;
                exprs.push(expr);
            }
        }
    }
    exprs
}
