//! Decides where each value of a loop's body is computed.

use crate::graph::region::{Feed, Region, Yield};
use crate::graph::{Step, Table, ValueId};

/// A value may always be kept for all trips if that takes at most this many elements.
const ALWAYS_AFFORDABLE: usize = 1 << 26;

/// What a value depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Invariant,
    /// The trip's slices, so it can be computed for all trips before the loop.
    Sequence,
    /// The loop having run this far, or something else that ties it to the loop.
    Loop,
}

/// How the sum of a value over all trips is found.
#[derive(Clone, Copy, PartialEq)]
pub enum Summing {
    /// Its step is linear, so it is applied to the sums of its varying operands.
    Linear,
    /// Its step runs on stacked operands and sums over the trips as well. This is what makes one large
    /// matrix product of a weight's gradient.
    Folded,
    /// It is stacked, and the stack is summed.
    Stacked,
    /// The loop carries a running total.
    Carried,
}

/// The forms in which a value is needed.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// In the loop, one trip at a time.
    pub inside: bool,
    /// Outside it, for all trips at once.
    pub outside: bool,
    pub sum: Option<Summing>,
}

pub struct Decisions {
    pub level: Table<Level>,
    pub demand: Table<Demand>,
    /// For each step, whether it runs in the loop, and whether it runs outside for all trips. A cheap
    /// one may do both.
    pub runs_inside: Vec<bool>,
    pub runs_outside: Vec<bool>,
}

struct Survey<'a> {
    region: &'a Region,
    budget: usize,
    /// The values that are never stacked, however small.
    is_copy: Table<bool>,
    level: Table<Level>,
}

pub fn decide(region: &Region, step: &Step, live: &[bool]) -> Decisions {
    let (survey, body) = (Survey::new(region, step), &region.body);
    let sinks = survey.steps_to_sink();
    let mut demand = body.table(|_| Demand::default());
    for ((output, how), &live) in region.outputs().zip(live) {
        match how {
            Yield::Carry(_) => demand[output].inside = true,
            Yield::Stack => demand[output].outside |= live,
            Yield::Sum if live => survey.want_sum(&mut demand, output),
            Yield::Sum => {}
        }
    }

    let mut runs_inside = vec![false; body.steps.len()];
    let mut runs_outside = runs_inside.clone();
    for (position, step) in body.steps.iter().enumerate().rev() {
        let (level, results) = (survey.level.results[position][0], &mut demand.results[position]);
        let is_hoisted = match level {
            Level::Invariant => step.operands.iter().any(|&at| body.type_of(at).elements() > 1),
            Level::Sequence => step.operation.is_dear() || step.operation.formula.has_checks(),
            Level::Loop => false,
        };
        let can_leave = level < Level::Loop || sinks[position];
        for result in results.iter_mut() {
            result.outside |= result.inside && is_hoisted;
            result.inside |= result.outside && !can_leave;
        }
        runs_inside[position] = !is_hoisted && results.iter().any(|result| result.inside);
        runs_outside[position] = can_leave && results.iter().any(|result| result.outside);
        let summing = results[0].sum;
        for &operand in &step.operands {
            let varies = survey.level[operand] != Level::Invariant;
            demand[operand].inside |= runs_inside[position];
            demand[operand].outside |= runs_outside[position];
            match summing {
                Some(Summing::Linear) if varies => survey.want_sum(&mut demand, operand),
                Some(Summing::Linear | Summing::Folded) => demand[operand].outside = true,
                Some(Summing::Stacked | Summing::Carried) | None => {}
            }
        }
    }
    Decisions { level: survey.level, demand, runs_inside, runs_outside }
}

impl<'a> Survey<'a> {
    fn new(region: &'a Region, step: &Step) -> Self {
        let formula = &step.operation.formula;
        let largest = formula.inputs.iter().map(|&operand| formula.elements(operand)).max();
        let level = Table::of_leaves(region.feeds.iter().map(|feed| match feed {
            Feed::Whole => Level::Invariant,
            Feed::Slice | Feed::Index => Level::Sequence,
            Feed::Carry => Level::Loop,
        }));
        let budget = ALWAYS_AFFORDABLE.max(largest.unwrap_or(0));
        let mut survey =
            Self { region, budget, is_copy: region.copies_of_updated_carries(), level };
        for (position, step) in region.body.steps.iter().enumerate() {
            let results = region.body.results_of(position);
            let level = match step.operands.iter().map(|&operand| survey.level[operand]).max() {
                _ if !can_batch(step) => Level::Loop,
                Some(Level::Sequence) if !results.iter().all(|&at| survey.fits(at)) => Level::Loop,
                level => level.unwrap_or(Level::Invariant),
            };
            survey.level.results.push(vec![level; results.len()]);
        }
        survey
    }

