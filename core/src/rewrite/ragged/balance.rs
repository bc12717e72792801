//! Cuts long ranges into pieces that run side by side.
//!
//! A row that has most of the entries would keep one thread busy while the others wait. So the pass folds pieces
//! in place of rows, and a second one folds the pieces of each row. There is room for all pieces of ranges that do
//! not overlap. A row that finds no more room has a longer last piece.

use super::Walker;
use super::route::{Leg, Route, Spread, kept};
use super::tables::{clamp, replace, unnamed};
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, Expr, Statement, VarSet};

struct Pieces {
    count: Expr,
    length: usize,
    /// The outer axes that tell the rows apart, by their places in a route's list, and their extents.
    rows: VarSet,
    shape: Vec<Expr>,
    /// The pieces up to the last of a row, which is the first variable.
    up_to: Expr,
    /// The row of the piece that is the first variable, or the number of rows.
    row: Expr,
}

impl Walker<'_> {
    pub(super) fn add_balanced(&mut self, routes: &[Route]) {
        let Some(pieces) = self.pieces(routes) else { return self.add_pass(routes) };
        let (pieces, totals): (Vec<_>, Vec<_>) =
            routes.iter().map(|route| self.in_pieces(route, &pieces)).unzip();
        self.add_pass(&pieces);
        totals.chunks(1).for_each(|route| self.add_pass(route));
    }

    fn pieces(&mut self, routes: &[Route]) -> Option<Pieces> {
        // The least work for which the further kernels pay, the shortest piece, and the most that a row has.
        let (least, shortest, most) =
            if self.is_for_gpu() { (1 << 17, 128, 1 << 12) } else { (1 << 21, 256, 64) };
        let (first, formula) = (&routes[0], &self.whole.formula);
        let (leg, statement) = (&first.legs[0], &first.statement);
        let (moving, positions) =
            (formula.exprs.vars_of(&leg.ends), statement.axes[leg.axis].extent);
        let walked = VarSet::from_iter(first.legs.iter().map(|it| it.axis));
        let others = VarSet::from_iter(0..statement.axes.len()).without(moving | walked);
        let (entries, width) =
            (formula.exprs.most(positions), formula.points_of(statement, others));
        let is_plain = |route: &Route| {
            let Leg { spread, is_widened, ref doubts, .. } = route.legs[0];
            spread != Spread::Even
                && !is_widened
                && doubts.is_empty()
                && matches!(route.statement.action, Action::Reduce(_))
        };
        let length = entries.div_ceil(most).max(shortest);
        let width = width.max(if first.has_temporaries { 32 } else { 4 });
        if !routes.iter().all(is_plain)
            || entries.saturating_mul(width) < least
            || entries < 8 * length
        {
            return None;
        }
        let rows = VarSet::from_iter(
            (0..first.outer.len()).filter(|&at| moving.contains(first.outer[at].0)),
        );
        let apart = first.outer.iter().filter(|it| !moving.contains(it.0));
        let blocks = apart.map(|&(axis, tile)| formula.domain(statement)[axis].div_ceil(tile));
        if 8 * blocks.product::<usize>() >= most {
            return None;
        }
        let shape = Vec::from_iter(rows.iter().map(|at| statement.axes[first.outer[at].0].extent));
        let exprs = &mut self.formula().exprs;
        let (all, spare) = (exprs.product(&shape), exprs.quotient(positions, length as i64));
        let ([zero, one], axes) = ([0, 1].map(|it| exprs.int(it)), [unnamed(all)]);
        let (row, span) = (exprs.var(0, all), exprs.sub(leg.ends[1], leg.ends[0]));
        let digits = exprs.unflatten(row, &shape);
        let span = exprs.substitute_with(span, |axis| {
            Some(digits[rows.iter().position(|at| first.outer[at].0 == axis)?])
        });
        let [own, further] = [(span, one), (exprs.linear(&[(span, 1)], -1), positions)]
            .map(|(it, most)| clamp(exprs, it, [zero, most]));
        let further = exprs.quotient(further, length as i64);

        // Each row has one piece, but for an empty one among many.
        let (owners, own) = match leg.spread == Spread::Disjoint && exprs.most(all) > entries {
            true => (positions, self.running((ReduceOp::Sum, DType::I32), (&axes, 0), own)),
            false => (all, exprs.linear(&[(row, 1)], 1)),
        };
        let further = self.running((ReduceOp::Sum, DType::I64), (&axes, 0), further);
        let exprs = &mut self.formula().exprs;
        let (count, further) = (exprs.add(owners, spare), clamp(exprs, further, [zero, spare]));
        let up_to = exprs.add(own, further);
        let up_to = clamp(exprs, up_to, [zero, count]);
        let up_to = self.stored("pieces", &axes, up_to);
        let exprs = &mut self.formula().exprs;
        let (piece, probe) = (exprs.var(0, count), exprs.var(1, all));
        let rising = replace(exprs, up_to, 0, probe);
        let row = self.count_below((&[count, all].map(unnamed), 1), rising, (BinaryOp::Le, piece));
        self.serve(statement.target);
        Some(Pieces { count, length, rows, shape, up_to, row })
    }

    /// The fold of each piece, and that of each row's pieces.
    fn in_pieces(&mut self, route: &Route, pieces: &Pieces) -> (Route, Route) {
        let (fold, formula) = (&route.statement, self.formula());
        let rows = Vec::from_iter(pieces.rows.iter().map(|at| route.outer[at].0));
        let own = Vec::from_iter(kept(formula, fold).iter().filter(|axis| !rows.contains(axis)));
        let like = formula.arrays[fold.target].clone();
        let extents = [pieces.count].into_iter().chain(own.iter().map(|&axis| like.extents[axis]));
        let parts =
            formula.declare(&format!("{}.pieces", like.name), like.dtype, extents.collect());
        let (vars, exprs) = (formula.vars(&fold.axes), &mut formula.exprs);
        let (number, zero) = (
            exprs.flatten(&Vec::from_iter(rows.iter().map(|&axis| vars[axis])), &pieces.shape),
            exprs.int(0),
        );
        let [before, up_to] = [exprs.linear(&[(number, 1)], -1), number]
            .map(|it| replace(exprs, pieces.up_to, 0, it));
        let is_later = exprs.less(zero, number);
        let of_row = [exprs.guarded(is_later, before), up_to];

        // A piece takes the place of the rows' axes.
        let others = Vec::from_iter((0..fold.axes.len()).filter(|axis| !rows.contains(axis)));
        let moved = |axis| others.iter().position(|&it| it == axis).map_or(0, |at| at + 1);
        let mut each = route.clone();
        each.statement.target = parts;
        each.statement.axes = [unnamed(pieces.count)]
            .into_iter()
            .chain(others.iter().map(|&it| fold.axes[it]))
            .collect();
        let all = exprs.product(&pieces.shape);
        let last = exprs.linear(&[(all, 1)], -1);
        let (exists, row) = (exprs.less(pieces.row, all), clamp(exprs, pieces.row, [zero, last]));
        let mut vars = Vec::from_iter(
            (0..fold.axes.len()).map(|axis| exprs.var(moved(axis), fold.axes[axis].extent)),
        );
        rows.iter()
            .zip(exprs.unflatten(row, &pieces.shape))
            .for_each(|(&axis, digit)| vars[axis] = digit);
        each.statement.map_roots(|root| exprs.substitute(root, &vars));
        for leg in &mut each.legs {
            (leg.axis, leg.row) = (moved(leg.axis), leg.row.map(moved));
            leg.ends
                .iter_mut()
                .chain(&mut leg.known)
                .for_each(|it| *it = exprs.substitute(*it, &vars));
        }
        let ([start, end], length) = (each.legs[0].ends, pieces.length as i64);
        let (piece, [first, after]) =
            (exprs.var(0, pieces.count), of_row.map(|it| exprs.substitute(it, &vars)));
        let from = exprs.linear(&[(start, 1), (piece, length), (first, -length)], 0);
        let [next, to] =
            [(piece, 1), (from, length)].map(|(it, more)| exprs.linear(&[(it, 1)], more));
        let has_next = exprs.less(next, after);
        let to = exprs.select(has_next, to, end);
        each.legs[0].ends = [from, exprs.guarded(exists, to)];
        each.legs[0].usual =
            exprs.most(fold.axes[route.legs[0].axis].extent).div_ceil(exprs.most(pieces.count));
        each.outer.retain(|it| !rows.contains(&it.0));
        each.outer.iter_mut().for_each(|it| it.0 = moved(it.0));
        each.outer.insert(0, (0, 1));

        let (rank, guard) = (like.extents.len(), exprs.bool(true));
        let usual = exprs.most(pieces.count).div_ceil(exprs.most(all)).saturating_sub(1).max(1);
        let axes = [&fold.axes[..rank], &[unnamed(pieces.count)]].concat();
        let vars = formula.vars(&axes);
        let value =
            formula.load(parts, &Vec::from_iter([rank].iter().chain(&own).map(|&axis| vars[axis])));
        let total = Statement {
            target: fold.target,
            axes,
            action: Action::Reduce(fold.action.fold()),
            guard,
            value,
        };
        self.serve(fold.target);
        (each, self.tiled(total, vec![Leg::plain(rank, None, of_row, usual)]))
    }
}
