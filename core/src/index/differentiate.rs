//! Reverse-mode differentiation of a formula, which gives another formula.
//!
//! The backward starts as a copy of the forward, so it can recompute any temporary. Whether it
//! really does, or reads what the forward stored, is decided later, by fusion.

use super::derivative::{Adjoint, adjoints_of_reads};
use super::factors::with_dividing_factors_apart;
use super::shift::only_shifts;
use super::solve::solve;
use super::usage::where_read;
use super::{Action, ArrayId, Axis, Definitions, Expr, Formula, Node, Statement, VarSet};
use crate::base::{BinaryOp, IdVec, ReduceOp, UnaryOp};

/// Which backward is wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GradientRequest {
    /// For each output, whether it has a gradient.
    pub given: Vec<bool>,
    /// For each input, whether its gradient is wanted.
    pub wanted: Vec<bool>,
}

/// Where an input of a derivative comes from, by position in the forward's inputs or outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Input(usize),
    Output(usize),
    OutputGradient(usize),
    InputTangent(usize),
}

pub struct Backward {
    /// Its outputs are the wanted gradients, in order.
    pub formula: Formula,
    /// One for each input of `formula`. What it never reads is not here.
    pub operands: Vec<Operand>,
}

/// Derives the backward of `forward`. `trainable` tells which outputs can pass a gradient: the
/// backward reads only those, and recomputes the others, so that it can be differentiated again.
pub fn differentiate(forward: &Formula, trainable: &[bool], request: &GradientRequest) -> Backward {
    let mut formula = forward.clone();
    let written = std::mem::take(&mut formula.written);
    formula.outputs.clear();
    let mut operands: Vec<_> = (0..forward.inputs.len()).map(Operand::Input).collect();
    for (position, &output) in forward.outputs.iter().enumerate().filter(|&(at, _)| trainable[at]) {
        formula.statements.retain(|statement| statement.target != output);
        formula.inputs.push(output);
        operands.push(Operand::Output(position));
    }

    let wanted = forward.inputs.iter().zip(&request.wanted).filter(|(_, wanted)| **wanted);
    let wanted: Vec<_> = wanted.map(|(&input, _)| input).collect();
    let written_for =
        |input| written.of_inputs.iter().find(|(of, _)| *of == input).map(|&(_, array)| array);
    let mut active = forward.arrays.map(|_| false);
    wanted.iter().for_each(|&input| active[input] = written_for(input).is_none());
    for (position, statement) in forward.statements.iter().enumerate() {
        active[statement.target] = forward.arrays[statement.target].dtype.is_float()
            && statement.reads(&forward.exprs).into_iter().any(|array| active[array])
            && !only_shifts(forward, position);
    }

    let definitions = Definitions::of(forward);
    let statements = with_dividing_factors_apart(forward, &definitions, &mut formula, &mut active);
    let given = forward.outputs.iter().zip(&request.given).filter(|(_, given)| **given);
    let given: Vec<_> = given.map(|(&output, _)| output).collect();
    let read = where_read(&mut formula, &statements, &active, &given);

    let shares = active.map(|_| Shares::default());
    let mut tape = Tape { formula, definitions, active, read, shares };
    for (position, &output) in forward.outputs.iter().enumerate() {
        let formula = &mut tape.formula;
        let like = formula.arrays[output].clone();
        let declared = written.of_outputs.get(position).copied();
        let gradient = declared.unwrap_or_else(|| {
            formula.declare(&gradient_name(&like.name), like.dtype, like.extents)
        });
        if request.given[position] {
            formula.inputs.push(gradient);
            operands.push(Operand::OutputGradient(position));
            tape.shares[output].gathered.push(formula.load_in_place(gradient));
        } else {
            let (axes, guard) = (formula.axes_of(gradient), formula.exprs.bool(true));
            let value = formula.exprs.zero(like.dtype.kind());
            formula.statements.push(Statement {
                target: gradient,
                axes,
                action: Action::Define,
                guard,
                value,
            });
        }
    }
    tape.formula.statements.extend(written.statements.iter().cloned());
    statements.iter().rev().for_each(|statement| tape.reverse(statement));
    for input in wanted {
        let like = &forward.arrays[input];
        let gradient =
            written_for(input).unwrap_or_else(|| tape.total(input, tape.formula.axes_of(input)));
        tape.formula.output(&gradient_name(&like.name), like.dtype, gradient);
    }

    let mut formula = tape.formula;
    formula.remove_dead_statements();
    formula.multiply_by_rounded_states(forward);
    let read = formula.remove_dead_statements();
    (formula.inputs, operands) = formula
        .inputs
        .iter()
        .zip(operands)
        .filter(|(input, _)| read[**input])
        .map(|(&input, operand)| (input, operand))
        .unzip();
    Backward { formula, operands }
}

fn gradient_name(name: &str) -> String {
    format!("{name}.grad")
}

