//! Cuts a formula at its first loop, into three that have the usual order.

use std::ops::Range;
use std::sync::Arc;

use super::steps::Steps;
use super::trip::{Given, Trip, mirrored, without};
use crate::base::{BinaryOp, Id, IdVec};
use crate::index::{Action, Array, ArrayId, Axis, Expr, Formula, Statement, replacing_reads};

/// Where an operand of a loop comes from, by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopOperand {
    /// Among the inputs of the whole formula.
    Input(usize),
    /// Among the outputs of the part before the loop.
    Made(usize),
}

/// What the loop does with one statement's row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kept {
    /// The axis along which the statement steps.
    pub axis: usize,
    /// For how many trips the row is carried.
    pub depth: usize,
    /// Whether it is also written into a carry that has the rows of all trips along that axis.
    pub has_history: bool,
    /// Whether the part after the loop gets the rows of all trips, and that of the last.
    pub is_stacked: bool,
    pub gives_last: bool,
}

/// How the three parts fit together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    /// Each with its name, and whether a trip gets only its own slice.
    pub operands: Vec<(Arc<str>, LoopOperand, bool)>,
    pub rows: Vec<Kept>,
    /// The positions of the inputs that the part before the loop takes, and the part after it.
    pub inputs: [Vec<usize>; 2],
    is_reversed: bool,
}

pub struct Cut {
    pub wiring: Loop,
    /// At the greatest sizes.
    pub trips: usize,
    pub before: Formula,
    /// It takes the trip's index, then each row's carries (the latest first, and its history last), and then the
    /// operands. For each row it gives the row if that is carried or stacked, and then its window if it has a history.
    pub trip: Formula,
    /// It takes some inputs of the whole, and then each row's stack and last row, as far as it has them. It has the outputs
    /// of the whole, and all of the checks.
    pub after: Formula,
}

impl Formula {
    /// Nothing if it needs no loop. The error says why no order computes it.
    pub fn cut_at_loop(&self) -> Result<Option<Cut>, String> {
        let Some(cycle) = self.first_loop() else { return Ok(None) };
        let (mut whole, members) = (self.clone(), self.statements[cycle.clone()].to_vec());
        let Some(mut steps) = Steps::of(&mut whole, members) else {
            return self.lined_up(cycle.clone()).ok_or_else(|| self.disorder(cycle))?.cut_at_loop();
        };
        let extents = Vec::from_iter((0..cycle.len()).map(|member| steps.extent(member)));
        let longest = |a, b| if a == b { a } else { whole.exprs.binary(BinaryOp::Max, a, b) };
        let trips = extents.into_iter().reduce(longest).expect("a cycle has a member");
        let waits = whole.take_followers(&mut steps, cycle.end, trips);
        whole.detach_at_the_edges(&mut steps, &waits);

        let mut trip = Trip::of(&whole, &steps, trips);
        let mut after = Self { exprs: trip.formula.exprs.clone(), ..whole };
        let mut before = Self { outputs: Vec::new(), written: Default::default(), ..after.clone() };
        let is_new = |array: ArrayId| array.index() >= waits.len();
        before.statements.retain(|it| (is_new(it.target) || !waits[it.target]) && !it.is_check());
        let operands = Vec::from_iter(trip.given.iter().map(|given| {
            let name = before.arrays[given.source].name.clone();
            (name, before.provide(given, trips, steps.is_reversed), !given.pinned.is_empty())
        }));
        before.keep_only_needed();
        before.sort_statements();
        before.weave_cycles();

        let results = after.read_results(&steps, trips);
        after.keep_only_needed();
        let rows = Vec::from_iter(results.into_iter().enumerate().map(
            |(member, [is_stacked, gives_last])| {
                trip.earlier(member, gives_last.into());
                let (axis, row) = (steps.axes[member], &trip.rows[member]);
                Kept {
                    axis,
                    depth: row.earlier.len(),
                    has_history: row.history.is_some(),
                    is_stacked,
                    gives_last,
                }
            },
        ));
        // A part would give a gradient of zeros to an input that it does not read. Only one that no part reads needs that.
        let (early, late) = (before.inputs_in_use(), after.inputs_in_use());
        let is_given = |input: &ArrayId| trip.given.iter().any(|it| it.source == *input);
        let is_late =
            |input: &ArrayId| late.contains(input) || !early.contains(input) && !is_given(input);
        after.inputs.retain(|input| is_late(input) || !self.inputs.contains(input));
        before.inputs = early;
        let inputs = [&before, &after].map(|part| {
            Vec::from_iter(
                (0..self.inputs.len()).filter(|&at| part.inputs.contains(&self.inputs[at])),
            )
        });
        let trip = finished(trip, &rows);
        let wiring = Loop { operands, rows, inputs, is_reversed: steps.is_reversed };
        Ok(Some(Cut { wiring, trips: after.exprs.most(trips), before, trip, after }))
    }

