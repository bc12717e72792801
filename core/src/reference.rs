//! A plain f64 interpreter of formulas: the `reference` device, and the oracle of every test.
//!
//! It visits each point of each statement in order, and knows nothing of fusion or schedules.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;

use crate::base::{BinaryOp, DType, IdVec, Scalar, Shape};
use crate::index::{Action, ArrayId, Expr, Formula, Node, Statement, Sweep};

/// Where floats are rounded.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Rounding {
    /// Nowhere, so that small differences show.
    Never,
    /// When they are stored in a type that is narrower than their arithmetic.
    #[default]
    Stores,
    /// Also to the precision of the formula after every operation, which shows how far rounding can move a result.
    /// The interpreter's own f64 would show nothing, so that loses two bits.
    Everywhere,
}

/// What `detach` gives.
#[derive(Default)]
pub enum Detached {
    /// Its operand.
    #[default]
    Passed,
    /// Its operand, which is also noted here.
    Recorded(Vec<Scalar>),
    /// What it gave in a recorded run of the same work. Finite differences then agree with the gradient.
    Replayed(std::vec::IntoIter<Scalar>),
}

/// How the interpreter computes. The default is that of the `reference` device.
#[derive(Default)]
pub struct Arithmetic {
    pub rounding: Rounding,
    pub detached: Detached,
}

impl Arithmetic {
    fn convert(&self, value: Scalar, dtype: DType, precision: DType) -> Scalar {
        match (self.rounding, precision) {
            (Rounding::Never, _) if dtype.is_float() => value.convert(DType::F64),
            (_, DType::F64) if dtype.is_float() => value.convert(precision).round_to(dtype),
            _ => value.convert(dtype),
        }
    }

    fn round(&self, value: Scalar, precision: DType) -> Scalar {
        match (self.rounding, value) {
            (Rounding::Everywhere, Scalar::Float(x)) if precision == DType::F64 => {
                let coarse = f64::from_bits(x.to_bits().wrapping_add(2) & !3);
                Scalar::Float(if x.is_finite() && coarse.is_finite() { coarse } else { x })
            }
            (Rounding::Everywhere, Scalar::Float(_)) => value.round_to(precision),
            _ => value,
        }
    }

    fn detach(&mut self, value: Scalar) -> Scalar {
        match &mut self.detached {
            Detached::Passed => {}
            Detached::Recorded(values) => values.push(value),
            Detached::Replayed(values) => return values.next().unwrap_or(value),
        }
        value
    }
}

/// Computes the outputs of `formula`. The error is the message of the first check that fails.
pub fn interpret(
    formula: &Formula,
    inputs: Vec<Vec<Scalar>>,
    arithmetic: &mut Arithmetic,
) -> Result<Vec<Vec<Scalar>>, String> {
    let mut memory = formula.arrays.map(|_| Vec::new());
    formula.inputs.iter().zip(inputs).for_each(|(&array, values)| memory[array] = values);
    let mut run_all = |formula: &Formula, memory: &mut Memory| {
        formula.statements.iter().try_for_each(|it| run(formula, it, memory, arithmetic))
    };
    run_all(formula, &mut memory)?;
    // The sum behind a mean has room to spare here only if its terms are f32.
    let has_overflowed = |array: ArrayId| {
        formula.arrays[array].is_averaged && memory[array].iter().any(|it| !it.float().is_finite())
    };
    if formula.precision() == DType::F64 && formula.arrays.ids().any(has_overflowed) {
        let safe = formula.with_safe_means();
        (formula.arrays.len()..safe.arrays.len()).for_each(|_| _ = memory.push(Vec::new()));
        run_all(&safe, &mut memory)?;
    }
    Ok(formula.outputs.iter().map(|&array| std::mem::take(&mut memory[array])).collect())
}

type Memory = IdVec<ArrayId, Vec<Scalar>>;

fn run(
    formula: &Formula,
    statement: &Statement,
    memory: &mut Memory,
    arithmetic: &mut Arithmetic,
) -> Result<(), String> {
    let (shape, kind) = (formula.shape(statement.target), formula.exprs.kind(statement.value));
    let count = formula.elements(statement.target);
    memory[statement.target] = match statement.action {
        Action::Reduce(op) | Action::Scatter { op, base: None, .. } => {
            filled(op.identity(kind), count)?
        }
        Action::Scatter { base: Some(base), .. } | Action::Update { base, .. } => {
            memory[base].clone()
        }
        Action::Sort { descending } => {
            memory[statement.target] = sort(formula, statement, descending, memory, arithmetic);
            return Ok(());
        }
        Action::Await(_) => return Err("a native task is no formula".to_owned()),
        Action::Walk { .. } | Action::Tally => unreachable!("only rewriting makes these"),
        Action::Define | Action::Recur | Action::Check(_) => filled(Scalar::zero(kind), count)?,
    };
    let domain = formula.domain(statement);
    let mut evaluator = Evaluator::new(formula, &statement.roots());
    let is_down = |&axis: &usize| formula.sweep(statement, axis) == Some(Sweep::Down);
    let down: Vec<_> = (0..domain.len()).filter(is_down).collect();
    let (mut visited, mut point) = (vec![0; domain.len()], vec![0; domain.len()]);
    for _ in 0..domain.iter().product::<usize>() {
        point.copy_from_slice(&visited);
        down.iter().for_each(|&axis| point[axis] = domain[axis] as i64 - 1 - point[axis]);
        evaluator.evaluate(&point, memory, arithmetic);
        let (guard, value) = (evaluator.root(0), evaluator.root(1));
        let position = match &statement.action {
            Action::Sort { .. } | Action::Await(_) | Action::Walk { .. } | Action::Tally => None,
            _ if !guard.truth() => None,
            Action::Define | Action::Recur | Action::Reduce(_) => {
                offset(&shape, point.iter().copied())
            }
            Action::Scatter { .. } | Action::Update { .. } => {
                offset(&shape, (0..shape.len()).map(|axis| evaluator.root(2 + axis).int()))
            }
            Action::Check(fault) => return Err(fault.message(value.int(), &[])),
        };
        if let Some(position) = position {
            let target = &mut memory[statement.target];
            let exact = match statement.action {
                Action::Reduce(op) | Action::Scatter { op, .. } => {
                    op.step().apply(target[position], value)
                }
                Action::Update { adds: true, .. } => BinaryOp::Add.apply(target[position], value),
                Action::Define
                | Action::Recur
                | Action::Update { adds: false, .. }
                | Action::Sort { .. }
                | Action::Check(_)
                | Action::Await(_)
                | Action::Walk { .. }
                | Action::Tally => value,
            };
            target[position] = arithmetic.round(exact, formula.precision());
        }
        advance(&mut visited, &domain);
    }
    Ok(())
}

