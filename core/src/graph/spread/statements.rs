//! Follows the rows of a batch through the statements of a formula.

use rustc_hash::FxHashMap;

use super::picks::Pick;
use super::reads::{Ids, Reads};
use super::rules::Spread::{self, Mean, Picked, Plain, Rows, Statistic, Sum, Untraced};
use super::rules::{Batch, Layout, Number, Terms};
use crate::base::{BinaryOp, IdVec, Kind, ReduceOp, UnaryOp};
use crate::graph::Operation;
use crate::index::{Action, ArrayId, Expr, Formula, Node, Statement};

/// The spread of each result of `operation`, given those of its operands, and whether it holds for any
/// contents of those.
pub(super) fn through_formula(
    operation: &Operation,
    operands: &[Spread],
    ids: Ids<'_>,
    batch: Batch,
) -> (Vec<Spread>, bool) {
    let formula = &operation.formula;
    let (arrays, is_forward) = (formula.arrays.map(|_| Plain), operation.order == 0);
    let reads = Reads::new(formula, batch, is_forward.then_some(ids));
    let mut walk = Walk { formula, batch, is_forward, reads, arrays };
    for (&input, &spread) in formula.inputs.iter().zip(operands) {
        walk.arrays[input] = with_fold(spread, None);
    }
    walk.run(&formula.statements);
    let result = |&output: &ArrayId| with_fold(walk.arrays[output], bare_fold(formula, output));
    (formula.outputs.iter().map(result).collect(), !walk.reads.has_asked.get())
}

fn with_fold(spread: Spread, fold: Option<ReduceOp>) -> Spread {
    match spread {
        Rows(layout @ Layout { stride: 0, .. }) => Rows(Layout { fold, ..layout }),
        _ => spread,
    }
}

/// The reduction of which `array` is the result, or a copy of that. A mean is none, even of one term.
fn bare_fold(formula: &Formula, array: ArrayId) -> Option<ReduceOp> {
    let statement = formula.statements.iter().find(|statement| statement.target == array)?;
    let value = match *formula.exprs.node(statement.value) {
        Node::Convert(_, value) => value,
        _ => statement.value,
    };
    match (&statement.action, formula.exprs.node(value)) {
        (Action::Reduce(op), _) => (!formula.arrays[array].is_averaged).then_some(*op),
        (Action::Define, Node::Load { array, .. }) => bare_fold(formula, *array),
        _ => None,
    }
}

/// `pick`, folded over all but the first `kept` axes of `domain`.
fn reduced_pick(mut pick: Pick, op: ReduceOp, domain: &[usize], kept: usize) -> Spread {
    let [elements, count] = [&domain[..kept], &domain[kept..]].map(|it| it.iter().product());
    let found =
        pick.line.and_then(|line| Some((line, RowAxis::find(domain, line.stride, line.places)?)));
    let folds_rows = match found {
        Some((line, RowAxis { axis, .. })) if axis < kept => {
            return Picked(pick).with_stride(line.stride / count);
        }
        Some(_) => true,
        None => pick.is_crowded_in(elements),
    };
    if folds_rows && op != ReduceOp::Sum {
        return Statistic;
    }
    (pick.line, pick.is_added) = (None, pick.is_added || folds_rows);
    Picked(pick)
}

/// The axis of a shape along which the rows lie.
#[derive(Clone, Copy)]
pub(super) struct RowAxis {
    pub axis: usize,
    /// How many neighbouring positions belong to one row.
    pub run: usize,
}

impl RowAxis {
    /// There is none if a reshape has spread the rows over several axes.
    pub fn find(shape: &[usize], stride: usize, rows: usize) -> Option<Self> {
        (0..shape.len()).find_map(|axis| {
            let step: usize = shape[axis + 1..].iter().product();
            let run = stride.checked_div(step).filter(|run| *run > 0 && run * step == stride)?;
            shape[axis].is_multiple_of(run * rows).then_some(Self { axis, run })
        })
    }

    pub fn stride_in(self, shape: &[usize]) -> usize {
        self.run * shape[self.axis + 1..].iter().product::<usize>()
    }
}

/// Within a statement, a [`Layout`] describes the points of its domain.
struct Walk<'a> {
    formula: &'a Formula,
    batch: Batch,
    is_forward: bool,
    reads: Reads<'a>,
    arrays: IdVec<ArrayId, Spread>,
}

