//! Gives the vectors that lie wholly on one side of a mask simpler code than those across its edge.

use super::lanes::{Block, LANE, Lanes, VECTOR};
use crate::fuse::{Mask, outside};
use crate::index::{Expr, Exprs};
use crate::ir::Var;
use crate::schedule::nest::{Loop, Nest, position};
use crate::schedule::region::Region;
use crate::schedule::tiling::Role;
use crate::schedule::writer::Writer;

/// A shorter row has too few vectors within a mask to pay for their own code.
const SHORTEST_ROW: usize = 256;

pub struct Masked {
    /// Where the mask leaves work to do.
    live: Expr,
    /// The nest elsewhere. Its values are the same in all lanes, and so are computed outside of the loop.
    beyond: Nest,
    /// The nest without its tests of the mask.
    within: Option<Nest>,
}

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

    pub fn nests(&self) -> impl Iterator<Item = &Nest> {
        self.within.iter().chain([&self.beyond])
    }

    /// Runs the simplest nest that is right for all of `block`.
    pub fn choose(
        &self,
        writer: &mut Writer,
        block: &Block<'_>,
        whole: &Nest,
        run: &impl Fn(&mut Writer, &Nest),
    ) {
        let across_or_beyond = |writer: &mut Writer| {
            let is_live = may_hold(writer, block, self.live);
            writer.either(is_live, |writer| run(writer, whole), |writer| run(writer, &self.beyond));
        };
        let Some(within) = &self.within else { return across_or_beyond(writer) };
        let exprs = &mut writer.exprs;
        let never = exprs.bool(false);
        let fails = exprs.conjuncts(self.live).into_iter().fold(never, |any, part| {
            let fails = exprs.not(part);
            exprs.or(any, fails)
        });
        let may_fail = may_hold(writer, block, fails);
        writer.either(may_fail, across_or_beyond, |writer| run(writer, within));
    }
}

/// False only if `condition` is false in every lane of `block`.
fn may_hold(writer: &mut Writer, block: &Block<'_>, condition: Expr) -> Var {
    let (exprs, lanes) = (&mut writer.exprs, block.lanes);
    let [vectors, across] =
        [(VECTOR, lanes.range.longest().div_ceil(lanes.width)), (LANE, lanes.width)]
            .map(|(position, len)| Loop::fixed(exprs, position, len, Role::Kept));
    let region = Region::default().piece(exprs, &vectors, block.count).whole(exprs, &across);
    let anywhere = region.may_hold(exprs, condition);
    writer.scoped(|writer| {
        writer.bind(VECTOR, block.first);
        writer.value(anywhere)
    })
}
