//! Plans a map whose loads run across its stores, by transposing blocks of them into scratch.

use super::context::Context;
use super::loops::arrangements;
use super::nest;
use super::work::{Ahead, Panel, Transpose, Work};
use crate::index::{Expr, Exprs, Memo, Node, stride_along, usual_stride};
use crate::plan::nest::{Loop, Nest, Role};
use crate::plan::stages::stage::Storage;

/// The variables of the blocks into which a transposing map is cut.
const BLOCKS: [usize; 2] = [110, 111];

/// A map that stores along one loop, and has loads that run along another.
pub struct Transposing {
    nest: Nest,
    /// The positions of those two loops.
    across: usize,
    down: usize,
}

impl Transposing {
    pub fn of(exprs: &mut Exprs, nest: &Nest, width: usize) -> Option<Self> {
        let is_map = nest.loops.iter().all(|range| range.role == Role::Kept);
        if !is_map || nest.loops.len() < 2 || nest.writes.is_empty() || nest.only_if.is_some() {
            return None;
        }
        let (nest, _) = arrangements(exprs, nest.clone(), width).swap_remove(0);
        let long = nest.loops.iter().filter(|range| 2 * range.longest() >= width.max(8));
        let mut long = long.map(|range| range.position);
        let is_stored = |&at: &usize| {
            nest.writes.iter().all(|to| stride_along(exprs, to.offset, at) == Some(1))
        };
        let across = long.clone().find(is_stored)?;
        let down = long.find(|&down| !crossing_loads(exprs, &nest, across, down).is_empty())?;
        Some(Self { nest, across, down })
    }

    /// Block by block, transposes those loads into scratch, and then runs the map.
    pub fn plan(self, context: &mut Context<'_, '_>, ahead: &[Ahead]) -> Work {
        const BLOCK: usize = 64;
        let Self { mut nest, across, down } = self;
        let place = |nest: &Nest, position| {
            nest.loops.iter().position(|range| range.position == position).expect("it is a loop")
        };
        let [rows, columns] = [(down, BLOCKS[0]), (across, BLOCKS[1])].map(|(inner, outer)| {
            nest.split(&mut context.formula.exprs, place(&nest, inner), BLOCK, outer);
            nest.loops.remove(place(&nest, inner))
        });
        let outer = std::mem::replace(&mut nest.loops, vec![rows.clone(), columns.clone()]);

        let (width, stride) = (context.width(), context.cpu.row_stride(columns.longest()));
        let exprs = &mut context.formula.exprs;
        let (always, terms) =
            (exprs.bool(true), [(rows.var(exprs), stride as i64), (columns.var(exprs), 1)]);
        let offset = exprs.linear(&terms, 0);
        let (mut body, mut memo, precision) = (Vec::new(), Memo::default(), exprs.precision());
        for load in crossing_loads(exprs, &nest, across, down) {
            let len = rows.longest().next_multiple_of(width) * stride;
            let buffer = context.new_buffer("transposed", precision, Storage::Tile(len));
            memo.insert(load, context.formula.exprs.load(buffer, precision, &[offset, always]));
            let packed = Panel::new(&mut context.formula.exprs, buffer, offset, [1, stride]);
            body.push(squares(context, load, [&columns, &rows], always, packed));
        }
        nest.map_roots(|root| context.formula.exprs.rewrite(root, &mut memo, &mut |_, _| None));
        body.push(nest::plan(context, nest, ahead));
        Work::Loops(outer, body)
    }
}

/// A [`Transpose`] of `value` into `packed`.
pub fn squares(
    context: &Context<'_, '_>,
    value: Expr,
    [columns, depth]: [&Loop; 2],
    needed: Expr,
    packed: Panel,
) -> Work {
    /// A value of more nodes than this is computed in a loop, to keep the code small.
    const UNROLLED_NODES: usize = 14;
    let nodes = context.formula.exprs.reachable(&[value]).len();
    let is_unrolled = columns.is_multiple_of(context.width()) && nodes <= UNROLLED_NODES;
    let (columns, depth) = (columns.clone(), depth.clone());
    Work::Transpose(Box::new(Transpose { value, columns, depth, needed, packed, is_unrolled }))
}

/// The float loads that are contiguous along `down`, and would be gathers along `across`.
fn crossing_loads(exprs: &Exprs, nest: &Nest, across: usize, down: usize) -> Vec<Expr> {
    let crosses = |&node: &Expr| match exprs.node(node) {
        Node::Load { dtype, indices, .. } if dtype.is_float() => {
            stride_along(exprs, indices[0], down) == Some(1)
                && usual_stride(exprs, indices[0], across).is_some_and(|stride| stride.abs() > 4)
        }
        _ => false,
    };
    exprs.reachable(&nest.roots()).into_iter().filter(crosses).collect()
}