    /// Those that it reads, or has a written gradient for.
    fn inputs_in_use(&self) -> Vec<ArrayId> {
        let statements = self.statements.iter().chain(&self.written.statements);
        let written =
            self.written.of_inputs.iter().flat_map(|&(input, gradient)| [input, gradient]);
        let used = Vec::from_iter(statements.flat_map(|it| it.reads(&self.exprs)).chain(written));
        self.inputs.iter().copied().filter(|input| used.contains(input)).collect()
    }

    /// Like [`Self::remove_dead_statements`], but it may meet further cycles, and written gradients.
    pub(in crate::index) fn keep_only_needed(&mut self) {
        let written = self.written.statements.iter().flat_map(|it| it.reads(&self.exprs));
        let checks = self.statements.iter().filter(|it| it.is_check()).map(|it| it.target);
        let results =
            self.outputs.iter().copied().chain(self.written.of_inputs.iter().map(|it| it.1));
        let (mut open, mut is_needed) =
            (Vec::from_iter(results.chain(checks).chain(written)), self.arrays.map(|_| false));
        while let Some(array) = open.pop() {
            if !std::mem::replace(&mut is_needed[array], true) {
                let writer = self.statements.iter().filter(|it| it.target == array);
                open.extend(writer.flat_map(|it| it.reads(&self.exprs)));
            }
        }
        self.statements.retain(|it| is_needed[it.target]);
    }

    pub(in crate::index) fn disorder(&self, cycle: Range<usize>) -> String {
        let (last, members) = (&self.statements[cycle.end - 1], cycle.len());
        let name = self.arrays[last.target].name.trim_end_matches(".part");
        match self.misstep(last).filter(|_| members == 1) {
            Some(misstep) => format!("`{name}` reads itself {misstep}"),
            None => format!(
                "no order computes `{name}`: along no axis are all of its reads of itself sure to go one way"
            ),
        }
    }

    /// Lets the statements from `first` on join the loop, where they reduce its rows, as `y[t] = sum(|d| h[t, d])` does.
    /// Only their results then need a stack. Tells which arrays depend on the loop.
    fn take_followers(
        &mut self,
        steps: &mut Steps,
        first: usize,
        trips: Expr,
    ) -> IdVec<ArrayId, bool> {
        let (mut waits, cycle) = (self.arrays.map(|_| false), steps.members.len());
        steps.members.iter().for_each(|member| waits[member.target] = true);
        // In a later cycle, a statement may wait only because one after it does.
        let later = Vec::from_iter(
            self.statements[first..].iter().map(|it| (it.clone(), it.reads(&self.exprs))),
        );
        while let Some((statement, _)) = later
            .iter()
            .find(|(it, reads)| !waits[it.target] && reads.iter().any(|&array| waits[array]))
        {
            waits[statement.target] = true;
        }
        for (statement, mut reads) in later {
            reads.retain(|&array| waits[array]);
            if matches!(statement.action, Action::Define | Action::Reduce(_))
                && !reads.is_empty()
                && reads.iter().all(|&array| steps.member(array).is_some())
                && let Some(axis) = steps.axis_to_follow(self, &statement, trips)
            {
                steps.members.push(statement);
                steps.axes.push(axis);
            }
        }
        let widest =
            steps.members[..cycle].iter().map(|it| self.rank(it.target)).max().unwrap_or(0);
        for follower in (cycle..steps.members.len()).rev() {
            let (target, later) = (steps.members[follower].target, &steps.members[follower + 1..]);
            if self.rank(target) >= widest
                && !later.iter().any(|it| it.reads(&self.exprs).contains(&target))
            {
                steps.members.remove(follower);
                steps.axes.remove(follower);
            }
        }
        waits
    }

