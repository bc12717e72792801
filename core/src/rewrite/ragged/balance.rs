//! Cuts long ranges into pieces that run side by side.
//!
//! A row that has most of the entries would keep one thread busy while the others wait. So the pass folds pieces
//! in place of rows, and a second one folds the pieces of each row. There is room for all pieces of ranges that do
//! not overlap. A row that finds no more room has a longer last piece.

use super::Walker;
use super::route::{Leg, Route, Spread, kept};
use super::tables::{clamp, replace, unnamed};
use crate::base::{BinaryOp, DType, ReduceOp};
use crate::index::{Action, ArrayId, Expr, Exprs, Statement, VarSet};

struct Pieces {
    count: Expr,
    length: usize,
    /// The outer axes that tell the rows apart, by their places in a route's list, and their extents.
    rows: Vec<usize>,
    shape: Vec<Expr>,
    /// The pieces up to the last of a row, which is the first variable.
    up_to: Expr,
    /// The row of the piece that is the first variable, or the number of rows.
    row: Expr,
    /// Whether a piece has the number of its first position, and most numbers have no piece. That takes no tables.
    is_by_position: bool,
}

/// The fold of the pieces, and any map that makes the result of it.
type Total = (Route, Option<Statement>);

impl Pieces {
    /// The first piece of the row that has this `number`, and the one after its last.
    fn of_row(&self, exprs: &mut Exprs, number: Expr) -> [Expr; 2] {
        let (previous, zero) = (exprs.linear(&[(number, 1)], -1), exprs.int(0));
        let [before, up_to] = [previous, number].map(|it| replace(exprs, self.up_to, 0, it));
        let is_later = exprs.less(zero, number);
        [exprs.guarded(is_later, before), up_to]
    }
}

