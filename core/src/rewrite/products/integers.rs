//! Multiplies small integers as floats, which have the register tiles.
//!
//! That is exact, in any order, while no partial sum passes the last whole number before a float's first gap. So a long
//! sum is cut into blocks that stay below it, and those are added as integers.

use rustc_hash::FxHashMap;

use super::{FEWEST_POINTS, depth_of};
use crate::base::{BinaryOp, DType, Kind, ReduceOp, Scalar, UnaryOp};
use crate::index::{
    Action, ArrayId, Axis, Expr, Exprs, Formula, Interval, Memo, Node, Statement, VarSet,
    collect_factors, combine,
};
use crate::plan::cost::model::Model;
use crate::rewrite::fill;
use crate::rewrite::whole::{Whole, inherit};

/// Shorter blocks would cost more to store and add than their products save.
const FEWEST_TERMS: usize = 64;

/// The values of the integer arrays that are defined, which may be far fewer than their type has.
type Known = FxHashMap<ArrayId, Interval>;

pub fn multiply_integers_as_floats(Whole { formula, provenance, .. }: &mut Whole, _: &Model) {
    let mut known = Known::default();
    for statement in std::mem::take(&mut formula.statements) {
        let (target, is_integer) =
            (statement.target, formula.exprs.kind(statement.value) == Kind::Int);
        if is_integer && statement.action == Action::Define {
            let values = bounds(&mut formula.exprs, statement.value, &known);
            let fits = values.within(Interval::of(formula.arrays[target].dtype));
            known.extend((fits && values.is_exact()).then_some((target, values)));
        }
        let is_sum = is_integer && statement.action == Action::Reduce(ReduceOp::Sum);
        match is_sum.then(|| push_as_floats(formula, &statement, &known)).flatten() {
            Some(floats) => {
                inherit(provenance, formula, target);
                provenance[floats].rounds_to = None;
            }
            None => formula.statements.push(statement),
        }
    }
}

/// The bounds of `value`, given the `known` arrays and the floats that are clamped before they are converted.
fn bounds(exprs: &mut Exprs, value: Expr, known: &Known) -> Interval {
    let clamped = exprs.rewrite(value, &mut Memo::default(), &mut |exprs, node| {
        let [min, max] = match *node {
            Node::Load { array, .. } => known.get(&array).map(|it| [it.min, it.max])?,
            Node::Convert(DType::I64, float) if exprs.kind(float) == Kind::Float => {
                let [min, max] = range(exprs, float);
                [min.floor() as i64, max.ceil() as i64]
            }
            _ => return None,
        };
        // A read out of range gives 0, and so does NaN.
        let ([min, max], own) = ([min.min(0), max.max(0)], exprs.make(node.clone()));
        let [min, max] = [min, max].map(|end| exprs.int(end));
        let raised = exprs.binary(BinaryOp::Max, own, min);
        Some(exprs.binary(BinaryOp::Min, raised, max))
    });
    exprs.bounds(clamped)
}

/// Numbers between which a float lies, once they are rounded outwards, unless it is NaN.
fn range(exprs: &Exprs, float: Expr) -> [f64; 2] {
    const ALL: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];
    let (value, bound, is_upper) = match *exprs.node(float) {
        Node::Unary(UnaryOp::Round | UnaryOp::Floor | UnaryOp::Ceil, value) => {
            return range(exprs, value);
        }
        Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) => (a, b, op == BinaryOp::Min),
        // One side of a `clamp`.
        Node::Select { condition, then, otherwise } => match *exprs.node(condition) {
            Node::Binary(BinaryOp::Le, a, b) if [[a, b], [b, a]].contains(&[then, otherwise]) => {
                (otherwise, then, a == then)
            }
            _ => return ALL,
        },
        _ => return ALL,
    };
    let Some(bound) = exprs.as_const(bound).map(Scalar::float) else { return ALL };
    range(exprs, value).map(|end| if is_upper { end.min(bound) } else { end.max(bound) })
}

/// Appends statements that do the work of `sum`, if its terms are small products. Gives the array of the floats' sums.
fn push_as_floats(formula: &mut Formula, sum: &Statement, known: &Known) -> Option<ArrayId> {
    let (rank, depth) = (formula.rank(sum.target), depth_of(formula, sum));
    let ((conditions, term), mut factors) = (formula.exprs.peeled(sum, ReduceOp::Sum), Vec::new());
    collect_factors(&mut formula.exprs, term, &mut factors);
    let is_data =
        |&&it: &&Expr| formula.exprs.reads_memory(it) && formula.exprs.vars(it).meets(depth);
    if factors.iter().filter(is_data).count() < 2 || formula.points(sum) < FEWEST_POINTS {
        return None;
    }
    let size = |&factor: &Expr| {
        let Interval { min, max } = bounds(&mut formula.exprs, factor, known);
        min.unsigned_abs().max(max.unsigned_abs()).max(1) as f64
    };
    let largest: f64 = factors.iter().map(size).product();
    let digits = match formula.precision() {
        DType::F64 => f64::MANTISSA_DIGITS,
        _ => f32::MANTISSA_DIGITS,
    };
    let most_terms = ((1u64 << digits) as f64 / largest) as usize;

    let longest = depth.iter().max_by_key(|&axis| formula.exprs.most(sum.axes[axis].extent))?;
    let (extent, others) = (sum.axes[longest].extent, depth.without(VarSet::of(longest)));
    let (length, most_steps) =
        (formula.exprs.most(extent), most_terms / formula.points_of(sum, others));
    if most_steps == 0 || most_terms < FEWEST_TERMS || sum.axes.len() >= VarSet::MAX_AXES {
        return None;
    }
    // The blocks are a new first axis, and so a batch.
    let blocks = length.div_ceil(most_steps);
    let [count, steps] = [blocks, length.div_ceil(blocks)].map(|it| formula.exprs.int(it as i64));
    let (block, first) = (Axis { name: "block", extent: count }, usize::from(blocks > 1));
    let mut axes = [&[block][..first], &sum.axes].concat();
    if blocks > 1 {
        axes[first + longest].extent = steps;
    }
    let (vars, exprs) = (formula.vars(&axes), &mut formula.exprs);
    let mut point = vars[first..].to_vec();
    if blocks > 1 {
        let start = exprs.mul(vars[0], steps);
        point[longest] = exprs.add(start, point[longest]);
    }
    factors.iter_mut().for_each(|factor| *factor = exprs.as_float(*factor));
    let (guard, value) = combine(exprs, &[conditions, factors].concat());
    let [guard, value] = [guard, value].map(|root| exprs.substitute(root, &point));
    let exists = exprs.less(point[longest], extent);
    let (guard, name) = (exprs.and(exists, guard), formula.arrays[sum.target].name.clone());
    let name = format!("{name}.floats");
    let floats = formula.reduce(&name, ReduceOp::Sum, axes, first + rank, guard, value);

    let axes = [&sum.axes[..rank], &[block][..first]].concat();
    let mut place = formula.vars(&axes);
    place.rotate_right(first);
    let part = formula.load(floats, &place);
    // Through 32 bits, which every vector unit converts to.
    let whole = if digits < i32::BITS { DType::I32 } else { DType::I64 };
    let (guard, value) = (formula.exprs.bool(true), formula.exprs.convert(whole, part));
    let total = match blocks {
        1 => fill::result(formula, sum, value),
        _ => Statement { axes, guard, value, ..sum.clone() },
    };
    formula.statements.push(total);
    Some(floats)
}