    /// Makes an operand of what a trip is `given`. A slice has the trips along its first axis.
    fn provide(&mut self, given: &Given, trips: Expr, is_reversed: bool) -> LoopOperand {
        let mut array = given.source;
        if !given.pinned.is_empty() {
            let mut axes = vec![Axis { name: "trip", extent: trips }];
            let trip = self.exprs.var(0, trips);
            let position = mirrored(&mut self.exprs, trip, trips, is_reversed);
            let indices =
                given.pinned.iter().zip(self.axes_of(array)).map(|(pinned, axis)| match *pinned {
                    Some(index) => self.exprs.substitute(index, &[position]),
                    None => {
                        axes.push(axis);
                        self.exprs.var(axes.len() - 1, axis.extent)
                    }
                });
            let (indices, like) = (Vec::from_iter(indices), self.arrays[array].clone());
            let value = self.load(array, &indices);
            if axes.iter().map(|it| it.extent).ne(like.extents)
                || value != self.load_in_place(array)
            {
                array = self.define_as(&like.name, like.dtype, axes, value);
            }
        }
        if let Some(position) = self.inputs.iter().position(|&it| it == array) {
            return LoopOperand::Input(position);
        }
        LoopOperand::Made(self.outputs.iter().position(|&it| it == array).unwrap_or_else(|| {
            self.outputs.push(array);
            self.outputs.len() - 1
        }))
    }

    /// Replaces the members by reads of the loop's results. Tells, for each, whether that takes its stack, and its last row.
    fn read_results(&mut self, steps: &Steps, trips: Expr) -> Vec<[bool; 2]> {
        self.statements.retain(|it| steps.member(it.target).is_none());
        let (first, last) = (self.exprs.int(0), self.exprs.linear(&[(trips, 1)], -1));
        let end = if steps.is_reversed { first } else { last };
        let results = steps.members.iter().zip(&steps.axes).map(|(member, &axis)| {
            let (target, Array { name, dtype, extents, .. }) =
                (member.target, self.arrays[member.target].clone());
            let row = without(&extents, axis);
            let stack = self.declare(&name, dtype, [&[trips], &row[..]].concat());
            let last = self.declare(&name, dtype, row);
            for statement in self.statements.iter_mut().chain(&mut self.written.statements) {
                statement.map_roots(replacing_reads(&mut self.exprs, |exprs, array, indices| {
                    (array == target && indices[axis] == end)
                        .then(|| exprs.load(last, dtype, &without(indices, axis)))
                }));
            }
            let is_read = |array| {
                let mut statements = self.statements.iter().chain(&self.written.statements);
                statements.any(|it| it.reads(&self.exprs).contains(&array))
                    || self
                        .outputs
                        .iter()
                        .chain(self.written.of_inputs.iter().map(|it| &it.1))
                        .any(|&it| it == array)
            };
            let needs @ [is_stacked, gives_last] = [target, last].map(is_read);
            self.inputs
                .extend(is_stacked.then_some(stack).into_iter().chain(gives_last.then_some(last)));
            if is_stacked {
                let axes = member.axes[..extents.len()].to_vec();
                let mut indices = self.vars(&axes);
                indices[..=axis].rotate_right(1);
                indices[0] = mirrored(&mut self.exprs, indices[0], trips, steps.is_reversed);
                let (guard, value) = (self.exprs.bool(true), self.load(stack, &indices));
                self.arrays[target].is_averaged = false;
                self.statements
                    .insert(0, Statement { target, axes, action: Action::Define, guard, value });
            }
            needs
        });
        results.collect()
    }
}

/// Gives a trip its inputs and outputs.
fn finished(Trip { mut formula, index, rows, given, .. }: Trip<'_>, kept: &[Kept]) -> Formula {
    formula.inputs.push(index);
    for (row, kept) in rows.iter().zip(kept) {
        formula.inputs.extend(row.earlier.iter().chain(&row.history));
        formula.outputs.extend((kept.depth > 0 || kept.is_stacked).then_some(row.current));
        if kept.has_history {
            let (mut axes, like) =
                (formula.axes_of(row.current), formula.arrays[row.current].clone());
            axes.insert(kept.axis, Axis { name: "", extent: formula.exprs.int(1) });
            let indices = without(&formula.vars(&axes), kept.axis);
            let value = formula.load(row.current, &indices);
            let window = formula.define_as(&like.name, like.dtype, axes, value);
            formula.outputs.push(window);
        }
    }
    formula.inputs.extend(given.iter().map(|it| it.array));
    formula.sort_statements();
    formula.weave_cycles();
    formula
}