/// The parts of one array's gradient that have been found so far.
#[derive(Default)]
struct Shares {
    /// Expressions over the array's own axes.
    gathered: Vec<Expr>,
    /// Scatters whose target and base are still to be filled in.
    scattered: Vec<Statement>,
    /// Names for the array's axes, from a statement that reads it.
    axes: Option<Vec<Axis>>,
}

struct Tape {
    formula: Formula,
    definitions: Definitions,
    /// Whether each of the forward's arrays depends on an input whose gradient is wanted.
    active: IdVec<ArrayId, bool>,
    /// Which of their elements are read.
    read: IdVec<ArrayId, Expr>,
    shares: IdVec<ArrayId, Shares>,
}

impl Tape {
    /// Adds up the shares of `array`, all of whose readers have been reversed.
    fn total(&mut self, array: ArrayId, axes: Vec<Axis>) -> ArrayId {
        let shares = std::mem::take(&mut self.shares[array]);
        let formula = &mut self.formula;
        let (name, extents) =
            (gradient_name(&formula.arrays[array].name), formula.arrays[array].extents.clone());
        let mut sum =
            shares.gathered.into_iter().reduce(|sum, share| formula.exprs.add(sum, share));
        if shares.scattered.is_empty() {
            sum = sum.or(Some(formula.exprs.float(0.0)));
        }
        let mut total =
            sum.map(|sum| formula.define_or_reuse(&name, shares.axes.unwrap_or(axes), sum));
        if let Some(only) = total.filter(|&sum| *formula.arrays[sum].name == format!("{name}.part"))
        {
            formula.arrays[only].name = name.as_str().into();
        }
        for mut scatter in shares.scattered {
            scatter.target = formula.declare(&name, formula.precision(), extents.clone());
            if let Action::Scatter { base, .. } = &mut scatter.action {
                *base = total;
            }
            total = Some(scatter.target);
            formula.statements.push(scatter);
        }
        total.expect("there is a sum or a scatter")
    }

    /// Hands the gradient of a statement's target on to what the statement reads.
    fn reverse(&mut self, statement: &Statement) {
        let Statement { target, mut value, .. } = *statement;
        let shares = &self.shares[target];
        if !self.active[target] || shares.gathered.is_empty() && shares.scattered.is_empty() {
            return;
        }
        let mut gradient = self.total(target, self.formula.axes_of(target));
        let guard = self.formula.runs_where(statement, self.read[target]);
        if statement.action == Action::Recur {
            gradient = self.formula.gradient_through_recurrence(statement, guard, gradient);
        }
        let whole = self.formula.load_in_place(gradient);
        let mut stored = None;
        let seed = match &statement.action {
            Action::Define | Action::Recur => {
                stored = Some(self.formula.load_in_place(target));
                Adjoint { guard, value: whole }
            }
            Action::Reduce(ReduceOp::Sum) => {
                let mut seed = Adjoint { guard, value: whole };
                if let Some((dividend, divisor)) = self.common_divisor(statement) {
                    (value, seed.value) = (dividend, self.formula.exprs.div(whole, divisor));
                    self.reverse_common_divisor(statement, divisor, seed);
                }
                seed
            }
            Action::Reduce(ReduceOp::Prod) => {
                let others = self.formula.product_of_others(statement);
                Adjoint { guard, value: self.formula.exprs.mul(whole, others) }
            }
            Action::Reduce(ReduceOp::Max | ReduceOp::Min) => {
                let (points, seed) =
                    self.formula.share_among_ties(statement, Adjoint { guard, value: whole });
                return self.reverse_value(&points, points.value, None, seed);
            }
            Action::Scatter { op, base, indices } => {
                let lands = self.formula.inside(target, indices);
                let mut seed = Adjoint {
                    guard: self.formula.exprs.and(guard, lands),
                    value: self.formula.load(gradient, indices),
                };
                let mut kept = whole;
                if *op != ReduceOp::Sum {
                    (seed, kept) = self.formula.share_scattered_ties(statement, seed, whole);
                }
                if let Some(base) = *base {
                    self.shares[base].gathered.push(kept);
                }
                seed
            }
            Action::Update { base, indices, adds } => {
                let kept = if *adds {
                    statement.guard
                } else {
                    self.formula.is_outside_window(statement, indices)
                };
                self.shares[*base].gathered.push(self.formula.exprs.guarded(kept, whole));
                Adjoint { guard, value: self.formula.load(gradient, indices) }
            }
            Action::Sort { .. }
            | Action::Check(_)
            | Action::Await(_)
            | Action::Walk { .. }
            | Action::Tally => return,
        };
        self.reverse_value(statement, value, stored, seed);
    }

    /// The two sides of a sum's term, if that is a quotient and all terms have the same divisor.
    fn common_divisor(&mut self, sum: &Statement) -> Option<(Expr, Expr)> {
        let formula = &mut self.formula;
        let Node::Binary(BinaryOp::Div, dividend, divisor) = *formula.exprs.node(sum.value) else {
            return None;
        };
        let folded = VarSet::from_iter(formula.rank(sum.target)..sum.axes.len());
        let has_terms = formula.exprs.vars(dividend).meets(folded)
            && sum.axes.iter().all(|axis| formula.exprs.as_int(axis.extent) != Some(0));
        let is_common = !formula.exprs.vars_of(&[divisor, sum.guard]).meets(folded);
        (has_terms && is_common && !self.definitions.is_softmax_total(formula, divisor))
            .then_some((dividend, divisor))
    }

