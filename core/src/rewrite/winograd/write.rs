//! The statements of a convolution in tiles.
//!
//! Both operands are copied with their channels last, so that every transform is whole vectors. The products transform
//! images as they pack them. A difference of infinities is NaN where the plain sum may not be, so what is not finite is summed again.

use super::find::{Convolution, Window};
use super::transforms::{self, Along, PRODUCTS, RESULTS, TAPS};
use crate::base::{BinaryOp, ReduceOp, UnaryOp};
use crate::index::{Action, ArrayId, Axis, Expr, Formula, Statement, VarSet};

/// The copy of the data, the products, and the result with its channels last, in that order.
pub struct Written {
    pub data: ArrayId,
    pub products: ArrayId,
    pub result: ArrayId,
}

/// The positions of the variables that a window adds.
#[derive(Clone, Copy)]
struct Tiled {
    window: Window,
    product: usize,
    /// The digits of the long variable. A dilated window takes every so many elements, from the `phase` on.
    tile: usize,
    within: usize,
    phase: usize,
    /// Along the copy of the data, and along all that the tiles cover of the long variable.
    place: usize,
    covered: usize,
}

/// The statement's axes and those added. Each array runs over some of them.
struct Space<'a> {
    formula: &'a mut Formula,
    axes: Vec<Axis>,
    name: String,
}

impl Space<'_> {
    fn var(&mut self, position: usize) -> Expr {
        self.formula.exprs.var(position, self.axes[position].extent)
    }

    fn tiled(&mut self, window: Window) -> Tiled {
        let (exprs, dilation) = (&mut self.formula.exprs, window.dilation());
        let span = RESULTS as i64 * dilation;
        let tiles = exprs.parts(self.axes[window.long].extent, span as usize);
        let [product, within, phase] =
            [PRODUCTS as i64, RESULTS as i64, dilation].map(|it| exprs.int(it));
        let [place, covered] =
            [(TAPS as i64 - 1) * dilation, 0].map(|more| exprs.linear(&[(tiles, span)], more));
        let [product, tile, within, phase, place, covered] =
            [product, tiles, within, phase, place, covered].map(|extent| {
                self.axes.push(Axis { name: "", extent });
                self.axes.len() - 1
            });
        Tiled { window, product, tile, within, phase, place, covered }
    }

    /// Stores the sum of `value` over `folded`, if any, and gives the array and its element.
    fn store(
        &mut self,
        part: &str,
        [kept, folded]: [&[usize]; 2],
        [guard, value]: [Expr; 2],
    ) -> (ArrayId, Expr) {
        let (axes, roots) =
            self.formula.over_only(&self.axes, kept.iter().chain(folded).copied(), &[guard, value]);
        let name = format!("{}.{part}", self.name);
        let array = match folded {
            [] => self.formula.define(&name, axes, roots[1]),
            _ => self.formula.reduce(&name, ReduceOp::Sum, axes, kept.len(), roots[0], roots[1]),
        };
        let indices = Vec::from_iter(kept.iter().map(|&position| self.var(position)));
        (array, self.formula.load(array, &indices))
    }

    fn define(&mut self, part: &str, axes: &[usize], value: Expr) -> (ArrayId, Expr) {
        let always = self.formula.exprs.bool(true);
        self.store(part, [axes, &[]], [always, value])
    }

    fn replace(&mut self, root: Expr, position: usize, value: Expr) -> Expr {
        self.formula.exprs.substitute_with(root, |at| (at == position).then_some(value))
    }

    /// `value` where the variable at `position` is less than `more` past the end of the long one, and otherwise 0.
    fn up_to(&mut self, value: Expr, position: usize, window: Window, more: i64) -> Expr {
        let (var, exprs) = (self.var(position), &mut self.formula.exprs);
        let end = exprs.linear(&[(self.axes[window.long].extent, 1)], more);
        let is_inside = exprs.less(var, end);
        exprs.guarded(is_inside, value)
    }

    /// A transform that reads the tile's elements along `position`.
    fn in_tile(&mut self, it: &Tiled, position: usize) -> Along {
        let (step, [row, tile, phase]) =
            (it.window.dilation(), [it.product, it.tile, it.phase].map(|at| self.var(at)));
        Along {
            row,
            position,
            start: self.formula.exprs.linear(&[(tile, RESULTS as i64 * step), (phase, 1)], 0),
            step,
        }
    }

    fn transform(
        &mut self,
        transform: transforms::Transform,
        all: &[Tiled],
        value: Expr,
        along: impl Fn(&mut Self, &Tiled) -> Along,
    ) -> Expr {
        let axes = Vec::from_iter(all.iter().map(|it| along(self, it)));
        transforms::apply(&mut self.formula.exprs, transform, &axes, value)
    }
}

