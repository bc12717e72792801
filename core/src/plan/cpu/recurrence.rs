//! Plans a recurrence that steps along its contiguous axis, where no vectors can run.
//!
//! Its speed is that of the chain from one element to the next. So the previous element stays in a
//! register, and whatever is not on the chain is computed beforehand, a stretch at a time, with vectors.

use rustc_hash::FxHashSet;

use super::context::Context;
use super::nest;
use super::work::{Ahead, LANE, Work};
use crate::base::Kind;
use crate::index::{ArrayId, Expr, Exprs, Memo, Node, stride_along};
use crate::plan::nest::{Nest, Role, Write};
use crate::plan::stages::stage::Storage;

/// The variable of the stretch, and its most elements.
const STRETCH: usize = LANE + 1;
const LONGEST: usize = 512;

pub struct Recurrence {
    /// Its last loop is the contiguous one.
    nest: Nest,
    /// How far the first write, which is the recurrence's own, moves along that: 1 or -1.
    stride: i64,
}

impl Recurrence {
    pub fn of(exprs: &Exprs, nest: &Nest) -> Option<Self> {
        let own = nest.writes.first().filter(|_| nest.abreast.is_empty())?;
        if exprs.loads(&[own.value]).iter().all(|(buffer, _)| *buffer != own.buffer) {
            return None;
        }
        let (which, stride) = nest.loops.iter().enumerate().find_map(|(which, range)| {
            let stride = stride_along(exprs, own.offset, range.position)?;
            (range.role == Role::Ordered && stride.abs() == 1).then_some((which, stride))
        })?;
        let mut nest = nest.clone();
        nest.loops[which..].rotate_left(1);
        Some(Self { nest, stride })
    }

    /// Whether vectors should run across the chains after all. Their lanes are then far apart in memory, which
    /// costs less than a dear function on each chain in turn.
    pub fn prefers_vectors(&self, context: &mut Context<'_, '_>) -> bool {
        const DEAR: usize = 12;
        const FEWEST_CHAINS: usize = 4;
        let (exprs, own) = (&context.formula.exprs, &self.nest.writes[0]);
        let is_on_chain = |node| exprs.loads(&[node]).iter().any(|(it, _)| *it == own.buffer);
        let mut free = self.nest.loops.iter().filter(|range| range.role == Role::Kept);
        free.any(|range| range.longest() >= FEWEST_CHAINS)
            && exprs
                .reachable(&[own.value])
                .into_iter()
                .any(|it| exprs.cost(it) >= DEAR && is_on_chain(it))
            && context.chooser.flag(&context.name("across"), true)
    }

    pub fn plan(mut self, context: &mut Context<'_, '_>, ahead: &[Ahead]) -> [Work; 2] {
        let (own, last) = (self.nest.writes[0].buffer, self.nest.loops.len() - 1);
        let dtype = context.formula.arrays[own].dtype;
        let previous = context.new_buffer("previous", dtype, Storage::None);
        let length = self.nest.loops[last].longest();
        self.read_previous_from(&mut context.formula.exprs, previous);
        self.nest.split(&mut context.formula.exprs, last, LONGEST, STRETCH);
        let early = self.take_off_chain(context, previous, length);
        let early = (!early.writes.is_empty()).then(|| nest::plan(context, early, ahead));
        let along = self.nest.loops.pop().expect("it has the contiguous loop");
        let steps = Work::Steps { along, writes: self.nest.writes, previous };
        [
            Work::Register(previous),
            Work::Loops(self.nest.loops, early.into_iter().chain([steps]).collect()),
        ]
    }

    /// Redirects the reads of the element that was written last.
    fn read_previous_from(&mut self, exprs: &mut Exprs, previous: ArrayId) {
        let (own, mut memo) = (self.nest.writes[0].clone(), Memo::default());
        let (position, stride) = (self.nest.loops[self.nest.loops.len() - 1].position, self.stride);
        let mut redirect = |exprs: &mut Exprs, node: &Node| {
            let Node::Load { array, dtype, ref indices } = *node else { return None };
            let (distance, zero) = (exprs.sub(own.offset, indices[0]), exprs.int(0));
            let at_start = exprs.substitute_with(indices[1], |at| (at == position).then_some(zero));
            // At the start of a row, the same distance would lead into another row.
            let is_previous = exprs.as_int(distance) == Some(stride) && exprs.is(at_start, false);
            (array == own.buffer && is_previous).then(|| {
                let always = exprs.bool(true);
                let value = exprs.load(previous, dtype, &[zero, always]);
                exprs.guarded(indices[1], value)
            })
        };
        self.nest.map_roots(|root| exprs.rewrite(root, &mut memo, &mut redirect));
    }

    /// Moves the largest parts that need nothing of the current row, which has `length` elements, to a
    /// nest of their own.
    fn take_off_chain(
        &mut self,
        context: &mut Context<'_, '_>,
        previous: ArrayId,
        length: usize,
    ) -> Nest {
        let (own, inner) =
            (self.nest.writes[0].clone(), self.nest.loops[self.nest.loops.len() - 1].clone());
        let values = Vec::from_iter(self.nest.writes.iter().map(|write| write.value));
        let (exprs, mut on_chain) = (&mut context.formula.exprs, FxHashSet::default());
        let mut parts = values.clone();
        for expr in exprs.reachable(&values) {
            let node = exprs.node(expr).clone();
            let is_link = matches!(node, Node::Load { array, ref indices, .. } if array == previous
                || self.nest.writes[1..].iter().any(|write| write.buffer == array)
                || array == own.buffer && !is_in_other_row(exprs, own.offset, indices[0], length));
            if is_link || node.children().iter().any(|child| on_chain.contains(child)) {
                on_chain.insert(expr);
                parts.extend(node.children());
            }
        }
        let cost = |part| exprs.work(&[part]);
        parts.retain(|&part| {
            let varies = exprs.vars(part).contains(inner.position) && exprs.kind(part) != Kind::Int;
            varies && !on_chain.contains(&part) && cost(part) > 1
        });
        parts.sort_unstable();
        parts.dedup();

        let loops = vec![inner.in_role(Role::Kept)];
        let (mut ahead, mut memo) = (Nest { loops, ..Nest::default() }, Memo::default());
        for part in parts {
            let dtype = context.formula.exprs.dtype(part);
            let buffer = context.new_buffer("ahead", dtype, Storage::Tile(inner.longest()));
            let exprs = &mut context.formula.exprs;
            let (offset, always) = (inner.var(exprs), exprs.bool(true));
            ahead.writes.push(Write::plain(exprs, buffer, offset, part));
            memo.insert(part, exprs.load(buffer, dtype, &[offset, always]));
        }
        self.nest
            .map_roots(|root| context.formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
        ahead
    }
}

fn is_in_other_row(exprs: &mut Exprs, written: Expr, read: Expr, length: usize) -> bool {
    let distance = exprs.sub(written, read);
    exprs.as_int(distance).is_some_and(|distance| distance.unsigned_abs() >= length as u64)
}
