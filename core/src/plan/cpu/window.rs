//! Unrolls a sum over a sliding window, so that neighbouring results share their reads.
//!
//! In `sum(|r| x[i + r] * w[r])`, eight results of seven terms each need fourteen reads of `x`, and not
//! fifty-six. They are also eight independent sums, and they test each bound only once.

use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{Exprs, usual_stride};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// The most terms of one result that are written out.
const MOST_TERMS: usize = 8;

/// A nest with more nodes than this that read memory would grow too large.
const MOST_NODES: usize = 8;

/// Does so along the two loops that [`sliding_loops`] gave, for up to `results` results at a time.
pub fn unroll(exprs: &mut Exprs, nest: &mut Nest, [kept, folded]: [usize; 2], results: usize) {
    unroll_terms(exprs, nest, folded);
    unroll_results(exprs, nest, kept, results);
    nest.loops.retain(|range| range.longest() > 1);
}

/// A kept loop and a folded one other than that at `vector`, along which some read comes to the same elements.
pub fn sliding_loops(exprs: &Exprs, nest: &Nest, vector: Option<usize>) -> Option<[usize; 2]> {
    let [write] = &nest.writes[..] else { return None };
    let nodes = exprs.reachable(&[write.value]).into_iter();
    if write.fold != Some(ReduceOp::Sum)
        || exprs.kind(write.value) != Kind::Float
        || nest.only_if.is_some()
        || nodes.filter(|&node| exprs.reads_memory(node)).count() > MOST_NODES
    {
        return None;
    }
    let with_role = |role| {
        let is_it = move |&which: &usize| {
            nest.loops[which].role == role && Some(nest.loops[which].position) != vector
        };
        (0..nest.loops.len()).filter(is_it)
    };
    let offsets = nest.load_offsets(exprs);
    let overlaps = |pair: &[usize; 2]| {
        offsets.iter().any(|&offset| {
            let mut steps = pair.map(|which| {
                let range = &nest.loops[which];
                let stride = usual_stride(exprs, offset, range.position).unwrap_or(0);
                (stride.unsigned_abs() as usize, range.longest())
            });
            steps.sort_unstable();
            let [(short, len), (long, _)] = steps;
            short > 0 && long.is_multiple_of(short) && long / short < len
        })
    };
    let pairs = |kept| with_role(Role::Folded).map(move |to| [kept, to]);
    with_role(Role::Kept).flat_map(pairs).find(overlaps)
}

fn largest_divisor(range: &Loop, limit: usize) -> usize {
    (1..=limit).rfind(|&count| range.is_multiple_of(count)).unwrap_or(1)
}

/// The nest's one write, at each of `count` steps of a loop, which then runs over such blocks. A last
/// block that would be short is moved back, to overlap the one before it.
fn copies(exprs: &mut Exprs, nest: &mut Nest, which: usize, count: usize) -> Vec<Write> {
    let range = nest.loops[which].clone();
    let (blocks, ..) = range.split(exprs, count, range.position);
    let block = blocks.var(exprs);
    let mut first = exprs.linear(&[(block, count as i64)], 0);
    if !range.is_multiple_of(count) {
        let last = exprs.linear(&[(range.len, 1)], -(count as i64));
        first = exprs.binary(BinaryOp::Min, first, last);
    }
    nest.loops[which] = blocks;
    let copy = |step| {
        let (mut copy, var) = (nest.clone(), exprs.linear(&[(first, 1)], step as i64));
        copy.substitute(exprs, &[(range.position, var)]);
        copy.writes.swap_remove(0)
    };
    (0..count).map(copy).collect()
}

fn unroll_terms(exprs: &mut Exprs, nest: &mut Nest, which: usize) {
    let count = largest_divisor(&nest.loops[which], MOST_TERMS);
    let terms = copies(exprs, nest, which, count).into_iter().map(|write| write.value);
    let sum = terms.reduce(|sum, term| exprs.add(sum, term));
    nest.writes[0].value = sum.expect("a block has a step");
}

fn unroll_results(exprs: &mut Exprs, nest: &mut Nest, which: usize, most: usize) {
    let range = &nest.loops[which];
    let shortest = range.shortest();
    // A result that is added to what is there may not be computed twice.
    let count = match nest.writes[0].merge {
        Some(_) => largest_divisor(range, most),
        None => shortest.div_ceil(shortest.div_ceil(most)),
    };
    nest.writes = copies(exprs, nest, which, count);
}