    /// Whether there is room to stack `value`.
    fn fits(&self, value: ValueId) -> bool {
        let elements = self.region.body.type_of(value).elements();
        !self.is_copy[value] && elements.saturating_mul(self.region.trips()) <= self.budget
    }

    fn varies(&self, value: ValueId) -> bool {
        self.level[value] != Level::Invariant
    }

    fn can_stack_operands(&self, step: &Step) -> bool {
        can_batch(step) && step.operands.iter().all(|&at| !self.varies(at) || self.fits(at))
    }

    /// The steps that are better run after the loop than stacked by it: products with a weight that no
    /// carry needs, what follows from those, and views that lose nothing.
    fn steps_to_sink(&self) -> Vec<bool> {
        let body = &self.region.body;
        let carries = self.region.outputs().filter(|(_, how)| matches!(how, Yield::Carry(_)));
        let pinned = body.steps.iter().filter(|step| !can_batch(step));
        let pinned = pinned.flat_map(|step| step.operands.iter().copied());
        let needed = body.ancestors(carries.map(|(output, _)| output).chain(pinned));
        let mut sunk = body.table(|_| false);
        let sinks = body.steps.iter().enumerate().map(|(position, step)| {
            let (formula, results) = (&step.operation.formula, body.results_of(position));
            let size = |value| body.type_of(value).elements();
            let is_weight = |&at: &ValueId| !self.varies(at) && body.type_of(at).shape.len() > 1;
            let pays = formula.accumulates() && step.operands.iter().any(is_weight)
                || step.operands.iter().any(|&operand| sunk[operand]);
            let is_free = !needed.results[position].contains(&true);
            let is_view = formula.is_view() && size(step.operands[0]) <= size(results[0]);
            let is_possible =
                self.can_stack_operands(step) && results.iter().all(|&at| self.fits(at));
            sunk.results[position].fill(is_possible && is_free && pays);
            is_possible && (is_free && pays || is_view)
        });
        sinks.collect()
    }

    /// Whether it reduces a value of the loop that is far larger than the loop's carries and slices, and than
    /// its own result. It is then better to stack the results.
    fn shrinks_a_wide_value(&self, step: &Step) -> bool {
        /// A cell's gates are this many times its state, and are stacked for its weights anyway.
        const USUAL: usize = 4;
        let Region { body, feeds, .. } = self.region;
        let fed = body.leaves.iter().zip(feeds).filter(|(_, feed)| **feed != Feed::Whole);
        let types = fed.map(|(leaf, _)| &leaf.ty).chain(&step.operation.results);
        let usual = types.map(|ty| ty.elements()).max().unwrap_or(0).saturating_mul(USUAL);
        let is_wide =
            |&it: &ValueId| self.level[it] == Level::Loop && body.type_of(it).elements() > usual;
        step.operands.iter().any(is_wide)
    }

    fn want_sum(&self, demand: &mut Table<Demand>, value: ValueId) {
        let producer = self.region.body.producer(value).filter(|step| can_batch(step));
        let is_linear = |step: &Step| {
            let varying = Vec::from_iter(step.operands.iter().map(|&operand| self.varies(operand)));
            step.operation.formula.is_linear_in(&varying)
        };
        let summing = match producer {
            Some(step) if is_linear(step) => Summing::Linear,
            Some(step)
                if step.operation.formula.can_fold()
                    && self.can_stack_operands(step)
                    && !self.shrinks_a_wide_value(step) =>
            {
                Summing::Folded
            }
            Some(step) if step.operands.iter().any(|&it| self.is_copy[it]) => Summing::Carried,
            _ if self.fits(value) => Summing::Stacked,
            _ => Summing::Carried,
        };
        demand[value].sum = Some(summing);
        demand[value].outside |= summing == Summing::Stacked;
        demand[value].inside |= summing == Summing::Carried;
    }
}

fn can_batch(step: &Step) -> bool {
    !step.operation.is_opaque() && step.operation.formula.has_room_for_axis()
}