fn sort(
    formula: &Formula,
    statement: &Statement,
    descending: bool,
    memory: &Memory,
    arithmetic: &mut Arithmetic,
) -> Vec<Scalar> {
    let (domain, along) = (formula.domain(statement), statement.axes.len() - 1);
    let (places, mut order) = (formula.shape(statement.target)[along], Vec::new());
    let (mut evaluator, mut point) =
        (Evaluator::new(formula, &statement.roots()), vec![0; domain.len()]);
    for _ in 0..formula.elements(statement.target) / places.max(1) {
        let mut row = Vec::new();
        for _ in 0..domain[along] {
            evaluator.evaluate(&point, memory, arithmetic);
            row.extend(evaluator.root(0).truth().then(|| (evaluator.root(1), point[along])));
            advance(&mut point, &domain);
        }
        row.sort_by(|a, b| if descending { compare(b.0, a.0) } else { compare(a.0, b.0) });
        let index = |place: usize| row.get(place).map_or(domain[along] as i64 - 1, |it| it.1);
        order.extend((0..places).map(|place| Scalar::Int(index(place))));
    }
    order
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => a.int().cmp(&b.int()),
    }
}

/// Like `vec![value; count]`, which would abort the process if there were no room.
pub fn filled(value: Scalar, count: usize) -> Result<Vec<Scalar>, String> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| {
        format!("out of memory: the reference interpreter cannot hold {count} elements")
    })?;
    values.resize(count, value);
    Ok(values)
}

/// The row-major position of an element, if the indices are in range.
fn offset(shape: &[usize], indices: impl Iterator<Item = i64>) -> Option<usize> {
    shape.iter().zip(indices).try_fold(0, |offset, (&extent, index)| {
        usize::try_from(index)
            .ok()
            .filter(|&index| index < extent)
            .map(|index| offset * extent + index)
    })
}

fn advance(point: &mut [i64], domain: &[usize]) {
    for (index, &extent) in point.iter_mut().zip(domain).rev() {
        *index += 1;
        if *index < extent as i64 {
            return;
        }
        *index = 0;
    }
}

/// Some expressions, flattened so that each is computed once for each point.
struct Evaluator<'a> {
    /// Each node, where the values of its operands are, and the shape of the array that it reads.
    steps: Vec<(&'a Node, Vec<usize>, Shape)>,
    roots: Vec<usize>,
    values: Vec<Scalar>,
    precision: DType,
}

impl<'a> Evaluator<'a> {
    fn new(formula: &'a Formula, roots: &[Expr]) -> Self {
        let order = formula.exprs.reachable(roots);
        let places: FxHashMap<_, _> =
            order.iter().enumerate().map(|(place, &expr)| (expr, place)).collect();
        let step = |&expr| {
            let node = formula.exprs.node(expr);
            let shape = if let Node::Load { array, .. } = node {
                formula.shape(*array)
            } else {
                Shape::new()
            };
            (node, node.children().iter().map(|child| places[child]).collect(), shape)
        };
        let steps = order.iter().map(step).collect();
        Self {
            steps,
            roots: roots.iter().map(|root| places[root]).collect(),
            values: Vec::new(),
            precision: formula.precision(),
        }
    }

    fn root(&self, root: usize) -> Scalar {
        self.values[self.roots[root]]
    }

    fn evaluate(&mut self, point: &[i64], memory: &Memory, arithmetic: &mut Arithmetic) {
        self.values.clear();
        for (node, operands, shape) in &self.steps {
            let operand = |at: usize| self.values[operands[at]];
            let value = match node {
                Node::Const(value) => *value,
                Node::Parameter { .. } => {
                    unreachable!("an operation's own formula has constant sizes")
                }
                Node::Var { position, .. } => Scalar::Int(point[*position]),
                Node::Load { array, dtype, .. } => offset(
                    shape,
                    (0..shape.len()).map(|axis| operand(axis).int()),
                )
                .map_or_else(|| Scalar::zero(dtype.kind()), |position| memory[*array][position]),
                Node::Sum(sum) => Scalar::Int(
                    sum.terms.iter().enumerate().fold(sum.constant, |total, (at, term)| {
                        total.wrapping_add(operand(at).int().wrapping_mul(term.1))
                    }),
                ),
                Node::Unary(op, _) => op.apply(operand(0)),
                Node::Binary(op, ..) => op.apply(operand(0), operand(1)),
                Node::Select { .. } => operand(if operand(0).truth() { 1 } else { 2 }),
                Node::Convert(dtype, _) => arithmetic.convert(operand(0), *dtype, self.precision),
                Node::Detach(_) => arithmetic.detach(operand(0)),
            };
            self.values.push(arithmetic.round(value, self.precision));
        }
    }
}
