//! Restates a kernel's statements for one tile: loop nests and matrix products over plain buffers.

mod addresses;
mod joined;
mod march;
mod masked;
mod merge;
mod patch;
mod product;
mod recurrence;
mod scatter;
mod sort;
pub mod stage;
mod stager;
mod tally;
mod walk;

use super::analysis::Analysis;
use super::nest::{Nest, Role, Write};
use super::tiling::Tiling;
use super::walk::{Walks, is_pinned};
use crate::base::ReduceOp;
use crate::index::{Action, Node, Statement};
use stage::{Stage, Storage, Tiled};
use stager::Stager;

/// One thread runs all stages of a tile, where a GPU's share out each nest. So it may take several statements through
/// a few steps at a time, and add a product straight to an output.
pub(super) struct OneThread {
    /// The width of its vectors.
    pub lanes: usize,
}

pub(super) fn stage<'a>(
    mut analysis: Analysis<'a>,
    tiling: Tiling,
    row_stride: &'a dyn Fn(usize) -> usize,
    one_thread: Option<OneThread>,
    may_shrink: bool,
) -> Tiled {
    let (kernel, arrays) = (analysis.kernel, &analysis.formula.arrays);
    let (addresses, storage) = (arrays.map(|_| None), arrays.map(|_| Storage::None));
    let cuts = (0..tiling.dims.len()).map(|dim| {
        let (extents, exprs) =
            (kernel.extents_of(&tiling.dims[dim].axes), &mut analysis.formula.exprs);
        let extent = exprs.product(&extents);
        tiling.cut(exprs, dim, extent, may_shrink)
    });
    let mut stager = Stager {
        cuts: cuts.collect(),
        analysis,
        tiling,
        axis_names: kernel.axis_names(),
        row_stride,
        adding_width: one_thread.as_ref().map(|it| it.lanes),
        may_shrink,
        may_scan: one_thread.is_none() && kernel.in_place.is_empty(),
        addresses,
        storage,
        used: Vec::new(),
        partials: Vec::new(),
        stages: Vec::new(),
        walks: Vec::new(),
        opening: Vec::new(),
        closing: Vec::new(),
        marches: Vec::new(),
        marching: None,
        first_open: 0,
    };
    for (arrays, storage) in
        [(&kernel.formula.inputs, Storage::Input), (&kernel.formula.outputs, Storage::Output)]
    {
        for &array in arrays {
            stager.storage[array] = storage;
            stager.addresses[array] = Some(stager.whole(array));
        }
    }
    for &(output, input) in &kernel.in_place {
        input.into_iter().for_each(|input| stager.storage[input] = Storage::Overwritten(output));
    }
    let statements = Vec::from_iter(0..kernel.formula.statements.len());
    // A march reorders statements, which an overwrite or a walk forbids.
    match one_thread.is_some()
        && kernel.in_place.is_empty()
        && !kernel.formula.statements.iter().any(Statement::is_walk)
    {
        true => stager.in_marches(&statements),
        false => statements.into_iter().for_each(|statement| stager.statement(statement)),
    }
    let repeated = stager.opening.len()..stager.opening.len() + stager.stages.len();
    stager.stages.splice(..0, std::mem::take(&mut stager.opening));
    stager.stages.append(&mut stager.closing);
    stager.drop_unread_tiles();
    let Stager { analysis, tiling, cuts, stages, storage, used, partials, walks, marches, .. } =
        stager;
    let walks = Walks { nested: walks, repeated };
    Tiled {
        formula: analysis.formula,
        tiling,
        cuts,
        stages,
        storage,
        used,
        partials,
        walks,
        marches,
    }
}

impl Stager<'_> {
    fn statement(&mut self, position: usize) {
        let statement = self.analysis.formula.statements[position].clone();
        let (target, spans) = (statement.target, self.spans(position));
        if let Some(contraction) = self.analysis.contractions[position].clone() {
            return self.product(position, &contraction, &spans);
        }
        if statement.action == Action::Recur {
            return self.recurrence(position, &spans);
        }
        let [guard, value] = [statement.guard, statement.value].map(|root| self.addressed(root));
        let mut nest = Nest {
            loops: spans.iter().map(|span| span.range.clone()).collect(),
            is_pinned: is_pinned(self.analysis.kernel, position),
            ..Nest::default()
        };
        match statement.action {
            Action::Await(_) => unreachable!("a native task is in no kernel"),
            Action::Recur => unreachable!("a recurrence has a stage of its own"),
            Action::Walk { end, .. } => return self.walk(position, value, end),
            Action::Sort { descending } => {
                return self.sort(position, descending, [guard, value], spans);
            }
            Action::Tally => nest.writes = self.tally(position, value, &spans),
            Action::Update { ref indices, adds, .. } => {
                let indices: Vec<_> = indices.iter().map(|&index| self.addressed(index)).collect();
                let address = self.whole(target);
                let offset = self.offset(&address, &indices);
                let exprs = &mut self.analysis.formula.exprs;
                let merge = adds.then(|| (ReduceOp::Sum, exprs.bool(true)));
                let (valid, value) = match *exprs.node(value) {
                    Node::Select { condition, then, otherwise }
                        if adds
                            && exprs.as_const(otherwise).is_some_and(|it| it.float() == 0.0) =>
                    {
                        (condition, then)
                    }
                    _ => (guard, value),
                };
                nest.writes.push(Write {
                    valid,
                    merge,
                    ..Write::plain(exprs, target, offset, value)
                });
            }
            Action::Check(_) => nest.check = Some((guard, value)),
            Action::Scatter { op, base, ref indices } => {
                let residues = self.start_scatter(position, base, indices, &spans);
                let indices: Vec<_> = indices.iter().map(|&index| self.addressed(index)).collect();
                let address = self.whole(target);
                let (offset, lands) = (
                    self.offset(&address, &indices),
                    self.analysis.formula.inside(target, &indices),
                );
                let exprs = &mut self.analysis.formula.exprs;
                let merge = Some((op, exprs.bool(true)));
                nest.writes.push(Write {
                    valid: exprs.and(guard, lands),
                    merge,
                    residues,
                    ..Write::plain(exprs, target, offset, value)
                });
            }
            Action::Define | Action::Reduce(_) => {
                let mut write = if self.storage[target] == Storage::Output {
                    self.write_output(position, value)
                } else {
                    let address = self.plain_tile(target, &spans);
                    self.addresses[target] = Some(address.clone());
                    self.write_to(target, &address, value)
                };
                if let Action::Reduce(op) = statement.action {
                    let exprs = &mut self.analysis.formula.exprs;
                    let identity = exprs.constant(op.identity(exprs.kind(value)));
                    write.value = exprs.select(guard, value, identity);
                    write.fold = spans.iter().any(|span| span.role == Role::Folded).then_some(op);
                }
                nest.writes.push(write);
            }
        }
        let coordinates = self.coordinates(position, &spans);
        nest.substitute(&mut self.analysis.formula.exprs, &coordinates);
        self.confine(position, &spans, &mut nest);
        if matches!(statement.action, Action::Scatter { .. } | Action::Tally) {
            self.stages.push(Stage::Nest(nest))
        } else {
            self.place(nest)
        }
    }
}
