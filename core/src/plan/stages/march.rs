//! Takes a recurrence and its readers along its steps together, a stretch at a time.
//!
//! A state is often far larger than what is made of it, as in linear attention. Its readers then find each
//! stretch in the nearest caches, and if they are its only readers, the tile holds no more than that.

use super::stage::March;
use super::stager::{Span, Stager};
use crate::index::{Action, ArrayId, Expr, Statement, Sweep};
use crate::plan::nest::{Loop, Nest, Role, position};

/// A step with fewer points leaves too little for vectors to do.
const FEWEST_POINTS: usize = 64;
/// The points of a stretch, and its fewest steps.
const STRETCH_POINTS: usize = 1 << 12;
const SHORTEST_STRETCH: usize = 4;
/// A sum over all steps adds up no more stretches than this, which bounds its error.
const MOST_STRETCHES: usize = 1 << 10;

/// What staging knows of the march that it is in.
pub struct Marching {
    /// Each statement and its axis, the recurrence first.
    members: Vec<(usize, usize)>,
    extent: Expr,
    is_down: bool,
    stretch: usize,
    /// The arrays that no other statement reads, and how many steps they keep.
    rings: Vec<ArrayId>,
    kept: usize,
}

impl Marching {
    fn axis_of(&self, statement: usize) -> Option<usize> {
        self.members.iter().find(|member| member.0 == statement).map(|member| member.1)
    }
}