impl Walk<'_> {
    fn run(&mut self, statements: &[Statement]) {
        for statement in statements.iter().filter(|statement| !statement.is_check()) {
            // A recurrence also reads what the first pass has found.
            for _ in 0..if statement.action == Action::Recur { 2 } else { 1 } {
                self.arrays[statement.target] = self.statement(statement);
            }
        }
    }

    fn statement(&self, statement: &Statement) -> Spread {
        let (domain, mut found) = (self.formula.domain(statement), FxHashMap::default());
        for expr in self.formula.exprs.reachable(&statement.roots()) {
            let spread = self.expression(expr, statement, &found);
            found.insert(expr, spread);
        }
        let value = found[&statement.value].times(found[&statement.guard].bent(), self.batch);
        let (base, indices) = match &statement.action {
            Action::Reduce(op) => return self.reduced(statement, *op, value, &domain),
            Action::Sort { .. } => return self.sorted(statement, value.bent(), &domain),
            Action::Scatter { base, indices, .. } => (*base, indices),
            Action::Update { base, indices, .. } => (Some(*base), indices),
            Action::Define
            | Action::Recur
            | Action::Check(_)
            | Action::Await(_)
            | Action::Walk { .. }
            | Action::Tally => return value,
        };
        let value = self.at(value, indices, &found);
        let written = self.scattered(statement.target, indices, value, &domain);
        let written = base.map_or(written, |base| self.arrays[base].or(written));
        if statement.action.fold() == ReduceOp::Sum { written } else { written.bent() }
    }

    fn expression(
        &self,
        expr: Expr,
        statement: &Statement,
        found: &FxHashMap<Expr, Spread>,
    ) -> Spread {
        let (exprs, batch) = (&self.formula.exprs, self.batch);
        let number = |value: f64| Spread::Number(Number::of(value));
        match *exprs.node(expr) {
            Node::Const(value) => number(value.float()),
            Node::Parameter { .. } | Node::Var { .. } => Spread::Number(Number::Unknown),
            Node::Load { array, ref indices, .. } => {
                let read = self.reads.spread((array, self.arrays[array]), indices, statement);
                self.at(read, indices, found)
            }
            Node::Sum(ref sum) => {
                sum.terms.iter().fold(number(sum.constant as f64), |total, (term, factor)| {
                    total.plus(found[term].times(number(*factor as f64), batch))
                })
            }
            Node::Convert(dtype, value)
                if dtype.is_float() || [dtype.kind(), exprs.kind(value)] == [Kind::Int; 2] =>
            {
                found[&value]
            }
            Node::Unary(UnaryOp::Neg, value) | Node::Detach(value) => found[&value],
            Node::Unary(_, value) | Node::Convert(_, value) => found[&value].bent(),
            Node::Binary(op, left, right) => {
                let (left, right) = (found[&left], found[&right]);
                match op {
                    BinaryOp::Add | BinaryOp::Sub => left.plus(right),
                    BinaryOp::Mul => left.times(right, batch),
                    BinaryOp::Div if exprs.kind(expr) == Kind::Float => left.over(right, batch),
                    BinaryOp::Random => Plain.with(left).with(right),
                    _ => left.with(right),
                }
            }
            Node::Select { condition, then, otherwise } => {
                found[&then].or(found[&otherwise]).times(found[&condition].bent(), batch)
            }
        }
    }

    /// `value`, read or written at `indices`. Those that are data choose, as a mask does.
    fn at(&self, value: Spread, indices: &[Expr], found: &FxHashMap<Expr, Spread>) -> Spread {
        let data = indices.iter().filter(|&&index| self.formula.exprs.reads_memory(index));
        data.fold(value, |value, index| value.times(found[index].bent(), self.batch))
    }

    fn reduced(
        &self,
        statement: &Statement,
        op: ReduceOp,
        value: Spread,
        domain: &[usize],
    ) -> Spread {
        let (kept, folded) = domain.split_at(self.formula.rank(statement.target));
        let value = if op == ReduceOp::Sum { value } else { value.bent() };
        let count: usize = folded.iter().product();
        let layout = match value {
            Spread::Number(_) => return Spread::Number(Number::Unknown),
            Sum(Terms { along: [first, _, all], sums }) if count > 1 => {
                return Sum(Terms { along: [first, all, all.saturating_mul(count)], sums });
            }
            Rows(Layout { stride: 0, .. }) if self.folds_only_row(statement, kept, folded) => {
                return Mean { is_guess: true };
            }
            Rows(layout @ Layout { stride: 1.., .. }) => layout,
            Picked(pick) => return reduced_pick(pick, op, domain, kept.len()),
            _ => return value,
        };
        let Some(RowAxis { axis, .. }) = RowAxis::find(domain, layout.stride, self.batch.rows)
        else {
            return Untraced;
        };
        if axis < kept.len() {
            return Rows(Layout { stride: layout.stride / count, divisor: None, ..layout });
        }
        if op != ReduceOp::Sum {
            return Statistic;
        }
        let mut per_row = folded.to_vec();
        per_row[axis - kept.len()] /= self.batch.rows;
        per_row.retain(|&extent| extent != 1);
        let along = [1, 2, usize::MAX].map(|axes| per_row.iter().take(axes).product());
        let terms = Terms { along, sums: 1 };
        match layout.divisor {
            Some(divisor) if terms.are_counted_by(divisor, self.batch) => Mean { is_guess: true },
            _ => Sum(terms),
        }
    }

    /// Each place of a sort depends on its terms as their maximum would.
    fn sorted(&self, statement: &Statement, value: Spread, domain: &[usize]) -> Spread {
        let along = domain.len() - 1;
        let places = self.formula.shape(statement.target)[along];
        match value {
            Spread::Number(_) => Spread::Number(Number::Unknown),
            Picked(pick) => match reduced_pick(pick, ReduceOp::Max, domain, along) {
                Picked(pick) if let Some(line) = pick.line => {
                    Picked(pick).with_stride(line.stride * places)
                }
                other => other,
            },
            Rows(layout @ Layout { stride: 1.., .. }) => {
                match RowAxis::find(domain, layout.stride, self.batch.rows) {
                    Some(RowAxis { axis, .. }) if axis == along => Statistic,
                    Some(_) if places > 0 => Rows(Layout {
                        stride: layout.stride / domain[along] * places,
                        divisor: None,
                        ..layout
                    }),
                    _ => Untraced,
                }
            }
            _ => value,
        }
    }

    /// Whether a reduction has left no axis that could be that of a rank's only row.
    fn folds_only_row(&self, statement: &Statement, kept: &[usize], folded: &[usize]) -> bool {
        let leads_with_row = |&array: &ArrayId| {
            matches!(self.arrays[array], Rows(_)) && self.formula.shape(array).first() == Some(&1)
        };
        let folds_its_axis = || {
            folded.contains(&1)
                && !kept.contains(&1)
                && statement.reads(&self.formula.exprs).iter().any(leads_with_row)
        };
        self.is_forward && (kept.is_empty() || folds_its_axis())
    }

    fn scattered(&self, to: ArrayId, indices: &[Expr], value: Spread, domain: &[usize]) -> Spread {
        if let Picked(mut pick) = value {
            pick.line = None;
            return Picked(pick);
        }
        let Rows(layout @ Layout { stride: 1.., .. }) = value else { return value };
        let Some(from) = RowAxis::find(domain, layout.stride, self.batch.rows) else {
            return Untraced;
        };
        let (shape, period) = (self.formula.shape(to), from.run * self.batch.rows);
        let keeps_rows = |&axis: &usize| {
            self.reads.as_line(indices[axis]) == Some((from.axis, 1, 0))
                && shape[axis].is_multiple_of(period)
        };
        match (0..shape.len()).find(keeps_rows) {
            _ if shape.contains(&0) => Untraced,
            Some(axis) => {
                Rows(Layout { stride: RowAxis { axis, ..from }.stride_in(&shape), ..layout })
            }
            // Ids may send each row to places of its own, if there is an axis with room for that.
            None if shape.iter().any(|extent| extent.is_multiple_of(self.batch.rows)) => Untraced,
            None if self.moves_with(indices, from.axis) => Untraced,
            None => Sum(Terms::ONE),
        }
    }

    /// Whether some index is the variable `var` plus something, as that of a window does.
    fn moves_with(&self, indices: &[Expr], var: usize) -> bool {
        let exprs = &self.formula.exprs;
        let mut terms = indices.iter().flat_map(|&index| exprs.as_sum(index).terms);
        terms.any(|(term, _)| exprs.as_var(term) == Some(var))
    }
}
