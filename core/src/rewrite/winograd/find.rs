//! Recognises a convolution of three taps, or the gradient of its filters, and tells whether tiles would pay.

use super::transforms::{PRODUCTS, RESULTS, TAPS};
use crate::index::{Contraction, Expr, Exprs, Formula, Statement, VarSet};
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::{passing, simple};
use crate::rewrite::weights::Weights;

/// Two variables that the data are read by only as `long + step * short`.
#[derive(Clone, Copy)]
pub struct Window {
    pub long: usize,
    pub short: usize,
    pub step: i64,
}

impl Window {
    pub fn dilation(self) -> i64 {
        self.step.abs()
    }

    /// The number of the tap `short`, in the order of the data.
    pub fn tap(self, exprs: &mut Exprs) -> Expr {
        let short = exprs.index(self.short, TAPS);
        if self.step > 0 { short } else { exprs.linear(&[(short, -1)], TAPS as i64 - 1) }
    }

    /// `data` as a function of the `place` that is read, which is 0 for the first tap of the first window.
    pub fn by_place(self, exprs: &mut Exprs, data: Expr, place: Expr) -> Expr {
        let tap = self.tap(exprs);
        let long = exprs.linear(&[(place, 1), (tap, -self.dilation())], 0);
        exprs.substitute_with(data, |at| (at == self.long).then_some(long))
    }
}

pub struct Convolution {
    pub product: Contraction,
    /// The operand with the windows, and the other: the filters, or the gradient of the result.
    pub data: Expr,
    pub other: Expr,
    pub windows: Vec<Window>,
    /// Whether the taps are kept and the positions summed over, as in the gradient of the filters.
    pub gives_taps: bool,
    /// The variables along which vectors run: in the data, and in the other operand and the result.
    pub channel: usize,
    pub filter: usize,
}

impl Convolution {
    pub fn of(
        formula: &mut Formula,
        statement: &Statement,
        weights: &Weights,
        model: &Model,
    ) -> Option<Self> {
        /// Each window adds axes.
        const MOST_AXES: usize = 12;
        let has_taps = statement
            .axes
            .iter()
            .any(|axis| formula.exprs.as_int(axis.extent) == Some(TAPS as i64));
        let product = (has_taps && statement.axes.len() <= MOST_AXES)
            .then(|| Contraction::of_statement(formula, statement))
            .flatten()
            .filter(|it| it.groups.is_none() && formula.exprs.is(it.guard, true))?;
        let sides = [[product.left, product.right], [product.right, product.left]];
        let found = sides
            .into_iter()
            .find_map(|operands| Self::with_operands(formula, statement, &product, operands))?;
        let is_kept = !found.gives_taps && weights.source(formula, found.other).is_some();
        found.pays(formula, statement, is_kept, model).then_some(found)
    }

    fn with_operands(
        formula: &mut Formula,
        statement: &Statement,
        product: &Contraction,
        [data, other]: [Expr; 2],
    ) -> Option<Self> {
        let (exprs, depth, mut windows) = (&mut formula.exprs, product.depth, Vec::<Window>::new());
        let (own, others) = (exprs.vars(data), exprs.vars(other));
        let indices = exprs.loads(&[data]).into_iter().flat_map(|(_, indices)| indices);
        for window in
            Vec::from_iter(indices.rev().filter_map(|index| window(exprs, statement, index)))
        {
            let [folded, kept] = if depth.contains(window.long) {
                [window.long, window.short]
            } else {
                [window.short, window.long]
            };
            let agrees = |known: &Window| {
                depth.contains(known.long) == depth.contains(window.long)
                    && known.long != window.long
                    && known.short != window.short
            };
            let reach =
                exprs.linear(&[(statement.axes[window.long].extent, 1)], 2 * window.dilation());
            let place = exprs.var(statement.axes.len(), reach);
            let seen = window.by_place(exprs, data, place);
            if windows.len() < 2
                && depth.contains(folded)
                && !depth.contains(kept)
                && !others.contains(kept)
                && windows.iter().all(agrees)
                && !exprs.vars(seen).contains(window.short)
            {
                windows.insert(0, window);
            }
        }
        let gives_taps = depth.contains(windows.first()?.long);
        let sliding = VarSet::from_iter(windows.iter().flat_map(|it| [it.long, it.short]));
        let longest = |vars: VarSet| {
            vars.without(sliding).iter().max_by_key(|&var| exprs.most(statement.axes[var].extent))
        };
        let channel =
            longest(if gives_taps { own.without(others | depth) } else { own & others & depth })?;
        let filter = longest(others.without(own | depth))?;
        Some(Self { product: product.clone(), data, other, windows, gives_taps, channel, filter })
    }

