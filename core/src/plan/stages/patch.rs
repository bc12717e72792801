//! Copies the patch of an image that a tile's windows cover, so that a CPU's register tiles can read them where they lie.
//!
//! Packing would copy each element once for every tap. The patch has it once, with its padding and any map applied.

use std::cmp::Reverse;

use super::stage::{Stage, Storage};
use super::stager::{Span, Stager};
use crate::index::{Contraction, Expr, Exprs, Monomial, VarSet, first_step};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// Where the place in a window stands until it is known to be all that matters.
const PLACE: usize = VarSet::MAX_AXES - 1;

/// A row's variable and one of the depth, of which some index is `stride * row + dilation * tap`.
#[derive(Clone, Copy)]
pub(super) struct Window {
    row: usize,
    tap: usize,
    stride: i64,
    dilation: i64,
}

impl Stager<'_> {
    /// Those of the left operand that overlap, if a patch would pay.
    pub(super) fn windows(&self, position: usize, product: &Contraction) -> Vec<Window> {
        /// So many columns make up for the packing, and want their operand fetched ahead.
        const MANY_COLUMNS: usize = 256;
        let formula = &self.analysis.formula;
        let (statement, exprs) = (&formula.statements[position], &formula.exprs);
        let (mut windows, mut taken) = (Vec::new(), VarSet::default());
        if self.adding_width.is_none()
            || product.groups.is_some()
            || !self.walks.is_empty()
            || statement.axes.len() > PLACE
            || formula.points_of(statement, product.columns) >= MANY_COLUMNS
            || product.depth.iter().any(|tap| exprs.is_symbolic(statement.axes[tap].extent))
        {
            return windows;
        }
        let indices = exprs.loads(&[product.left]).into_iter().flat_map(|(_, indices)| indices);
        for index in exprs.reachable(&Vec::from_iter(indices)) {
            let terms = exprs.as_sum(index).terms;
            let among = |vars: VarSet| {
                let vars = vars.without(taken);
                terms.iter().find_map(|&(term, by)| {
                    Some((exprs.as_var(term).filter(|&it| vars.contains(it))?, by))
                })
            };
            if let (Some((row, stride)), Some((tap, dilation))) =
                (among(product.rows), among(product.depth))
                && (stride == 1 || dilation.abs() == 1)
                && (1..exprs.most(statement.axes[tap].extent) as i64).contains(&stride)
            {
                windows.push(Window { row, tap, stride, dilation });
                taken = taken | VarSet::of(row) | VarSet::of(tap);
            }
        }
        windows
    }

    /// Adds the nest that copies `operand`, which is in terms of `spans`, and gives the read that takes its place.
    pub(super) fn patch(
        &mut self,
        position: usize,
        windows: &[Window],
        spans: &[Span],
        operand: Expr,
    ) -> Expr {
        /// The least factor by which a patch must be smaller than the packed operand.
        const GAIN: usize = 2;
        let pairs = windows.iter().filter_map(|window| {
            let [row, tap] = [window.row, window.tap].map(|it| self.loop_of(position, spans, it));
            Some((*window, row?, tap?))
        });
        let pairs = Vec::from_iter(pairs);
        let exprs = &mut self.analysis.formula.exprs;
        let mut loops = Vec::from_iter(spans.iter().map(|span| span.range.in_role(Role::Kept)));
        loops.retain(|range| exprs.vars(operand).contains(range.position));
        let mut axes = Vec::from_iter(loops.into_iter().map(|range| (range.var(exprs), range)));
        let points =
            |axes: &[(Expr, Loop)]| axes.iter().map(|it| it.1.longest()).product::<usize>();
        let (packed, mut value) = (points(&axes), operand);
        for (window, row, tap) in pairs {
            if let Some((by_place, axis)) = window.merged(exprs, value, [&row, &tap]) {
                axes.retain(|(_, range)| ![row.position, tap.position].contains(&range.position));
                axes.push(axis);
                value = by_place;
            }
        }
        let Some((_, address)) = exprs.loads(&[value]).into_iter().next() else { return operand };
        if GAIN * points(&axes) > packed {
            return operand;
        }
        axes.sort_by_cached_key(|(_, range)| {
            Reverse(first_step(exprs, address[0], range.position))
        });

        let (len, precision) = (points(&axes), exprs.precision());
        let (places, loops): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let shape = Vec::from_iter(loops.iter().map(Loop::longest));
        let vars = Vec::from_iter(loops.iter().map(|range| range.var(exprs)));
        let [written, read] = [vars, places].map(|indices| exprs.flatten(&indices, &shape));
        self.storage.push(Storage::Tile(len));
        let buffer = self.analysis.formula.declare("patch", precision, Vec::new());
        let exprs = &mut self.analysis.formula.exprs;
        let (writes, always) =
            (vec![Write::plain(exprs, buffer, written, value)], exprs.bool(true));
        self.stages.push(Stage::Nest(Nest { loops, writes, ..Nest::default() }));
        exprs.load(buffer, precision, &[read, always])
    }

    /// The loop over the tile that runs along one of the statement's axes, and no other.
    fn loop_of(&self, statement: usize, spans: &[Span], axis: usize) -> Option<Loop> {
        let dim = (0..self.cuts.len()).find(|&dim| self.axes_of_dim(statement, dim) == [axis]);
        let within = dim.map(|dim| self.cuts[dim].within.position);
        let is_it = |span: &&Span| span.axis == Some(axis) || Some(span.range.position) == within;
        spans.iter().find(is_it).map(|span| span.range.clone())
    }
}

impl Window {
    /// `value` over one loop in place of the two, if only their place matters. With that loop comes the place that they read.
    fn merged(
        self,
        exprs: &mut Exprs,
        value: Expr,
        [row, tap]: [&Loop; 2],
    ) -> Option<(Expr, (Expr, Loop))> {
        let (Self { stride, dilation, .. }, &[taps]) = (self, tap.lens()?) else { return None };
        let reach = dilation.abs() * (taps as i64 - 1);
        let (first, more) = (if dilation < 0 { reach } else { 0 }, reach + 1 - stride);
        let len = exprs.linear(&[(row.len, stride)], more);
        let covered = |rows: usize| (stride * rows as i64 + more) as usize;
        let range = match row.lens() {
            Some(lens) => row.with_lens(PLACE, len, lens.iter().copied().map(covered)),
            None => {
                row.with_open_len(exprs, PLACE, len, covered(row.longest()), Monomial::constant(1))
            }
        };
        let [place, own, step] = [&range, row, tap].map(|it| it.var(exprs));
        let (solved, solution) = match stride {
            1 => (row, exprs.linear(&[(place, 1), (step, -dilation)], -first)),
            _ => (
                tap,
                exprs.linear(&[(place, dilation), (own, -stride * dilation)], -first * dilation),
            ),
        };
        let value = exprs.substitute_with(value, |at| (at == solved.position).then_some(solution));
        (!exprs.vars(value).meets(VarSet::of(row.position) | VarSet::of(tap.position)))
            .then_some(())?;
        let mut range = range.in_role(Role::Kept);
        range.position = tap.position;
        let place = range.var(exprs);
        let value = exprs.substitute_with(value, |at| (at == PLACE).then_some(place));
        Some((value, (exprs.linear(&[(own, stride), (step, dilation)], first), range)))
    }
}