impl Walker<'_> {
    pub(super) fn add_balanced(&mut self, routes: &[Route]) {
        let Some(pieces) = self.pieces(routes) else { return self.add_pass(routes) };
        let (each, totals): (Vec<_>, Vec<_>) =
            routes.iter().map(|route| self.in_pieces(route, &pieces)).unzip();
        self.add_pass(&each);
        for (total, then) in totals {
            let served = total.statement.target;
            self.add_pass(&[total]);
            self.formula().statements.extend(then);
            self.serve(served);
        }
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
        let mut rows =
            Vec::from_iter((0..first.outer.len()).filter(|&at| moving.contains(first.outer[at].0)));
        if matches!(leg.spread, Spread::Sorted(_)) && self.is_for_gpu() {
            rows.sort_by_key(|&at| first.outer[at].0);
        }
        let apart = first.outer.iter().filter(|it| !moving.contains(it.0));
        let blocks = apart.map(|&(axis, tile)| formula.domain(statement)[axis].div_ceil(tile));
        if 8 * blocks.product::<usize>() >= most {
            return None;
        }
        let shape = Vec::from_iter(rows.iter().map(|&at| statement.axes[first.outer[at].0].extent));
        let (is_for_gpu, exprs) = (self.is_for_gpu(), &mut self.formula().exprs);
        let (all, spare) = (exprs.product(&shape), exprs.quotient(positions, length as i64));
        let ([zero, one], axes) = ([0, 1].map(|it| exprs.int(it)), [unnamed(all)]);
        let (row, span) = (exprs.var(0, all), exprs.sub(leg.ends[1], leg.ends[0]));
        let digits = exprs.unflatten(row, &shape);
        let digit = |axis| Some(digits[rows.iter().position(|&at| first.outer[at].0 == axis)?]);
        let is_sparse = matches!(leg.spread, Spread::Sorted(_)) && exprs.most(all) > entries;
        if let Spread::Sorted(row) = leg.spread
            && is_sparse
            && is_for_gpu
        {
            let (count, up_to) = (positions, exprs.substitute_with(leg.ends[1], digit));
            return Some(Pieces { count, length, rows, shape, up_to, row, is_by_position: true });
        }
        let span = exprs.substitute_with(span, digit);
        let [own, further] = [(span, one), (exprs.linear(&[(span, 1)], -1), positions)]
            .map(|(it, most)| clamp(exprs, it, [zero, most]));
        let further = exprs.quotient(further, length as i64);

        // Each row has one piece, but for an empty one among many.
        let (owners, own) = match is_sparse {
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
        Some(Pieces { count, length, rows, shape, up_to, row, is_by_position: false })
    }

    /// The fold of each piece, and that of each row's pieces.
    fn in_pieces(&mut self, route: &Route, pieces: &Pieces) -> (Route, Total) {
        let (fold, formula) = (&route.statement, self.formula());
        let rows = Vec::from_iter(pieces.rows.iter().map(|&at| route.outer[at].0));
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
        let of_row = pieces.of_row(exprs, number);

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
        each.legs[0].ends = if pieces.is_by_position {
            let (done, full) = (exprs.sub(piece, start), exprs.linear(&[(piece, 1)], length));
            let within = exprs.remainder(done, length);
            let (is_first, to) =
                (exprs.equal(within, zero), exprs.binary(BinaryOp::Min, full, end));
            let is_due = exprs.and(exists, is_first);
            [piece, exprs.guarded(is_due, to)]
        } else {
            let from = exprs.linear(&[(start, 1), (piece, length), (first, -length)], 0);
            let [next, to] =
                [(piece, 1), (from, length)].map(|(it, more)| exprs.linear(&[(it, 1)], more));
            let has_next = exprs.less(next, after);
            let to = exprs.select(has_next, to, end);
            [from, exprs.guarded(exists, to)]
        };
        each.legs[0].usual =
            exprs.most(fold.axes[route.legs[0].axis].extent).div_ceil(exprs.most(pieces.count));
        each.outer.retain(|it| !rows.contains(&it.0));
        each.outer.iter_mut().for_each(|it| it.0 = moved(it.0));
        each.outer.insert(0, (0, 1));

        if pieces.is_by_position {
            return (each, self.by_look_up(fold, (parts, &own), pieces, of_row));
        }
        let formula = self.formula();
        let exprs = &mut formula.exprs;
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
        (each, (self.tiled(total, vec![Leg::plain(rank, None, of_row, usual)]), None))
    }

    /// A block for each of many empty rows would take longer than their bytes do. So only rows of several pieces are
    /// folded, each by the first of its positions that is a multiple of a piece's length, and a map looks all rows up.
    /// `parts` comes with the axes of `fold` that it has.
    fn by_look_up(
        &mut self,
        fold: &Statement,
        (parts, own): (ArrayId, &[usize]),
        pieces: &Pieces,
        of_row: [Expr; 2],
    ) -> Total {
        let (formula, op) = (self.formula(), fold.action.fold());
        let slots = formula.exprs.parts(pieces.count, pieces.length);
        let kept = [unnamed(slots)].into_iter().chain(own.iter().map(|&axis| fold.axes[axis]));
        let axes = Vec::from_iter(kept.chain([unnamed(slots)]));
        let (mut vars, rank) = (formula.vars(&axes), axes.len() - 1);
        let (slot, length, exprs) = (vars[0], pieces.length as i64, &mut formula.exprs);
        let [zero, full, nowhere] = [0, length, -1].map(|it| exprs.int(it));
        let (position, all) = (exprs.linear(&[(slot, length)], 0), exprs.product(&pieces.shape));
        let (row, last) = (replace(exprs, pieces.row, 0, position), exprs.linear(&[(all, 1)], -1));
        let clamped = clamp(exprs, row, [zero, last]);
        let [start, end] = pieces.of_row(exprs, clamped);
        let (count, first) = (exprs.sub(end, start), exprs.parts(start, pieces.length));
        let tests = [exprs.less(row, all), exprs.less(full, count), exprs.equal(first, slot)];
        let (is_due, several) = (exprs.all(tests), exprs.parts(count, pieces.length));
        let leg = Leg::plain(rank, None, [zero, exprs.guarded(is_due, several)], 1);
        vars.swap_remove(0);
        vars[0] = exprs.linear(&[(start, 1), (vars[0], length)], 0);
        let (value, guard) = (formula.load(parts, &vars), formula.exprs.bool(true));
        let like = formula.arrays[fold.target].clone();
        let extents = axes[..rank].iter().map(|axis| axis.extent).collect();
        let totals = formula.declare(&format!("{}.totals", like.name), like.dtype, extents);
        let total = Statement { target: totals, axes, action: Action::Reduce(op), guard, value };

        let axes = fold.axes[..like.extents.len()].to_vec();
        let (vars, exprs) = (formula.vars(&axes), &mut formula.exprs);
        let count = exprs.sub(of_row[1], of_row[0]);
        let mut value = exprs.constant(op.identity(like.dtype.kind()));
        let single = (parts, exprs.less(zero, count), of_row[0]);
        for (array, is_there, at) in
            [single, (totals, exprs.less(full, count), exprs.parts(of_row[0], pieces.length))]
        {
            // A read out of range touches no memory.
            let at = formula.exprs.select(is_there, at, nowhere);
            let found = formula.load(
                array,
                &Vec::from_iter([at].into_iter().chain(own.iter().map(|&axis| vars[axis]))),
            );
            value = formula.exprs.select(is_there, found, value);
        }
        self.serve(fold.target);
        let map = Statement { target: fold.target, axes, action: Action::Define, guard, value };
        (self.tiled(total, vec![leg]), Some(map))
    }
}