impl Stager<'_> {
    /// Stages `statements`, in an order that lets their recurrences march.
    pub(super) fn in_marches(&mut self, statements: &[usize]) {
        let found = (0..statements.len()).rev().find_map(|at| self.marching(statements, at));
        let Some((before, marching, after)) = found else {
            return statements.iter().for_each(|&position| self.statement(position));
        };
        self.in_marches(&before);
        let members = marching.members.clone();
        let exprs = &mut self.analysis.formula.exprs;
        let whole = Loop::fixed(exprs, 0, marching.extent, Role::Ordered);
        let (stretches, ..) = whole.split(exprs, marching.stretch, position::STRETCH);
        self.marching = Some(marching);
        self.statement(members[0].0);
        self.first_open = self.stages.len() - 1;
        members[1..].iter().for_each(|&(position, _)| self.statement(position));
        self.marches.push(March { stages: self.first_open..self.stages.len(), stretches });
        (self.marching, self.first_open) = (None, self.stages.len());
        self.in_marches(&after);
    }

    /// The march that the statement `at` leads, if any, between the other `statements`.
    fn marching(
        &mut self,
        statements: &[usize],
        at: usize,
    ) -> Option<(Vec<usize>, Marching, Vec<usize>)> {
        let leader = self.analysis.formula.statements[statements[at]].clone();
        let spans = (leader.action == Action::Recur).then(|| self.spans(statements[at]))?;
        let formula = &self.analysis.formula;
        let abreast = formula.abreast(&leader);
        let mut swept = (0..leader.axes.len())
            .filter(|&axis| formula.sweep(&leader, axis).is_some() && !abreast.contains(axis));
        let (Some(axis), None) = (swept.next(), swept.next()) else { return None };
        let (extent, domain) = (leader.axes[axis].extent, formula.domain(&leader));
        let others = spans.iter().filter(|span| span.axis != Some(axis));
        let points: usize = others.map(|span| span.range.longest()).product();
        let stretch = (STRETCH_POINTS / points).max(SHORTEST_STRETCH);
        let steps = formula.steps_of(&leader).into_iter().filter_map(|steps| steps[axis]);
        let reach = steps.map(i64::unsigned_abs).max()?.min(domain[axis] as u64) as usize;
        let is_last = domain[axis + 1..].iter().all(|&extent| extent == 1);
        if points < FEWEST_POINTS || is_last || domain[axis] < 4 * (stretch + reach) {
            return None;
        }

        let (mut before, mut after) = (statements[..at].to_vec(), Vec::new());
        let (mut members, mut late) = (vec![(statements[at], axis)], Vec::new());
        for &position in &statements[at + 1..] {
            let statement = &formula.statements[position];
            let reads = statement.reads(&formula.exprs);
            let is_read = |member: usize| reads.contains(&formula.statements[member].target);
            let is_late = late.iter().any(|&it| is_read(it));
            if !is_late && !members.iter().any(|&(it, _)| is_read(it)) {
                before.push(position);
                continue;
            }
            let along = if is_late { None } else { self.axis_in_step(position, &members, extent) };
            members.extend(along.map(|along| (position, along)));
            after.extend(along.is_none().then_some(position));
            let is_whole_at_once = along.is_some_and(|it| it < formula.rank(statement.target));
            late.extend((!is_whole_at_once).then_some(position));
        }
        let folds = members.iter().any(|(position, _)| late.contains(position));
        let stretch = stretch.max(if folds { domain[axis].div_ceil(MOST_STRETCHES) } else { 1 });
        let is_inside = |position: usize| members.iter().any(|member| member.0 == position);
        let outside = formula.statements.iter().enumerate().filter(|&(at, _)| !is_inside(at));
        let needed = Vec::from_iter(outside.flat_map(|(_, it)| it.reads(&formula.exprs)));
        let stepped = members.iter().filter(|(position, _)| !late.contains(position));
        let mut rings = Vec::from_iter(stepped.map(|&(at, _)| formula.statements[at].target));
        rings.retain(|array| !needed.contains(array));
        let is_down = formula.sweep(&leader, axis) == Some(Sweep::Down);
        let marching = Marching { members, extent, is_down, stretch, rings, kept: stretch + reach };
        (marching.members.len() > 1).then_some((before, marching, after))
    }

    /// The axis along which a statement reads all of `members` at its own step.
    fn axis_in_step(&self, position: usize, members: &[(usize, usize)], of: Expr) -> Option<usize> {
        let formula = &self.analysis.formula;
        let statement: &Statement = &formula.statements[position];
        let loads = formula.exprs.loads(&statement.roots());
        let mut axes = loads.iter().filter_map(|(array, indices)| {
            let member = members.iter().find(|it| formula.statements[it.0].target == *array)?;
            Some(formula.exprs.as_var(indices[member.1]))
        });
        let axis = axes.next()??;
        let is_tiled = |dim| self.axes_of_dim(position, dim).contains(&axis);
        let fits = matches!(statement.action, Action::Define | Action::Reduce(_))
            && self.analysis.contractions[position].is_none()
            && statement.axes[axis].extent == of
            && !(0..self.tiling.dims.len()).any(is_tiled);
        (fits && axes.all(|other| other == Some(axis))).then_some(axis)
    }

    /// The axis of `target` of which only the latest steps are kept, and how many.
    pub(super) fn ring_of(&self, target: ArrayId) -> Option<(usize, usize)> {
        let marching = self.marching.as_ref().filter(|it| it.rings.contains(&target))?;
        let statements = &self.analysis.formula.statements;
        let member = marching.members.iter().find(|it| statements[it.0].target == target)?;
        Some((member.1, marching.kept))
    }

    /// Confines the nest of a statement that marches to the current stretch.
    pub(super) fn confine(&mut self, statement: usize, spans: &[Span], nest: &mut Nest) {
        let Some(marching) = &self.marching else { return };
        let own = spans.iter().find(|span| span.axis == marching.axis_of(statement));
        let own = &own.expect("a march is long").range;
        let exprs = &mut self.analysis.formula.exprs;
        let (stretches, within, mut step) = own.split(exprs, marching.stretch, position::STRETCH);
        // A recurrence has turned its own loop round.
        if marching.is_down && own.role != Role::Ordered {
            step = exprs.linear(&[(marching.extent, 1), (step, -1)], -1);
        }
        nest.substitute(exprs, &[(own.position, step)]);
        nest.loops.retain(|range| range.position != own.position);
        nest.loops.insert(0, within);
        if own.role == Role::Folded {
            let (zero, which) = (exprs.int(0), stretches.var(exprs));
            let (is_later, write) = (exprs.less(zero, which), &mut nest.writes[0]);
            let adds = write.merge.map_or(is_later, |(_, adds)| exprs.or(adds, is_later));
            write.merge = write.fold.map(|op| (op, adds));
        }
    }
}
