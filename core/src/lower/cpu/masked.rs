//! Gives the vectors that lie wholly on one side of a mask simpler code than those across its edge.

use super::lanes::Block;
use crate::index::Expr;
use crate::ir::Var;
use crate::lower::writer::Writer;
use crate::plan::cpu::work::{LANE, Masked, VECTOR};
use crate::plan::nest::{Loop, Nest, Role};
use crate::plan::region::Region;

/// Runs the simplest nest that is right for all of `block`.
pub fn choose(
    masked: &Masked,
    writer: &mut Writer,
    block: &Block<'_>,
    whole: &Nest,
    run: &impl Fn(&mut Writer, &Nest),
) {
    let across_or_beyond = |writer: &mut Writer| {
        let is_live = may_hold(writer, block, masked.live);
        writer.either(is_live, |writer| run(writer, whole), |writer| run(writer, &masked.beyond));
    };
    let Some(within) = &masked.within else { return across_or_beyond(writer) };
    let exprs = &mut writer.exprs;
    let never = exprs.bool(false);
    let fails = exprs.conjuncts(masked.live).into_iter().fold(never, |any, part| {
        let fails = exprs.not(part);
        exprs.or(any, fails)
    });
    let may_fail = may_hold(writer, block, fails);
    writer.either(may_fail, across_or_beyond, |writer| run(writer, within));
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
