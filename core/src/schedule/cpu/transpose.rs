//! Transposes in registers, one square of vectors at a time.

use super::lanes::{LANE, Lanes, VECTOR};
use super::loops::arrange;
use super::pack::Operand;
use super::{Context, nest, row_stride};
use crate::base::{BinaryOp, DType, Scalar};
use crate::index::{Expr, Exprs, Memo, Node};
use crate::ir::{LoopKind, Space, Var};
use crate::schedule::nest::{Loop, Nest, stride_along};
use crate::schedule::region::Region;
use crate::schedule::tiling::Role;
use crate::schedule::writer::Writer;

/// The variable of the vector of columns that is being transposed.
const STRIP: usize = LANE + 2;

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
        let (nest, _) = arrange(exprs, nest.clone(), width);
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
    pub fn write(self, writer: &mut Writer, context: &mut Context) {
        const BLOCK: usize = 64;
        let Self { mut nest, across, down } = self;
        let place = |nest: &Nest, position| {
            nest.loops.iter().position(|range| range.position == position).expect("it is a loop")
        };
        let [rows, columns] = [(down, BLOCKS[0]), (across, BLOCKS[1])].map(|(inner, outer)| {
            nest.split(&mut writer.exprs, place(&nest, inner), BLOCK, outer);
            nest.loops.remove(place(&nest, inner))
        });
        let outer = std::mem::replace(&mut nest.loops, vec![rows.clone(), columns.clone()]);

        let (width, stride) = (context.unit.lanes(), row_stride(context.unit, columns.longest()));
        let exprs = &mut writer.exprs;
        let (always, terms) =
            (exprs.bool(true), [(rows.var(exprs), stride as i64), (columns.var(exprs), 1)]);
        let offset = exprs.linear(&terms, 0);
        let (mut copies, mut memo) = (Vec::new(), Memo::default());
        for load in crossing_loads(exprs, &nest, across, down) {
            let len = rows.longest().next_multiple_of(width) * stride;
            let buffer = context.new_scratch(writer, "transposed", len);
            memo.insert(load, writer.exprs.load(buffer, DType::F32, &[offset, always]));
            copies.push((load, Operand { buffer, offset, strides: (1, stride as i64) }));
        }
        nest.map_roots(|root| writer.exprs.rewrite(root, &mut memo, &mut |_, _| None));
        writer.repeat_all("i", &outer, &mut |writer| {
            for (load, copy) in &copies {
                transpose(writer, width, *load, [&columns, &rows], always, copy);
            }
            nest::write(writer, context, nest.clone());
        });
    }
}

/// The float loads that are contiguous along `down`, and would be gathers along `across`.
fn crossing_loads(exprs: &Exprs, nest: &Nest, across: usize, down: usize) -> Vec<Expr> {
    let crosses = |&node: &Expr| match exprs.node(node) {
        Node::Load { dtype, indices, .. } if dtype.is_float() => {
            stride_along(exprs, indices[0], down) == Some(1)
                && stride_along(exprs, indices[0], across).is_some_and(|stride| stride.abs() > 4)
        }
        _ => false,
    };
    exprs.reachable(&nest.roots()).into_iter().filter(crosses).collect()
}

/// Stores `value`, which is contiguous in `depth`, so that it is contiguous in `columns`. It writes whole
/// squares, of which those columns may be left out where `needed` is false.
pub fn transpose(
    writer: &mut Writer,
    width: usize,
    value: Expr,
    [columns, depth]: [&Loop; 2],
    needed: Expr,
    packed: &Operand,
) {
    /// An operand of more nodes than this is computed in a loop, to keep the code small.
    const UNROLLED_NODES: usize = 16;
    let exprs = &mut writer.exprs;
    let (strips, strip, column) = columns.split(exprs, width, STRIP);
    let lanes = Lanes::new(exprs, depth, width, 1);
    let mut place = |root, column, step| {
        exprs.substitute_with(root, |position| {
            (position == columns.position)
                .then_some(column)
                .or((position == depth.position).then_some(step))
        })
    };
    let value = place(value, column, lanes.var);
    let offset = place(packed.offset, column, lanes.var);
    let needed = place(needed, column, lanes.var);
    let needed = Region::default().whole(exprs, &strip).may_hold(exprs, needed);
    let zero = exprs.int(0);
    let corner = exprs.substitute_with(offset, |position| {
        [LANE, strip.position].contains(&position).then_some(zero)
    });
    let is_whole = columns.is_multiple_of(width) && depth.is_multiple_of(width);
    let is_small =
        columns.is_multiple_of(width) && exprs.reachable(&[value]).len() <= UNROLLED_NODES;

    let pack_strip = |writer: &mut Writer| {
        lanes.for_each_block(writer, |writer, block| {
            let square = writer.ir.alloc("square", DType::F32, Space::Local, width * width);
            if !is_whole {
                let zero = writer.ir.constant(DType::F32, Scalar::Float(0.0));
                let zeros = writer.ir.splat(zero, width as u16);
                writer.count_to("", LoopKind::Unrolled, width, |writer, row| {
                    let start = writer.ir.binary_int(BinaryOp::Mul, row, width as i64);
                    writer.ir.store(square, start, zeros);
                });
            }
            let (start, end) = (writer.int(0), writer.index(strip.len));
            writer.count(
                "column",
                if is_small { LoopKind::Unrolled } else { LoopKind::Serial },
                start,
                end,
                |writer, row| {
                    writer.bind(strip.position, row);
                    let start = writer.ir.binary_int(BinaryOp::Mul, row, width as i64);
                    block.for_each_lane(writer, |writer, lane| {
                        let (value, lane) = (writer.value(value), writer.ir.cast(DType::I64, lane));
                        let index = writer.ir.binary(BinaryOp::Add, start, lane);
                        writer.ir.store(square, index, value);
                    });
                },
            );
            writer.bind(VECTOR, block.first);
            let corner = writer.pointer(packed.buffer, corner);
            for (step, vector) in transposed(writer, square, width).into_iter().enumerate() {
                let index = writer.int(step * packed.strides.1 as usize);
                writer.ir.store(corner, index, vector);
            }
        });
    };
    writer.repeat("strip", &strips, |writer| writer.provided(needed, pack_strip));
}

/// The columns of a square of vectors. Interleaving its upper half with its lower one rotates the bits
/// of each element's position by one, so doing that once for each bit of `width` swaps row and column.
fn transposed(writer: &mut Writer, square: Var, width: usize) -> Vec<Var> {
    let load = |row| {
        let start = writer.int(row * width);
        writer.ir.load_vector(square, start, width as u16)
    };
    let mut rows: Vec<_> = (0..width).map(load).collect();
    let interleaving = |half: usize| {
        (0..width).map(|lane| (half * width / 2 + lane / 2 + lane % 2 * width) as u16).collect()
    };
    for _ in 0..width.ilog2() {
        rows = (0..width)
            .map(|row| {
                writer.ir.shuffle(rows[row / 2], rows[row / 2 + width / 2], interleaving(row % 2))
            })
            .collect();
    }
    rows
}
