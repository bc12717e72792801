//! Shares out among the extents the points that a statement may have.

use crate::index::{Exprs, Interval, Memo, Node};
use crate::sizes::Ranged;

/// Doubles `tops` in turn, up to their `caps`, while no shape of `ranged` has over 2 to the `bits` points. One that
/// `is_slow` gets every other turn.
pub fn widest(
    ranged: &Ranged,
    mut tops: Vec<i64>,
    caps: &[i64],
    is_slow: &[bool],
    bits: f64,
) -> Vec<i64> {
    let mut growing = Vec::from_iter((0..caps.len()).filter(|&it| tops[it] < caps[it]));
    for turn in 0.. {
        growing.retain(|&variable| {
            if is_slow[variable] && turn % 2 == 0 {
                return true;
            }
            tops[variable] *= 2;
            let fits = most_bits(ranged, &tops) <= bits;
            tops[variable] /= if fits { 1 } else { 2 };
            fits && tops[variable] < caps[variable]
        });
        if growing.is_empty() {
            break;
        }
    }
    tops
}

fn most_bits(ranged: &Ranged, tops: &[i64]) -> f64 {
    let (mut exprs, mut memo) = (Exprs::default(), Memo::default());
    let mut values = Vec::from_iter(
        tops.iter().enumerate().map(|(at, &max)| exprs.parameter(at, Interval { min: 1, max })),
    );
    let mut import = |size, values: &[_], exprs: &mut Exprs| {
        exprs.import(&ranged.exprs, size, &mut memo, &mut |_, node| match *node {
            Node::Parameter { index, .. } => Some(values[index]),
            _ => None,
        })
    };
    for &size in &ranged.derived {
        values.push(import(size, &values, &mut exprs));
    }
    let mut bits_of = |&extent: &_| {
        let extent = import(extent, &values, &mut exprs);
        (exprs.bounds(extent).max.max(1) as f64).log2()
    };
    ranged.shapes.iter().map(|shape| shape.iter().map(&mut bits_of).sum()).fold(0.0, f64::max)
}