/// Appends them, and gives what takes the place of `sum`.
pub fn in_tiles(
    formula: &mut Formula,
    sum: &Statement,
    convolution: &Convolution,
) -> (Statement, Written) {
    let Convolution { ref product, ref windows, gives_taps, channel, filter, .. } = *convolution;
    let rank = formula.rank(sum.target);
    let (always, zero) = (formula.exprs.bool(true), formula.exprs.int(0));
    let [of_data, of_other] =
        [convolution.data, convolution.other].map(|it| formula.exprs.vars(it));
    let kept =
        VarSet::from_iter((0..rank).filter(|&axis| formula.exprs.most(sum.axes[axis].extent) > 1));
    let name = formula.arrays[sum.target].name.to_string();
    let mut space = Space { formula, axes: sum.axes.clone(), name };
    let all = Vec::from_iter(windows.iter().map(|&window| space.tiled(window)));
    let each = |axes: fn(&Tiled) -> Vec<usize>| Vec::from_iter(all.iter().flat_map(axes));
    let (longs, shorts) = (each(|it| vec![it.window.long]), each(|it| vec![it.window.short]));
    let (products, tiles) = (each(|it| vec![it.product]), each(|it| vec![it.tile, it.phase]));
    let sliding = VarSet::from_iter(longs.iter().chain(&shorts).copied());
    let rest =
        |vars: VarSet, last: usize| Vec::from_iter(vars.without(sliding | VarSet::of(last)).iter());

    let (mut data, mut other) = (convolution.data, convolution.other);
    for it in &all {
        let (place, covered) = (space.var(it.place), space.var(it.covered));
        data = it.window.by_place(&mut space.formula.exprs, data, place);
        data = space.up_to(data, it.place, it.window, (TAPS as i64 - 1) * it.window.dilation());
        if gives_taps {
            other = space.replace(other, it.window.long, covered);
            other = space.up_to(other, it.covered, it.window, 0);
        }
    }
    let (copy, data) = space.define(
        "data",
        &[rest(of_data, channel), each(|it| vec![it.place]), vec![channel]].concat(),
        data,
    );
    let own = if gives_taps { each(|it| vec![it.covered]) } else { shorts.clone() };
    let (_, other) =
        space.define("other", &[rest(of_other, filter), own, vec![filter]].concat(), other);

    let left =
        space.transform(transforms::OF_DATA, &all, data, |space, it| space.in_tile(it, it.place));
    let mut right = match gives_taps {
        true => space.transform(transforms::OF_RESULTS, &all, other, |space, it| {
            space.in_tile(it, it.covered)
        }),
        false => space.transform(transforms::OF_TAPS, &all, other, |space, it| {
            let (step, row) = (it.window.step.signum(), space.var(it.product));
            let start = space.formula.exprs.int(if step > 0 { 0 } else { TAPS as i64 - 1 });
            Along { row, position: it.window.short, start, step }
        }),
    };
    if !gives_taps {
        right = space
            .define(
                "filters",
                &[products.clone(), rest(of_other, filter), vec![filter]].concat(),
                right,
            )
            .1;
    }
    let (term, outer) = (space.formula.exprs.mul(left, right), rest(kept, filter));
    let (own_tiles, folded_tiles) =
        if gives_taps { (Vec::new(), tiles) } else { (tiles, Vec::new()) };
    let depth = Vec::from_iter(product.depth.without(sliding).iter());
    let axes = [
        [products, outer.clone(), own_tiles, vec![filter]].concat(),
        [depth.clone(), folded_tiles].concat(),
    ];
    let (products, sums) = space.store("products", [&axes[0], &axes[1]], [always, term]);

    let matrix = if gives_taps { transforms::TO_TAPS } else { transforms::TO_RESULTS };
    let quick = space.transform(matrix, &all, sums, |space, it| {
        let row =
            if gives_taps { it.window.tap(&mut space.formula.exprs) } else { space.var(it.within) };
        Along { row, position: it.product, start: zero, step: 1 }
    });
    let (points, folded) = match gives_taps {
        true => ([outer, shorts].concat(), [depth, longs].concat()),
        false => (
            [outer, each(|it| vec![it.tile, it.within, it.phase])].concat(),
            [shorts, depth].concat(),
        ),
    };
    // The copy of the filters then need not outlast their transform.
    let other = if gives_taps { other } else { convolution.other };
    let plain = plain_term(&mut space, convolution, &all, [data, other]);
    let (result, mut value) = repaired(&mut space, [&points, &folded], filter, quick, plain);

    for it in all.iter().filter(|_| !gives_taps) {
        let (long, digits) = (space.var(it.window.long), [it.tile, it.within, it.phase]);
        let values = space.formula.exprs.unflatten(long, &digits.map(|at| space.axes[at].extent));
        value = digits
            .into_iter()
            .zip(values)
            .fold(value, |value, (at, digit)| space.replace(value, at, digit));
    }
    let value = formula.exprs.mul(value, product.scale);
    let value = formula.exprs.convert(formula.arrays[sum.target].dtype, value);
    let axes = sum.axes[..rank].to_vec();
    (
        Statement { target: sum.target, axes, action: Action::Define, guard: always, value },
        Written { data: copy, products, result },
    )
}

