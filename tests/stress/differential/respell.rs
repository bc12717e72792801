//! Says the same program in other words.

use optask::__private::BinaryOp::{Add, And, Le, Lt, Mul, Sub};
use optask::__private::Kind;
use optask::__private::Reduction::{Prod, Sum};

use super::expressions::{binary, float, int};
use super::program::{Expr, Formula, INDEX_NAMES, Op, Program, Scatter, Source, Value, kind_of};

pub type Respelling = (&'static str, fn(&Program) -> Program);

pub const RESPELLINGS: [Respelling; 7] = [
    ("each `let` inlined", inlined),
    ("its sums flattened", flattened),
    ("each `let` inlined, and its sums flattened", |program| flattened(&inlined(program))),
    ("its sums split", split),
    ("masks for ranges", masked),
    ("an operator for each statement", |program| joined(program, false)),
    ("one operator for all statements", |program| joined(program, true)),
];

/// For each index in scope, the extent that it stays inside, if that is known.
type Indices = Vec<Option<usize>>;

/// `change` sees each expression once it has seen the operands.
fn rewritten(program: &Program, change: &dyn Fn(Expr, &Indices) -> Expr) -> Program {
    fn walk(expr: &Expr, indices: &Indices, change: &dyn Fn(Expr, &Indices) -> Expr) -> Expr {
        let operands = expr.operands.iter().enumerate().map(|(at, operand)| {
            let own = (expr.op.index().is_some() && at == 2).then(|| bound(expr, indices));
            walk(operand, &Vec::from_iter(indices.iter().copied().chain(own)), change)
        });
        change(expr.op.of(operands), indices)
    }
    let (mut program, all) =
        (program.clone(), |axes: &[usize]| axes.iter().copied().map(Some).collect());
    for Value { axes, source, .. } in &mut program.values {
        let Source::Formula(Formula { element, scatter, .. }) = source else { continue };
        *element = walk(element, &all(axes), change);
        if let Some(Scatter { axes, term, guard, .. }) = scatter {
            *guard = walk(guard, &all(axes), change);
            *term = walk(term, &all(axes), change);
        }
    }
    program
}

/// The extent that a reduction's range ends at or before.
fn bound(reduction: &Expr, indices: &Indices) -> Option<usize> {
    let end = &reduction.operands[1];
    match (end.op, &end.operands[..]) {
        (Op::Extent(extent), _) => Some(extent),
        (Op::Binary(Add), [Expr { op: Op::Index(index), .. }, one]) if *one == int(1) => {
            indices[*index]
        }
        _ => None,
    }
}

/// `expr` with `outer` for the indices that were in scope, in a place that has `depth` of them.
fn moved(expr: &Expr, outer: &[Expr], depth: usize) -> Expr {
    let renumbered = |index: usize| index - outer.len() + depth;
    match expr.op {
        Op::Index(index) if index < outer.len() => outer[index].clone(),
        Op::Index(index) => Op::Index(renumbered(index)).leaf(),
        op => {
            let op = match op {
                Op::Reduce(it, index) => Op::Reduce(it, renumbered(index)),
                Op::Sort(it, index) => Op::Sort(it, renumbered(index)),
                _ => op,
            };
            op.of(expr.operands.iter().map(|operand| moved(operand, outer, depth)))
        }
    }
}

fn has_names(expr: &Expr) -> bool {
    let is_named = |node: &&Expr| node.op.index().is_none_or(|index| index < INDEX_NAMES.len());
    expr.nodes().iter().all(is_named)
}

fn inlined(program: &Program) -> Program {
    /// A chain of definitions that are each read twice doubles at every link.
    const MOST_NODES: usize = 100;
    let mut program = program.clone();
    for position in 0..program.values.len() {
        let Value { dtype, source: Source::Formula(formula), .. } =
            program.values[position].clone()
        else {
            continue;
        };
        let is_read = |expr: &Expr| expr.op == Op::Read(position);
        let nodes = program.values.iter().flat_map(Value::roots).flat_map(Expr::nodes);
        // A fallback needs an array to fall off, and a narrow type rounds.
        if formula.scatter.is_some()
            || dtype != kind_of(dtype).dtype(dtype.precision())
            || formula.element.nodes().len() > MOST_NODES
            || nodes.into_iter().any(|node| node.op == Op::Or && is_read(&node.operands[0]))
        {
            continue;
        }
        let candidate = rewritten(&program, &|expr, indices| {
            let is_plain = expr.operands.iter().all(|it| matches!(it.op, Op::Index(_)));
            if is_read(&expr) && is_plain {
                moved(&formula.element, &expr.operands, indices.len())
            } else {
                expr
            }
        });
        if candidate.values.iter().flat_map(Value::roots).all(has_names) {
            program = candidate;
        }
    }
    program.pruned()
}

/// Moves each factor of a sum into it. A sum that is all of another's term shares its `sum(..)`.
fn flattened(program: &Program) -> Program {
    fn times(factor: &Expr, other: &Expr, depth: usize) -> Expr {
        let Op::Reduce(Sum, _) = other.op else {
            return binary(factor.clone(), Mul, other.clone());
        };
        let same = Vec::from_iter((0..depth).map(|index| Op::Index(index).leaf()));
        let term = times(&moved(factor, &same, depth + 1), &other.operands[2], depth + 1);
        other.op.of(other.operands[..2].iter().cloned().chain([term]))
    }
    let flat = rewritten(program, &|expr, indices| match (expr.op, &expr.operands[..]) {
        (Op::Binary(Mul), [factor, sum] | [sum, factor])
            if matches!(sum.op, Op::Reduce(Sum, _)) =>
        {
            times(factor, sum, indices.len())
        }
        _ => expr,
    });
    if flat.values.iter().flat_map(Value::roots).all(has_names) { flat } else { program.clone() }
}

/// Gives each index a sum of its own, and so each term of a sum.
fn split(program: &Program) -> Program {
    rewritten(program, &|expr, _| {
        let (Op::Reduce(Sum, _), [start, end, term]) = (expr.op, &expr.operands[..]) else {
            return expr;
        };
        let over = |term: Expr| expr.op.of([start.clone(), end.clone(), term]);
        match (term.op, &term.operands[..]) {
            (Op::Binary(op @ (Add | Sub)), [a, b]) => binary(over(a.clone()), op, over(b.clone())),
            (Op::Reduce(Sum, _), _) if program.kind(term) == Kind::Float => {
                over(binary(term.clone(), Mul, float(1.0)))
            }
            _ => expr.clone(),
        }
    })
}

fn masked(program: &Program) -> Program {
    rewritten(program, &|expr, indices| {
        let (Op::Reduce(reduction @ (Sum | Prod), index), [start, end, term]) =
            (expr.op, &expr.operands[..])
        else {
            return expr;
        };
        let whole = bound(&expr, indices).map(|extent| [int(0), Op::Extent(extent).leaf()]);
        let Some(whole) = whole.filter(|whole| whole[..] != expr.operands[..2]) else {
            return expr;
        };
        let same = Vec::from_iter((0..index).map(|index| Op::Index(index).leaf()));
        let ([start, end], own) =
            ([start, end].map(|it| moved(it, &same, index + 1)), Op::Index(index).leaf());
        let inside = binary(binary(start, Le, own.clone()), And, binary(own, Lt, end));
        let identity = i64::from(reduction == Prod);
        let identity =
            if program.kind(term) == Kind::Float { float(identity as f32) } else { int(identity) };
        expr.op.of(whole.into_iter().chain([Op::If.of([inside, term.clone(), identity])]))
    })
}

fn joined(program: &Program, is_joined: bool) -> Program {
    let mut program = program.clone();
    for position in 1..program.values.len() {
        // What is not finite where nothing reads it has to stay a temporary.
        let must_join = program.values[position - 1].is_private();
        if let Source::Formula(formula) = &mut program.values[position].source {
            formula.joined = is_joined || must_join;
        }
    }
    program
}
