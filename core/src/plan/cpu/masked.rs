//! Finds what a nest comes to on each side of a mask.

use super::work::{LANE, Lanes, Masked};
use crate::index::{Expr, Exprs, Mask, outside};
use crate::plan::nest::{Nest, position};

/// A shorter row has too few vectors within a mask to pay for their own code.
const SHORTEST_ROW: usize = 256;

impl Masked {
    pub fn of(exprs: &mut Exprs, nest: &Nest, lanes: &Lanes) -> Option<Self> {
        let values: Vec<_> = nest.writes.iter().map(|write| write.value).collect();
        let is_uniform = |exprs: &Exprs, values: &[Expr]| !exprs.vars_of(values).contains(LANE);
        if lanes.range.longest() <= lanes.width || is_uniform(exprs, &values) {
            return None;
        }
        let Mask { live, elsewhere } = Mask::find(exprs, &values, is_uniform)?;
        let with_values = |values: Vec<Expr>| {
            let mut nest = nest.clone();
            nest.writes.iter_mut().zip(values).for_each(|(write, value)| write.value = value);
            nest
        };
        // Along a tiled axis, the thread count would decide which code an element meets.
        let is_long =
            lanes.range.position < position::WITHIN && lanes.range.longest() >= SHORTEST_ROW;
        let within = is_long.then(|| {
            with_values(exprs.conjuncts(live).into_iter().fold(values, |values, part| {
                let fails = exprs.not(part);
                outside(exprs, &values, fails)
            }))
        });
        Some(Self { live, beyond: with_values(elsewhere), within })
    }
}