    /// The gradient of such a divisor follows from the finished sum, and from `seed`, the dividend's.
    fn reverse_common_divisor(&mut self, sum: &Statement, divisor: Expr, seed: Adjoint) {
        let axes = sum.axes[..self.formula.rank(sum.target)].to_vec();
        let result = self.formula.load_in_place(sum.target);
        let product = self.formula.exprs.mul(seed.value, result);
        let value = self.formula.exprs.unary(UnaryOp::Neg, product);
        let outside = Statement { axes, ..sum.clone() };
        self.reverse_value(&outside, divisor, None, Adjoint { value, ..seed });
    }

    /// Carries `seed` from `value`, which is over the axes of `statement`, to the arrays that it reads.
    fn reverse_value(
        &mut self,
        statement: &Statement,
        value: Expr,
        stored: Option<Expr>,
        seed: Adjoint,
    ) {
        for (read, adjoint) in adjoints_of_reads(&mut self.formula.exprs, value, stored, seed) {
            if let Node::Load { array, indices, .. } = self.formula.exprs.node(read).clone()
                && self.active[array]
                && array != statement.target
            {
                self.reverse_read(statement, array, &indices, adjoint);
            }
        }
    }

    fn reverse_read(
        &mut self,
        statement: &Statement,
        array: ArrayId,
        indices: &[Expr],
        adjoint: Adjoint,
    ) {
        if let Some((over, indices, sums)) = self.summed_apart(statement, array, indices, adjoint) {
            return self.reverse_read(&over, array, &indices, sums);
        }
        let (formula, shares) = (&mut self.formula, &mut self.shares[array]);
        let Some(solution) =
            solve(&mut formula.exprs, &statement.axes, indices, &formula.arrays[array].extents)
        else {
            let action = Action::adding_at(indices);
            let Adjoint { guard, value } = adjoint;
            shares.scattered.push(Statement {
                target: array,
                axes: statement.axes.clone(),
                action,
                guard,
                value,
            });
            return;
        };
        let [guard, value] = [adjoint.guard, adjoint.value]
            .map(|expr| formula.exprs.substitute(expr, &solution.values));
        let guard = formula.exprs.and(solution.guard, guard);
        shares.axes = Some(solution.axes[..indices.len()].to_vec());
        shares.gathered.push(if solution.axes.len() == indices.len() {
            formula.exprs.guarded(guard, value)
        } else {
            let name = format!("{}.part", gradient_name(&formula.arrays[array].name));
            formula.sum_at_each(&name, &solution.axes, indices.len(), guard, value)
        });
    }

    /// Where a read skips elements of `array` by a stride, as `x[2 * k]` does, first sums its adjoint over the axes that it does not
    /// depend on. A gather would sum for every element. Gives the same read in a statement without those axes.
    fn summed_apart(
        &mut self,
        statement: &Statement,
        array: ArrayId,
        indices: &[Expr],
        Adjoint { guard, value }: Adjoint,
    ) -> Option<(Statement, Vec<Expr>, Adjoint)> {
        let formula = &mut self.formula;
        let own = formula.exprs.vars_of(indices);
        let others = VarSet::from_iter(0..statement.axes.len()).without(own);
        let is_plain = indices.iter().all(|&index| formula.exprs.as_var(index).is_some());
        if is_plain || !formula.exprs.vars(value).meets(others) || formula.exprs.reads_memory(guard)
        {
            return None;
        }
        let (kept, indices) = formula.over_only(&statement.axes, own.iter(), indices);
        let exprs = &mut formula.exprs;
        let readers = solve(exprs, &kept, &indices, &formula.arrays[array].extents)?;
        let is_stride = |&test: &Expr| match *exprs.node(test) {
            Node::Binary(BinaryOp::Eq, a, b) => {
                [a, b].iter().any(|&it| exprs.as_division(BinaryOp::Rem, it).is_some())
            }
            _ => false,
        };
        if readers.axes.len() > indices.len()
            || !exprs.conjuncts(readers.guard).iter().any(is_stride)
        {
            return None;
        }
        let order = own.iter().chain(others.iter());
        let (axes, roots) = formula.over_only(&statement.axes, order, &[guard, value]);
        let name = format!("{}.part", gradient_name(&formula.arrays[array].name));
        let sums =
            formula.reduce(&name, ReduceOp::Sum, axes, own.iter().count(), roots[0], roots[1]);
        let adjoint =
            Adjoint { guard: formula.exprs.bool(true), value: formula.load_in_place(sums) };
        Some((Statement { axes: kept, ..statement.clone() }, indices, adjoint))
    }
}
