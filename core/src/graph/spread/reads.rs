//! Finds which rows a read of a formula takes, by working out its index at each position.

use std::cell::{Cell, OnceCell};

use super::picks::{Line, Order, Pick};
use super::rules::Spread::{self, Mixed, Picked, Rows, Untraced};
use super::rules::{Batch, Layout};
use super::statements::RowAxis;
use crate::base::{IdVec, Scalar, strides};
use crate::index::{Action, ArrayId, Expr, Formula, Node, Statement};

/// An index with more positions than this is not followed.
const MOST_POSITIONS: usize = 1 << 22;

/// Gives the elements of the operand at a position, if they are integers that can be known now.
pub(super) type Ids<'a> = &'a dyn Fn(usize) -> Option<Vec<i64>>;

pub(super) struct Reads<'a> {
    formula: &'a Formula,
    batch: Batch,
    /// There are none for a backward, which only leads back to the rows that its forward has picked.
    ids: Option<Ids<'a>>,
    known: IdVec<ArrayId, OnceCell<Option<Vec<i64>>>>,
    /// Whether an answer has depended on the contents of an operand.
    pub has_asked: Cell<bool>,
}

impl<'a> Reads<'a> {
    pub fn new(formula: &'a Formula, batch: Batch, ids: Option<Ids<'a>>) -> Self {
        let known = formula.arrays.map(|_| OnceCell::new());
        Self { formula, batch, ids, known, has_asked: Cell::new(false) }
    }

    /// `index` as a variable, its factor and a constant.
    pub fn as_line(&self, index: Expr) -> Option<(usize, i64, i64)> {
        let sum = self.formula.exprs.as_sum(index);
        let [(term, factor)] = sum.terms[..] else { return None };
        Some((self.formula.exprs.as_var(term)?, factor, sum.constant))
    }

    /// How a read of `array`, which lies as `spread`, lies over the domain of `statement`.
    pub fn spread(
        &self,
        (array, spread): (ArrayId, Spread),
        indices: &[Expr],
        statement: &Statement,
    ) -> Spread {
        let (stride, places) = match spread {
            Rows(Layout { stride: stride @ 1.., .. }) => (stride, self.batch.rows),
            Picked(Pick { line: Some(Line { stride, places, .. }), .. }) => (stride, places),
            _ => return spread,
        };
        let (shape, domain) = (self.formula.shape(array), self.formula.domain(statement));
        let follow = || {
            let RowAxis { axis, run } = RowAxis::find(&shape, stride, places)?;
            if let Some((var, factor, shift)) = self.as_line(indices[axis]) {
                let period = run * places;
                // Two sets of all rows may lie end to end, but two picks must join into one line.
                let keeps_places = match spread {
                    Rows(_) => shift % period as i64 == 0 && domain[var].is_multiple_of(period),
                    _ => shift == 0 && domain[var] == shape[axis],
                };
                if factor == 1 && keeps_places {
                    let stride = RowAxis { axis: var, run }.stride_in(&domain);
                    return (stride > 0).then(|| spread.with_stride(stride));
                }
                // All the rows, but each in the place of another.
                if factor.abs() == 1 && domain[var] == shape[axis] {
                    return Some(Mixed);
                }
            }
            let shift = match spread {
                Rows(Layout { has_mean: false, .. }) => 0,
                Picked(Pick { line: Some(Line { order: Order::Shifted(by), .. }), .. }) => by,
                _ => return None,
            };
            let row = |position: i64| {
                let position = usize::try_from(position).ok().filter(|&it| it < shape[axis])?;
                let row = usize::try_from((position / run % places) as i64 + shift).ok()?;
                (!matches!(spread, Picked(pick) if !pick.has(row))).then_some(row)
            };
            self.picked(indices[axis], row, statement)
        };
        follow().unwrap_or(Untraced)
    }