    /// How many elements there are over `vars`, if each window has `along(its tiles)` in place of its own variables.
    fn count(
        &self,
        formula: &Formula,
        statement: &Statement,
        vars: VarSet,
        along: impl Fn(usize) -> usize,
    ) -> f64 {
        let sliding = VarSet::from_iter(self.windows.iter().flat_map(|it| [it.long, it.short]));
        let tiles = |window: &Window| {
            let (extent, dilation) = (
                formula.exprs.most(statement.axes[window.long].extent),
                window.dilation() as usize,
            );
            along(extent.div_ceil(RESULTS * dilation) * dilation) as f64
        };
        formula.points_of(statement, vars.without(sliding)) as f64
            * self.windows.iter().map(tiles).product::<f64>()
    }

    /// Transformed filters that `are_kept` need only be read.
    fn pays(
        &self,
        formula: &Formula,
        statement: &Statement,
        are_kept: bool,
        model: &Model,
    ) -> bool {
        /// In simple operations for an element: to transpose it, and to take it through a transform along each axis.
        const TRANSPOSING: f64 = 6.0;
        const TRANSFORMING: f64 = 4.0;
        /// Transformed filters also take a trip through memory, for which few other elements make up.
        const FILTERING: f64 = 32.0;
        const READING: f64 = 6.0;
        /// Packing windows adds this much to a plain convolution.
        const PACKING: f64 = 1.15;
        let (exprs, all) = (&formula.exprs, VarSet::from_iter(0..statement.axes.len()));
        let (images, filters) = match self.gives_taps {
            true => (exprs.vars(self.other), all.without(self.product.depth)),
            false => (all.without(self.product.depth), exprs.vars(self.other)),
        };
        let count =
            |vars, along: &dyn Fn(usize) -> usize| self.count(formula, statement, vars, along);
        let [plain, transformed] =
            [(RESULTS, TAPS), (PRODUCTS, PRODUCTS)].map(|(of_tile, of_taps)| {
                [exprs.vars(self.data), images]
                    .map(|vars| count(vars, &|tiles| tiles * of_tile))
                    .iter()
                    .sum::<f64>()
                    + if are_kept { 0.0 } else { count(filters, &|_| of_taps) }
            });
        let products = count(if self.gives_taps { filters } else { images }, &|tiles| {
            PRODUCTS * if self.gives_taps { 1 } else { tiles }
        });
        let arithmetic = count(all, &|tiles| PRODUCTS * tiles)
            + TRANSPOSING * plain
            + if are_kept { READING } else { FILTERING } * count(filters, &|_| PRODUCTS)
            + TRANSFORMING * self.windows.len() as f64 * transformed;
        let bytes = exprs.precision().size() as f64;
        let (trips, packing) = match are_kept {
            // Images have their channels last then, and a plain convolution reads its windows in place.
            true => (passing(model, bytes * plain / 2.0), 1.0),
            false => (
                3.0 * passing(model, bytes * plain / 3.0) + passing(model, bytes * products),
                PACKING,
            ),
        };
        let in_tiles = simple(model, arithmetic) + trips;
        let is_wide = |var: usize| exprs.least(statement.axes[var].extent) as f64 >= model.lanes;
        is_wide(self.channel)
            && is_wide(self.filter)
            && in_tiles < packing * simple(model, formula.points(statement) as f64)
    }
}

/// The window that `index` is, if it adds a multiple of a variable with three values to a longer one.
fn window(exprs: &Exprs, statement: &Statement, index: Expr) -> Option<Window> {
    const WIDEST: i64 = 64;
    let [first, second] = exprs.as_sum(index).terms[..] else { return None };
    [(first, second), (second, first)].into_iter().find_map(|((long, unit), (short, step))| {
        let (long, short) = (exprs.as_var(long)?, exprs.as_var(short)?);
        let fits = unit == 1
            && (-WIDEST..=WIDEST).contains(&step)
            && exprs.as_int(statement.axes[short].extent) == Some(TAPS as i64)
            && exprs.least(statement.axes[long].extent) > TAPS;
        fits.then_some(Window { long, short, step })
    })
}
