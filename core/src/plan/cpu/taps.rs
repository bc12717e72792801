//! Lets register tiles read the windows of a convolution in a patch, where neither their rows nor their steps are evenly spaced.

use super::work::{LANE, Panel, Turn};
use crate::index::{Expr, Exprs, Node, stride_along};
use crate::plan::nest::Loop;

/// A block of depth that holds inner axes whole, and an even part of the next. `extents` are those of the depth's axes.
pub fn depth_of_whole_turns(extents: &[usize]) -> Option<usize> {
    /// There is room for three taps of 128 channels.
    const DEEPEST: usize = 384;
    const SHALLOWEST: usize = 64;
    let mut unit = 1;
    for (axis, &extent) in extents.iter().enumerate().rev() {
        let most = DEEPEST / unit;
        if extent > most {
            let turns = match axis {
                0 => extent.div_ceil(extent.div_ceil(most)),
                _ => (1..=most).rfind(|&turns| extent.is_multiple_of(turns))?,
            };
            return Some(unit * turns).filter(|&depth| depth >= SHALLOWEST);
        }
        unit *= extent;
    }
    (!extents.is_empty()).then_some(unit)
}

/// The left operand as it lies, and the loops within each of its steps, if it is a plain read with a stride for each axis of the depth.
pub fn in_place(
    exprs: &mut Exprs,
    value: Expr,
    block: &Loop,
    extents: &[usize],
) -> Option<(Panel, Vec<Turn>)> {
    let read =
        (exprs.is_full_load(value) && !extents.is_empty()).then(|| exprs.node(value).clone());
    let Some(Node::Load { array, indices, .. }) = read else { return None };
    let (mut shape, mut unit) = (Vec::new(), 1);
    for &extent in extents.iter().rev() {
        if unit * extent >= block.longest() || !block.is_multiple_of(unit * extent) {
            break;
        }
        shape.insert(0, extent);
        unit *= extent;
    }
    shape.insert(0, block.longest() / unit);
    let digits = Vec::from_iter((LANE + 2..).zip(&shape).map(|(at, &len)| exprs.index(at, len)));
    let step = exprs.flatten(&digits, &shape);
    let offset = exprs.substitute_with(indices[0], |at| (at == block.position).then_some(step));
    let turn = |(at, &len)| Some(Turn { len, stride: stride_along(exprs, offset, at)? });
    let mut turns = (LANE + 2..).zip(&shape).map(turn).collect::<Option<Vec<_>>>()?;
    turns.dedup_by(|inner, outer| {
        let continues = outer.stride == inner.stride * inner.len as i64;
        if continues {
            *outer = Turn { len: outer.len * inner.len, stride: inner.stride };
        }
        continues
    });
    let strides = [0, turns.remove(0).stride].map(|stride| exprs.int(stride));
    exprs
        .is(indices[1], true)
        .then_some((Panel { buffer: array, offset: indices[0], strides }, turns))
}
