//! Restates a recurrence as one nest, whose ordered loops read what earlier iterations stored.

use super::stage::{Stage, Storage};
use super::stager::{Address, Span, Stager};
use crate::base::strides;
use crate::index::{ArrayId, Carry, Memo, Node, Statement, Sweep, with_residue};
use crate::plan::nest::{Loop, Nest, Role, Scan, Write, points};

/// Up to this many steps, plain additions meet the tolerance.
const MOST_PLAIN: usize = 256;

impl Stager<'_> {
    pub(super) fn recurrence(&mut self, position: usize, spans: &[Span]) {
        let statement = self.analysis.formula.statements[position].clone();
        let target = statement.target;
        let address = match self.storage[target] {
            Storage::Output => self.whole(target),
            _ => self.plain_tile(target, spans),
        };
        self.addresses[target] = Some(address.clone());
        let value = self.addressed(statement.value);
        let mut nest = Nest {
            loops: spans.iter().map(|span| span.range.clone()).collect(),
            writes: vec![self.write_to(target, &address, value)],
            ..Nest::default()
        };
        if let Some(carry) = self.analysis.formula.carry_of(&statement).filter(|_| self.may_scan) {
            self.scan(&statement, carry, &mut nest);
            let coordinates = self.coordinates(position, spans);
            nest.substitute(&mut self.analysis.formula.exprs, &coordinates);
            return self.stages.push(Stage::Nest(nest));
        }
        let abreast = self.analysis.formula.abreast(&statement);
        let is_abreast = |span: &&Span| span.axis.is_some_and(|axis| abreast.contains(axis));
        nest.abreast = spans.iter().filter(is_abreast).map(|span| span.range.position).collect();
        if let Some(first) = nest.loops.iter().position(|it| nest.abreast.contains(it.position)) {
            let leads = |it: &Loop| it.role == Role::Ordered && !nest.abreast.contains(it.position);
            nest.loops[first..].sort_by_key(|range| !leads(range));
        }
        let latest = self.latest_steps(&statement, spans, &nest);
        if let Some(latest) = &latest {
            self.addresses[target] = Some(latest.clone());
            nest.writes[0].value = self.addressed(statement.value);
            self.addresses[target] = Some(address.clone());
        }
        self.compensate(&statement, spans, latest.as_ref().unwrap_or(&address), &mut nest);
        if let Some(latest) = &latest {
            let copy = self.write_to(target, latest, nest.writes[0].value);
            nest.writes.push(copy);
            self.clear(latest.buffer);
        }
        let mut coordinates = self.coordinates(position, spans);
        let formula = &mut self.analysis.formula;
        for (axis, index) in &mut coordinates {
            if formula.sweep(&statement, *axis) == Some(Sweep::Down) && !abreast.contains(*axis) {
                *index =
                    formula.exprs.linear(&[(statement.axes[*axis].extent, 1), (*index, -1)], -1);
            }
        }
        nest.substitute(&mut formula.exprs, &coordinates);
        self.confine(position, spans, &mut nest);
        self.stages.push(Stage::Nest(nest));
    }

    /// Moves the recurrence out of the nest's write. Maps of its result can then join the nest, in either direction.
    fn scan(&mut self, statement: &Statement, carry: Carry, nest: &mut Nest) {
        let registers = self.new_buffer(statement.target, Storage::None);
        let (formula, write) = (&mut self.analysis.formula, &mut nest.writes[0]);
        let is_down =
            (0..statement.axes.len()).any(|it| formula.sweep(statement, it) == Some(Sweep::Down));
        let (dtype, exprs) = (formula.arrays[registers].dtype, &mut formula.exprs);
        let [state, result, residue] = [0, 1, 2].map(|slot| {
            let place = [exprs.int(slot), exprs.bool(true)];
            exprs.load(registers, dtype, &place)
        });
        let value = exprs.rewrite(write.value, &mut Memo::default(), &mut |_, node| {
            matches!(node, Node::Load { array, .. } if *array == write.buffer).then_some(state)
        });
        let is_long =
            nest.loops.iter().any(|it| it.role == Role::Ordered && it.longest() > MOST_PLAIN);
        let compensated = (carry == Carry::InOrder && is_long && dtype.is_float())
            .then(|| with_residue(exprs, value, |read| (read == state).then_some(residue)));
        let (value, residue) = compensated
            .flatten()
            .map_or((value, None), |(value, next)| (value, Some([residue, next])));
        (write.value, nest.scan) =
            (result, Some(Scan { carry, is_down, state, result, value, residue }));
    }

    /// Makes a long recurrence that adds carry the [residue](with_residue) of each element.
    fn compensate(
        &mut self,
        statement: &Statement,
        spans: &[Span],
        address: &Address,
        nest: &mut Nest,
    ) {
        let (formula, target) = (&self.analysis.formula, statement.target);
        let length: usize = ordered(spans, nest).map(|span| span.range.longest()).sum();
        if length <= MOST_PLAIN || !formula.has_full_precision(target) {
            return;
        }
        let ring = self.ring_for(statement, spans, nest);
        let residues = self.ring_tile(target, spans, ring);
        let mut of_reads = Memo::default();
        for (array, indices) in self.analysis.formula.exprs.loads(&[statement.value]) {
            if array == target {
                let offsets = [self.offset(address, &indices), self.offset(&residues, &indices)];
                let formula = &mut self.analysis.formula;
                let exists = formula.inside(target, &indices);
                let read =
                    formula.exprs.load(address.buffer, formula.precision(), &[offsets[0], exists]);
                let residue =
                    formula.exprs.load(residues.buffer, formula.precision(), &[offsets[1], exists]);
                of_reads.insert(read, residue);
            }
        }
        let vars = self.analysis.formula.vars(&statement.axes);
        let (offset, exprs) = (self.offset(&residues, &vars), &mut self.analysis.formula.exprs);
        let own = nest.writes[0].value;
        let Some((value, residue)) = with_residue(exprs, own, |read| of_reads.get(&read).copied())
        else {
            self.storage[residues.buffer] = Storage::None;
            return;
        };
        nest.writes[0].value = value;
        nest.writes.push(Write::plain(exprs, residues.buffer, offset, residue));
        self.clear(residues.buffer);
    }

    /// A small tile from which a GPU's threads read each other's last steps. All steps may well need global memory.
    fn latest_steps(
        &mut self,
        statement: &Statement,
        spans: &[Span],
        nest: &Nest,
    ) -> Option<Address> {
        const MOST_ELEMENTS: usize = 1 << 12;
        (self.adding_width.is_none() && !nest.abreast.is_empty()).then_some(())?;
        let (axis, size) = self.ring_for(statement, spans, nest)?;
        let steps = ordered(spans, nest).next()?.range.longest();
        (2 * size < steps && points(&nest.loops) / steps * size <= MOST_ELEMENTS)
            .then(|| self.ring_tile(statement.target, spans, Some((axis, size))))
    }

    /// The axis of the steps, if there is only one, and how many of the latest are needed.
    fn ring_for(
        &self,
        statement: &Statement,
        spans: &[Span],
        nest: &Nest,
    ) -> Option<(usize, usize)> {
        let [only] = Vec::from_iter(ordered(spans, nest))[..] else { return None };
        let (axis, reads) = (only.axis?, self.analysis.formula.steps_of(statement));
        let farthest = reads.into_iter().filter_map(|steps| steps[axis]).map(i64::abs).max();
        // A neighbour may still need what a point would replace.
        let spare = usize::from(!nest.abreast.is_empty());
        Some((axis, (farthest.unwrap_or(1) as usize).clamp(1, only.range.longest()) + spare))
    }

    /// A tile like one of `target` that keeps only the steps of the `ring`, or all.
    fn ring_tile(
        &mut self,
        target: ArrayId,
        spans: &[Span],
        ring: Option<(usize, usize)>,
    ) -> Address {
        let spans = self.in_memory_order(spans);
        let shape = Vec::from_iter(spans.iter().map(|span| match ring {
            Some((axis, size)) if span.axis == Some(axis) => size,
            _ => span.range.longest(),
        }));
        let layout = Vec::from_iter(spans.into_iter().zip(strides(&shape)));
        Address { ring, ..self.tile_address(target, &layout, shape.iter().product()) }
    }

    /// NVRTC may load an element of such a tile before it tests whether there is one.
    fn clear(&mut self, tile: ArrayId) {
        let Storage::Tile(len) = self.storage[tile] else { return };
        let formula = &mut self.analysis.formula;
        let (kind, exprs) = (formula.arrays[tile].dtype.kind(), &mut formula.exprs);
        let all = Loop::fixed(exprs, 0, len, Role::Kept);
        let (offset, zero) = (all.var(exprs), exprs.zero(kind));
        let writes = vec![Write::plain(exprs, tile, offset, zero)];
        self.stages.push(Stage::Nest(Nest { loops: vec![all], writes, ..Nest::default() }));
    }
}

/// The loops of a recurrence whose points cannot run side by side.
fn ordered<'a>(spans: &'a [Span], nest: &Nest) -> impl Iterator<Item = &'a Span> + use<'a> {
    let abreast = nest.abreast;
    spans.iter().filter(move |it| it.role == Role::Ordered && !abreast.contains(it.range.position))
}
