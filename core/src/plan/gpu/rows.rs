//! Recognises a block whose stages all go along the same rows, each element by itself. Its threads can then keep their
//! own elements in [registers](super::registers) from the first stage to the last.

use super::block::Block;
use super::layout::{FREE, VECTOR_BYTES, accesses, sort_loops};
use crate::base::Kind;
use crate::index::{Action, ArrayId, Expr, Exprs, Memo, Node, VarSet, stride_along};
use crate::plan::nest::{Loop, Nest, Role, Write, points, position};
use crate::plan::stages::stage::{Stage, Storage, Tiled};
use crate::plan::tiling::Tiling;

/// The variables of a row of the tile, and of an element of that.
const ROW: usize = FREE;
const ELEMENT: usize = FREE + 1;

pub struct Rows {
    pub across: Loop,
    pub along: Loop,
    /// The lanes of a vector.
    pub width: usize,
    pub passes: Vec<Pass>,
    pub values: Vec<Value>,
    /// The reads of inputs that are the same for all rows.
    pub common: Vec<Expr>,
}

/// A stage, in terms of those two loops.
pub struct Pass {
    pub nest: Nest,
    /// Whether it visits each element, and not just each row.
    pub is_wide: bool,
    folds_rows: bool,
}

impl Pass {
    /// Whether `write` builds up one result from many rows.
    pub fn accumulates(&self, write: &Write) -> bool {
        write.merge.is_some() || write.fold.is_some() && self.folds_rows
    }
}

/// Something that passes read, and that a thread can keep.
pub struct Value {
    pub buffer: ArrayId,
    /// The read of an input. With none, a pass writes it.
    pub load: Option<Expr>,
    pub is_wide: bool,
    /// The pass that first touches it, and the last.
    pub passes: [usize; 2],
}

impl Rows {
    pub fn of(block: &mut Block) -> Option<Self> {
        let statements = &block.tiled.formula.statements;
        let is_plain =
            statements.iter().all(|it| matches!(it.action, Action::Define | Action::Reduce(_)))
                && block.tiled.stages.iter().all(is_plain_nest)
                && !block.tiled.storage.iter().any(|(_, it)| matches!(it, Storage::Overwritten(_)));
        let nests = Vec::from_iter(is_plain.then(|| block.nests().cloned())?);
        let mut widest = nests.iter().max_by_key(|nest| points(&nest.loops))?.clone();
        sort_loops(&mut block.tiled, &mut widest);
        let nearest = widest.loops.last()?.position;
        let is_element = |range: &Loop| match nearest < position::WITHIN {
            true => range.position < position::WITHIN,
            false => range.position == nearest,
        };
        let (elements, rows): (Vec<_>, Vec<_>) = widest.loops.into_iter().partition(is_element);
        let exprs = &mut block.tiled.formula.exprs;
        // A plain sum over such rows would test for their end between any two reads.
        let is_short_and_open = |range: &Loop| range.lens().is_none() && range.longest() <= 64;
        let is_sure = |range: &Loop| range.shortest() > 0 && !exprs.reads_memory(range.len);
        (rows.len() <= 1
            && rows
                .iter()
                .all(|range| range.position >= position::WITHIN || is_short_and_open(range))
            && rows.iter().chain(&elements).all(is_sure)
            && elements[1..].iter().all(|range| range.is_steady(exprs)))
        .then_some(())?;

        let mut vars = Vec::new();
        let [across, along] = [(&rows, ROW), (&elements, ELEMENT)].map(|(loops, at)| {
            let (flat, digits) = Loop::flatten(exprs, loops, at, Role::Kept);
            vars.extend(loops.iter().map(|range| range.position).zip(digits));
            flat
        });
        let mut passes = Vec::new();
        for mut nest in nests {
            let loops = std::mem::take(&mut nest.loops);
            let [of_rows, of_elements] = [&rows, &elements].map(|it| role_of(&loops, it));
            let is_wide = loops.len() > rows.len();
            (of_rows.is_some() || rows.is_empty()).then_some(())?;
            (!is_wide || of_elements.is_some() && loops.len() == rows.len() + elements.len())
                .then_some(())?;
            // A thread has one sum for each column, and these rows would each need their own.
            (of_rows != Some(Role::Kept) || nest.writes.iter().all(|it| it.merge.is_none()))
                .then_some(())?;
            nest.substitute(exprs, &vars);
            nest.map_roots(|root| repeat_first_elements(exprs, &passes, root));
            let pass = Pass { nest, is_wide, folds_rows: of_rows == Some(Role::Folded) };
            let is_total = |write: &Write| write.fold.is_some() && pass.accumulates(write);
            (of_elements != Some(Role::Folded) || !pass.nest.writes.iter().any(is_total))
                .then_some(())?;
            passes.push(pass);
        }
        let mut rows =
            Self { across, along, width: 1, passes, values: Vec::new(), common: Vec::new() };
        let is_worth_it = rows.passes.iter().filter(|it| it.is_wide).count() > 1
            || rows.accumulated().any(|(pass, _)| pass.is_wide);
        is_worth_it.then_some(())?;
        rows.width = rows.widest_vector(&mut block.tiled)?;
        rows.values(&block.tiled)?;
        rows.keep_common_terms(block);
        rows.values = rows.values(&block.tiled)?;
        let (exprs, roots) = (
            &block.tiled.formula.exprs,
            Vec::from_iter(rows.passes.iter().flat_map(|it| it.nest.roots())),
        );
        let is_common = |&load: &Expr| {
            matches!(*exprs.node(load), Node::Load { array, ref indices, .. }
                if block.tiled.storage[array] == Storage::Input && !indices.iter().any(|&it| exprs.reads_memory(it)))
                && exprs.vars(load) == VarSet::of(ELEMENT)
        };
        rows.common = exprs.reachable(&roots).into_iter().filter(is_common).collect();
        Some(rows)
    }