/// The guard and the term of the plain sum, over the axes of the result.
fn plain_term(
    space: &mut Space<'_>,
    convolution: &Convolution,
    all: &[Tiled],
    [data, other]: [Expr; 2],
) -> [Expr; 2] {
    let term = [convolution.product.term_guard, space.formula.exprs.mul(data, other)];
    all.iter().fold(term, |term, it| {
        let (Along { start, step, .. }, within) =
            (space.in_tile(it, it.place), space.var(it.within));
        let long = match convolution.gives_taps {
            true => space.var(it.window.long),
            false => space.formula.exprs.linear(&[(start, 1), (within, step)], 0),
        };
        let tap = it.window.tap(&mut space.formula.exprs);
        let place = space.formula.exprs.linear(&[(long, 1), (tap, step)], 0);
        let values = [(it.window.long, long), (it.covered, long), (it.place, place)];
        term.map(|root| {
            values.into_iter().fold(root, |root, (at, value)| space.replace(root, at, value))
        })
    })
}

/// An array of `quick`, in which each row along `last` that is not finite is the sum of `plain` over `folded`.
fn repaired(
    space: &mut Space<'_>,
    [rows, folded]: [&[usize]; 2],
    last: usize,
    quick: Expr,
    [guard, term]: [Expr; 2],
) -> (ArrayId, Expr) {
    let axes = [rows, &[last]].concat();
    let (_, quick) = space.define("quick", &axes, quick);
    let exprs = &mut space.formula.exprs;
    let (size, infinity, always) =
        (exprs.unary(UnaryOp::Abs, quick), exprs.float(f64::INFINITY), exprs.bool(true));
    let (is_finite, zero, one) = (exprs.less(size, infinity), exprs.int(0), exprs.int(1));
    let count = exprs.select(is_finite, zero, one);
    let (_, lost) = space.store("lost", [rows, &[last]], [always, count]);
    let is_lost = space.formula.exprs.binary(BinaryOp::Ne, lost, zero);
    let guard = space.formula.exprs.and(is_lost, guard);
    let (repair, plain) = space.store("plain", [&axes, folded], [guard, term]);
    space.formula.arrays[repair].is_repair = true;
    let value = space.formula.exprs.select(is_lost, plain, quick);
    space.define("tiles", &axes, value)
}
