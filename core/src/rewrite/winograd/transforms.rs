//! The matrices of F(2, 3). Each row has the places that it adds up, with their factors.

use crate::index::{Expr, Exprs};

pub type Transform = &'static [&'static [(i64, f64)]];

/// The results of a tile along one axis, the taps, and the products that give them.
pub const RESULTS: usize = 2;
pub const TAPS: usize = 3;
pub const PRODUCTS: usize = 4;

pub const OF_DATA: Transform = &[
    &[(0, 1.0), (2, -1.0)],
    &[(1, 1.0), (2, 1.0)],
    &[(2, 1.0), (1, -1.0)],
    &[(1, 1.0), (3, -1.0)],
];
pub const OF_TAPS: Transform = &[
    &[(0, 1.0), (1, 0.0), (2, 0.0)],
    &[(0, 0.5), (1, 0.5), (2, 0.5)],
    &[(0, 0.5), (1, -0.5), (2, 0.5)],
    &[(0, 0.0), (1, 0.0), (2, 1.0)],
];
pub const TO_RESULTS: Transform =
    &[&[(0, 1.0), (1, 1.0), (2, 1.0)], &[(3, -1.0), (1, 1.0), (2, -1.0)]];

/// The transposes of those two, for the gradient of the taps.
pub const TO_TAPS: Transform = &[
    &[(0, 1.0), (1, 0.5), (2, 0.5)],
    &[(0, 0.0), (1, 0.5), (2, -0.5)],
    &[(3, 1.0), (1, 0.5), (2, 0.5)],
];
pub const OF_RESULTS: Transform =
    &[&[(0, 1.0), (1, 0.0)], &[(0, 1.0), (1, 1.0)], &[(0, 1.0), (1, -1.0)], &[(0, 0.0), (1, -1.0)]];

/// How a transform runs along one axis.
#[derive(Clone, Copy)]
pub struct Along {
    /// Which of its rows applies.
    pub row: Expr,
    /// The variable that becomes `start + step * place`.
    pub position: usize,
    pub start: Expr,
    pub step: i64,
}

/// `value`, transformed along each of `axes`.
pub fn apply(exprs: &mut Exprs, transform: Transform, axes: &[Along], value: Expr) -> Expr {
    axes.iter().fold(value, |value, &Along { row, position, start, step }| {
        let mut sum = None;
        for term in 0..transform[0].len() {
            let places = Vec::from_iter(transform.iter().map(|it| exprs.int(it[term].0)));
            let factors = Vec::from_iter(transform.iter().map(|it| exprs.float(it[term].1)));
            let (place, factor) = (entry(exprs, &places, row), entry(exprs, &factors, row));
            let at = exprs.linear(&[(start, 1), (place, step)], 0);
            let element = exprs.substitute_with(value, |own| (own == position).then_some(at));
            let term = exprs.mul(factor, element);
            sum = Some(sum.map_or(term, |sum| exprs.add(sum, term)));
        }
        sum.expect("a row has terms")
    })
}

fn entry(exprs: &mut Exprs, entries: &[Expr], index: Expr) -> Expr {
    let others = entries.iter().enumerate().filter(|(_, it)| **it != entries[0]);
    others.fold(entries[0], |otherwise, (at, &entry)| {
        let at = exprs.int(at as i64);
        let applies = exprs.equal(index, at);
        exprs.select(applies, entry, otherwise)
    })
}