    pub fn accumulated(&self) -> impl Iterator<Item = (&Pass, &Write)> {
        let all =
            self.passes.iter().flat_map(|it| it.nest.writes.iter().map(move |write| (it, write)));
        all.filter(|(pass, write)| pass.accumulates(write))
    }

    pub fn folds_along(&self) -> bool {
        self.passes.iter().any(|pass| pass.nest.folds().any(|(_, write)| !pass.accumulates(write)))
    }

    /// There is none unless neighbours along a row are neighbours in global memory.
    fn widest_vector(&self, tiled: &mut Tiled) -> Option<usize> {
        let mut width =
            (1..=3).map(|it| 1 << it).rfind(|&it| self.along.is_multiple_of(it)).unwrap_or(1);
        for pass in &self.passes {
            for (buffer, offset) in accesses(&tiled.formula.exprs, &pass.nest) {
                let (size, exprs) =
                    (tiled.formula.arrays[buffer].dtype.size(), &mut tiled.formula.exprs);
                if matches!(tiled.storage[buffer], Storage::Tile(_)) {
                    continue;
                }
                let stride =
                    stride_along(exprs, offset, ELEMENT).filter(|it| (0..=1).contains(it))?;
                let start = at_first_element(exprs, offset);
                while stride == 1
                    && is_of_a_row(&tiled.tiling, exprs, offset)
                    && (width * size > VECTOR_BYTES || width > 1 && !exprs.divides(width, start))
                {
                    width /= 2;
                }
            }
        }
        Some(width)
    }

    /// Lets a pass leave what it has computed for each element to the later ones that would compute it again.
    fn keep_common_terms(&mut self, block: &mut Block) {
        const LEAST_WORK: usize = 2;
        for at in 0..self.passes.len() {
            let (own, later) = self.passes[at..].split_first_mut().expect("it is in range");
            let Some(like) = own.nest.writes.first().map(|write| write.buffer) else { continue };
            for term in block.tiled.formula.exprs.reachable(&own.nest.roots()).into_iter().rev() {
                let exprs = &block.tiled.formula.exprs;
                let is_computed = |it: &Expr| {
                    exprs.vars(*it).contains(ELEMENT)
                        && exprs.kind(*it) == Kind::Float
                        && !matches!(exprs.node(*it), Node::Load { .. })
                };
                let needs = |pass: &Pass| exprs.reachable(&pass.nest.roots()).contains(&term);
                if !is_computed(&term)
                    || exprs.reachable(&[term]).into_iter().filter(is_computed).count() < LEAST_WORK
                    || !later.iter().any(needs)
                {
                    continue;
                }
                let (name, dtype) =
                    (block.tiled.formula.arrays[like].name.clone(), exprs.precision());
                let tile = block.new_buffer(&name, dtype, Storage::Tile(0));
                let offset = self.along.var(&mut block.tiled.formula.exprs);
                let mut memo = Memo::from_iter([(term, block.load(tile, offset))]);
                let exprs = &mut block.tiled.formula.exprs;
                own.nest.writes.push(Write::plain(exprs, tile, offset, term));
                for pass in later.iter_mut() {
                    pass.nest.map_roots(|root| exprs.rewrite(root, &mut memo, &mut |_, _| None));
                }
            }
        }
    }