    /// What `index` picks, given the `row` at each of its values.
    fn picked(
        &self,
        index: Expr,
        row: impl Fn(i64) -> Option<usize>,
        statement: &Statement,
    ) -> Option<Spread> {
        self.ids?;
        let (exprs, domain) = (&self.formula.exprs, self.formula.domain(statement));
        let vars = Vec::from_iter(exprs.vars(index).iter());
        let extents = Vec::from_iter(vars.iter().map(|&var| domain[var]));
        let (steps, count) = (strides(&extents), extents.iter().product::<usize>());
        if count > MOST_POSITIONS || domain.contains(&0) {
            return None;
        }
        let (mut point, mut rows) = (vec![0; domain.len()], Vec::with_capacity(count));
        for offset in 0..count {
            for (at, &var) in vars.iter().enumerate() {
                point[var] = (offset / steps[at] % extents[at]) as i64;
            }
            rows.push(row(self.value(index, &point)?.int()));
        }
        let changes_row = |&at: &usize| {
            let first = |offset: usize| offset - offset / steps[at] % extents[at] * steps[at];
            (0..count).any(|offset| rows[offset] != rows[first(offset)])
        };
        let moving = Vec::from_iter((0..vars.len()).filter(changes_row));
        let (rank, are_ids) = (self.formula.rank(statement.target), exprs.reads_memory(index));
        let is_folded =
            |&at: &usize| matches!(statement.action, Action::Reduce(_)) && vars[at] >= rank;
        Some(match moving[..] {
            [at] => {
                let along = Vec::from_iter((0..extents[at]).map(|place| rows[place * steps[at]]));
                Pick::at(&along, Some(domain[vars[at] + 1..].iter().product()), are_ids, self.batch)
            }
            // A window along the rows.
            _ if moving.iter().any(is_folded) && !moving.iter().all(is_folded) => Mixed,
            _ => Pick::at(&rows, None, are_ids, self.batch),
        })
    }

    /// The value of `expr` where the variables are `point`.
    fn value(&self, expr: Expr, point: &[i64]) -> Option<Scalar> {
        let value = |expr| self.value(expr, point);
        Some(match *self.formula.exprs.node(expr) {
            Node::Const(constant) => constant,
            Node::Parameter { .. } => return None,
            Node::Var { position, .. } => Scalar::Int(point[position]),
            Node::Sum(ref sum) => {
                Scalar::Int(sum.terms.iter().try_fold(sum.constant, |total, &(term, factor)| {
                    Some(total.wrapping_add(value(term)?.int().wrapping_mul(factor)))
                })?)
            }
            Node::Unary(op, operand) => op.apply(value(operand)?),
            Node::Binary(op, left, right) => op.apply(value(left)?, value(right)?),
            Node::Select { condition, then, otherwise } => {
                value(if value(condition)?.truth() { then } else { otherwise })?
            }
            Node::Convert(dtype, operand) => value(operand)?.convert(dtype),
            Node::Detach(operand) => value(operand)?,
            Node::Load { array, ref indices, .. } => {
                let element = indices.iter().map(|&index| Some(value(index)?.int()));
                self.element(array, &element.collect::<Option<Vec<_>>>()?)?
            }
        })
    }

    fn element(&self, array: ArrayId, at: &[i64]) -> Option<Scalar> {
        let formula = self.formula;
        let Some(operand) = formula.inputs.iter().position(|&input| input == array) else {
            let definition =
                formula.statements.iter().find(|statement| statement.target == array)?;
            return (definition.action == Action::Define)
                .then(|| self.value(definition.value, at))?;
        };
        self.has_asked.set(true);
        let elements = self.known[array].get_or_init(|| self.ids?(operand)).as_ref()?;
        let offset =
            at.iter().zip(formula.shape(array)).try_fold(0, |offset, (&index, extent)| {
                Some(
                    offset * extent
                        + usize::try_from(index).ok().filter(|&index| index < extent)?,
                )
            })?;
        Some(Scalar::Int(elements[offset]))
    }
}
