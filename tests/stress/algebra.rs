//! The index algebra over symbolic sizes, against plain arithmetic. It takes `OPTASK_TEST_ROUNDS`.

use fastrand::Rng;
use optask::__private::BinaryOp::{self, *};
use optask::__private::middle::{Expr, Exprs, Interval, Node};

use crate::process::setting;

const CLASSES: [(i64, i64); 6] = [(5, 8), (5, 16), (9, 16), (17, 32), (65, 128), (12, 13)];
const PARAMETERS: usize = 3;
const VARIABLES: usize = 3;
const POINTS: usize = 24;

/// An expression as the algebra made it, with the values that arithmetic gives it at each point.
#[derive(Clone)]
struct Known {
    expr: Expr,
    values: [i64; POINTS],
    text: String,
}

struct Round {
    rng: Rng,
    exprs: Exprs,
    parameters: Vec<Known>,
    /// Each with its extent.
    variables: Vec<(Known, Known)>,
    made: Vec<Known>,
    /// How many inequalities were proved that intervals leave open.
    proofs: usize,
}

/// Division rounds down, and gives 0 for a divisor of 0.
fn arithmetic(op: BinaryOp, a: i64, b: i64) -> i64 {
    let quotient = || if b < 0 { (-a).div_euclid(-b) } else { a.div_euclid(b) };
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div | Rem if b == 0 => 0,
        Div => quotient(),
        Rem => a - quotient() * b,
        Min => a.min(b),
        Max => a.max(b),
        Lt => (a < b).into(),
        Le => (a <= b).into(),
        Eq => (a == b).into(),
        Ne => (a != b).into(),
        _ => unreachable!("{op:?} is never drawn"),
    }
}