    /// There are none if a pass reads what another thread would have.
    fn values(&self, tiled: &Tiled) -> Option<Vec<Value>> {
        let (exprs, mut values) = (&tiled.formula.exprs, Vec::<Value>::new());
        for (at, pass) in self.passes.iter().enumerate() {
            for load in exprs.reachable(&pass.nest.roots()) {
                let Node::Load { array: buffer, ref indices, .. } = *exprs.node(load) else {
                    continue;
                };
                let (offset, is_input) = (indices[0], tiled.storage[buffer] == Storage::Input);
                let is_wide = exprs.vars(load).contains(ELEMENT);
                let value = if is_input {
                    let is_looked_up = indices.iter().any(|&index| exprs.reads_memory(index));
                    if is_looked_up || is_wide && !is_of_a_row(&tiled.tiling, exprs, offset) {
                        continue;
                    }
                    Value { buffer, load: Some(load), is_wide, passes: [at; 2] }
                } else {
                    let (first, write) = writer_of(&self.passes[..at], buffer)?;
                    let is_wide = self.passes[first].is_wide && write.fold.is_none();
                    (write.offset == offset
                        && exprs.is(write.valid, true)
                        && !self.passes[first].accumulates(write))
                    .then_some(Value { buffer, load: None, is_wide, passes: [first, at] })?
                };
                let is_same = |it: &&mut Value| (it.buffer, it.load) == (buffer, value.load);
                match values.iter_mut().find(is_same) {
                    Some(known) => known.passes[1] = at,
                    None => values.push(value),
                }
            }
        }
        Some(values)
    }
}

/// Whether an offset differs from row to row, unlike that of a gain, or there is only one row.
fn is_of_a_row(tiling: &Tiling, exprs: &Exprs, offset: Expr) -> bool {
    let tiles = VarSet::from_iter(position::TILE..position::BLOCK);
    tiling.dims.is_empty() || exprs.vars(offset).meets(tiles | VarSet::of(ROW))
}

fn is_plain_nest(stage: &Stage) -> bool {
    matches!(stage, Stage::Nest(Nest { loops, check: None, only_if: None, is_pinned: false, scan: None, .. })
        if loops.iter().all(|range| range.role != Role::Ordered))
}

/// The one role that `loops` have for all of `wanted`.
fn role_of(loops: &[Loop], wanted: &[Loop]) -> Option<Role> {
    let mut roles = wanted.iter().map(|it| {
        let own = loops.iter().find(|own| (own.position, own.len) == (it.position, it.len));
        own.map(|own| own.role)
    });
    roles.next().filter(|first| roles.all(|role| role == *first))?
}

/// The only write to `buffer`, and the position of its pass.
fn writer_of(passes: &[Pass], buffer: ArrayId) -> Option<(usize, &Write)> {
    let all = passes
        .iter()
        .enumerate()
        .flat_map(|(at, it)| it.nest.writes.iter().map(move |write| (at, write)));
    let mut own = all.filter(|(_, write)| write.buffer == buffer);
    own.next().filter(|_| own.next().is_none())
}

fn at_first_element(exprs: &mut Exprs, root: Expr) -> Expr {
    let zero = exprs.int(0);
    exprs.substitute_with(root, |at| (at == ELEMENT).then_some(zero))
}

/// Computes again the first element of a row of the `earlier` maps, from which a norm measures the others.
fn repeat_first_elements(exprs: &mut Exprs, earlier: &[Pass], root: Expr) -> Expr {
    exprs.rewrite(root, &mut Memo::default(), &mut |exprs, node| {
        let Node::Load { array, dtype, ref indices } = *node else { return None };
        let (at, write) = writer_of(earlier, array)?;
        let is_map = (write.fold, write.merge) == (None, None) && exprs.is(write.valid, true);
        (is_map
            && indices[0] != write.offset
            && indices[0] == at_first_element(exprs, write.offset))
        .then(|| {
            let value = at_first_element(exprs, write.value);
            let value = repeat_first_elements(exprs, &earlier[..at], value);
            let value = exprs.convert(dtype, value);
            exprs.guarded(indices[1], value)
        })
    })
}