impl Round {
    fn new(seed: u64) -> Self {
        let (rng, exprs) = (Rng::with_seed(seed), Exprs::default());
        let mut round = Self {
            rng,
            exprs,
            parameters: Vec::new(),
            variables: Vec::new(),
            made: Vec::new(),
            proofs: 0,
        };
        for index in 0..PARAMETERS {
            let (min, max) = round.pick(&CLASSES);
            let expr = round.exprs.parameter(index, Interval { min, max });
            let values = std::array::from_fn(|_| round.between(min, max));
            round.parameters.push(Known { expr, values, text: format!("P{index}[{min}..={max}]") });
        }
        for position in 0..VARIABLES {
            let extent = round.size(2);
            let expr = round.exprs.var(position, extent.expr);
            let values = extent.values.map(|end| round.between(0, end - 1));
            let variable = Known { expr, values, text: format!("v{position}[{}]", extent.text) };
            round.made.push(variable.clone());
            round.variables.push((variable, extent));
        }
        round
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    /// Claims fail at the ends first.
    fn between(&mut self, min: i64, max: i64) -> i64 {
        let any = self.rng.i64(min..=max);
        self.pick(&[min, max, any])
    }

    fn int(&mut self, value: i64) -> Known {
        Known { expr: self.exprs.int(value), values: [value; POINTS], text: value.to_string() }
    }

    /// It is always positive.
    fn size(&mut self, depth: usize) -> Known {
        let parameter = self.pick(&self.parameters.clone());
        let constant = self.pick(&[1, 2, 2, 3, 4, 4]);
        let constant = self.int(constant);
        match self.rng.usize(..if depth == 0 { 4 } else { 10 }) {
            0 => constant,
            1..4 => parameter,
            4 => self.binary(Sub, &parameter, &constant),
            5 => self.binary(Div, &parameter, &constant),
            _ => {
                let (a, b, op) = (
                    self.size(depth - 1),
                    self.size(0),
                    self.pick(&[Add, Mul, Mul, Mul, Min, Max]),
                );
                self.binary(op, &a, &b)
            }
        }
    }

    fn operand(&mut self) -> Known {
        match self.rng.usize(..8) {
            0 => {
                let value = self.rng.i64(-4..9);
                self.int(value)
            }
            1 => self.size(1),
            2 => self.pick(&self.variables.clone()).1,
            _ => self.made[self.rng.usize(..self.made.len())].clone(),
        }
    }

    fn binary(&mut self, op: BinaryOp, a: &Known, b: &Known) -> Known {
        let values = std::array::from_fn(|at| arithmetic(op, a.values[at], b.values[at]));
        let expr = self.exprs.binary(op, a.expr, b.expr);
        self.checked(Known { expr, values, text: format!("{op:?}({}, {})", a.text, b.text) })
    }

    fn value(&self, expr: Expr, point: usize) -> i64 {
        let value = |expr| self.value(expr, point);
        match *self.exprs.node(expr) {
            Node::Const(constant) => constant.int(),
            Node::Parameter { index, .. } => self.parameters[index].values[point],
            Node::Var { position, .. } => self.variables[position].0.values[point],
            Node::Sum(ref sum) => {
                sum.constant + sum.terms.iter().map(|&(term, by)| value(term) * by).sum::<i64>()
            }
            Node::Binary(op, a, b) => arithmetic(op, value(a), value(b)),
            Node::Select { condition, then, otherwise } => {
                value(if value(condition) == 1 { then } else { otherwise })
            }
            ref other => unreachable!("{other:?} is never drawn"),
        }
    }

    fn checked(&mut self, known: Known) -> Known {
        let Interval { min, max } = self.exprs.bounds(known.expr);
        for (point, value) in known.values.into_iter().enumerate() {
            assert_eq!(self.value(known.expr, point), value, "{}", known.text);
            assert!(
                (min..=max).contains(&value),
                "{} is {value}, not in {min}..={max}",
                known.text
            );
        }
        known
    }

    /// Adds an expression to those made, if it stays far from overflow, and checks what is claimed of it.
    fn keep(&mut self, known: Known) {
        let ends = self.exprs.ends(known.expr);
        for (point, value) in known.values.into_iter().enumerate() {
            let [low, high] = ends.map(|end| self.value(end, point));
            assert!(
                (low..=high).contains(&value),
                "{} is {value}, past its ends {low}..={high}",
                known.text
            );
        }
        for _ in 0..3 {
            let other = self.operand();
            // The hardest claims to refuse are those that fail by one.
            let least = (0..POINTS).map(|at| other.values[at] - known.values[at]).min().unwrap();
            let slack = self.exprs.linear(&[(other.expr, 1), (known.expr, -1)], -least);
            self.proofs += usize::from(
                self.exprs.bounds(slack).min < 0 && self.exprs.is_never_negative(slack),
            );
            let too_much = self.exprs.linear(&[(slack, 1)], -1);
            assert!(
                !self.exprs.is_never_negative(too_much),
                "{} - {} can be {least}",
                other.text,
                known.text
            );
        }
        let Interval { min, max } = self.exprs.bounds(known.expr);
        if -(1 << 24) < min && max < 1 << 24 && known.text.len() < 600 {
            self.made.push(known);
        }
    }

    /// Flattens indices under one shape, and unflattens the offset under another, as a reshape does.
    fn reshape(&mut self) {
        let mut axes = self.variables.clone();
        self.rng.shuffle(&mut axes);
        axes.truncate(self.rng.usize(1..=VARIABLES));
        if self.rng.usize(..3) == 0 {
            axes[0].0 = self.operand();
        }
        let (indices, mut shape): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let exprs = |all: &[Known]| Vec::from_iter(all.iter().map(|it| it.expr));
        let texts =
            |all: &[Known]| Vec::from_iter(all.iter().map(|it| it.text.as_str())).join(", ");
        let values = std::array::from_fn(|at| {
            indices
                .iter()
                .zip(&shape)
                .fold(0, |sum, (index, extent)| sum * extent.values[at] + index.values[at])
        });
        let expr = self.exprs.flatten(&exprs(&indices), &exprs(&shape));
        let offset =
            self.checked(Known { expr, values, text: format!("flatten({})", texts(&indices)) });

        self.rng.shuffle(&mut shape);
        if self.rng.bool() {
            let size = self.size(1);
            shape.insert(self.rng.usize(..=shape.len()), size);
        }
        // An offset past the end shows in the first digit, which is that of the first axis longer than 1.
        let first = shape.iter().position(|it| self.exprs.as_int(it.expr) != Some(1));
        let digits = self.exprs.unflatten(offset.expr, &exprs(&shape));
        let mut kept = Vec::new();
        for (axis, expr) in digits.into_iter().enumerate() {
            let values = std::array::from_fn(|at| {
                let above = offset.values[at]
                    .div_euclid(shape[axis + 1..].iter().map(|it| it.values[at]).product());
                if Some(axis) == first { above } else { above.rem_euclid(shape[axis].values[at]) }
            });
            let text = format!("unflatten({}; {})[{axis}]", offset.text, texts(&shape));
            kept.push(self.checked(Known { expr, values, text }));
        }
        let expr = self.exprs.flatten(&exprs(&kept), &exprs(&shape));
        if first.is_some() {
            self.checked(Known { expr, text: format!("flatten({})", texts(&kept)), ..offset });
        }
        kept.into_iter().chain([offset]).for_each(|known| self.keep(known));
    }

    fn step(&mut self) {
        let (a, b) = (self.operand(), self.operand());
        let made = match self.rng.usize(..12) {
            0 => return self.reshape(),
            1 => {
                let op = self.pick(&[Lt, Le, Eq, Ne]);
                let (test, then, otherwise) =
                    (self.binary(op, &a, &b), self.operand(), self.operand());
                let values = std::array::from_fn(
                    |at| if test.values[at] == 1 { &then } else { &otherwise }.values[at],
                );
                let expr = self.exprs.select(test.expr, then.expr, otherwise.expr);
                self.checked(Known {
                    expr,
                    values,
                    text: format!("if({}, {}, {})", test.text, then.text, otherwise.text),
                })
            }
            2..6 => {
                let (op, size) = (self.pick(&[Mul, Div, Rem]), self.size(1));
                self.binary(op, &a, &size)
            }
            _ => {
                let op = self.pick(&[Add, Add, Add, Sub, Sub, Mul, Div, Rem, Min, Max]);
                self.binary(op, &a, &b)
            }
        };
        self.keep(made);
    }
}

#[test]
fn the_index_algebra_agrees_with_arithmetic() {
    let (rounds, mut proofs) = (setting("OPTASK_TEST_ROUNDS").unwrap_or(100), 0);
    for seed in 0..rounds {
        let mut round = Round::new(seed);
        (0..30).for_each(|_| round.step());
        proofs += round.proofs as u64;
    }
    assert!(proofs > rounds, "only {proofs} claims needed a proof");
}
