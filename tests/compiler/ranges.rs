//! Ranges and masks from data, and scatters: right for any offsets, at the cost of their entries.

use optask::__private::middle::{Guide, Kernel, Model, REDUCTIONS, fuse, schedule};
use optask::prelude::*;

use crate::stages::{CPU, GPU, parsed};
use crate::{agree_on, agree_under, normal, tensor};

#[op_task(forward { y[r, d] = sum(|p: starts[r]..starts[r + 1]| value[p] * x[column[p], d]); })]
pub struct SparseProduct {
    #[input([P])]
    value: Tensor,
    #[input([C, D])]
    x: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[output([S - 1, D])]
    y: Tensor,
}

#[op_task(forward {
    let s[r, p, h] = sum(|d| q[r, h, d] * k[column[p], h, d]);
    let top[r: N, h] = max(|p: starts[r]..starts[r + 1]| s[r, p, h]);
    let total[r: N, h] = sum(|p: starts[r]..starts[r + 1]| exp(s[r, p, h] - top[r, h]));
    y[r, h, d] = sum(|p: starts[r]..starts[r + 1]| exp(s[r, p, h] - top[r, h]) / total[r, h] * v[column[p], h, d]);
})]
pub struct GraphAttention {
    #[input([N, H, D])]
    q: Tensor,
    #[input([N, H, D])]
    k: Tensor,
    #[input([N, H, D])]
    v: Tensor,
    #[input([N + 1], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[output([N, H, D])]
    y: Tensor,
}

#[op_task(forward {
    let s[h, i, j: first[i]..=i] = sum(|d| q[h, i, d] * k[h, j, d]);
    let top[h, i] = max(|j: first[i]..=i| s[h, i, j]);
    let e[h, i, j: first[i]..=i] = exp(s[h, i, j] - top[h, i]);
    y[h, i, d] = sum(|j: first[i]..=i| e[h, i, j] * v[h, j, d]) / sum(|j: first[i]..=i| e[h, i, j]);
})]
pub struct PackedAttention {
    #[input([H, T, D])]
    q: Tensor,
    #[input([H, T, D])]
    k: Tensor,
    #[input([H, T, D])]
    v: Tensor,
    #[input([T], int)]
    first: Tensor,
    #[output([H, T, D])]
    y: Tensor,
}

#[op_task(forward {
    let s[h, i, j] = if doc[i] == doc[j] && j <= i { sum(|d| q[h, i, d] * k[h, j, d]) } else { -INFINITY };
    let top[h, i] = max(|j| s[h, i, j]);
    let e[h, i, j] = exp(s[h, i, j] - top[h, i]);
    y[h, i, d] = sum(|j| e[h, i, j] * v[h, j, d]) / sum(|j| e[h, i, j]);
})]
pub struct DocumentAttention {
    #[input([H, T, D])]
    q: Tensor,
    #[input([H, T, D])]
    k: Tensor,
    #[input([H, T, D])]
    v: Tensor,
    #[input([T], int)]
    doc: Tensor,
    #[output([H, T, D])]
    y: Tensor,
}

/// A range as a mask, one with ends of its own, one that is folded with its rows, and one that is scattered.
#[op_task(forward {
    means[s, d] = sum(|n| if starts[s] <= n && n < ends[s] { x[n, d] } else { 0.0 }) / float(max(ends[s] - starts[s], 1));
    tops[s] = max(|n: starts[s]..ends[s], d| x[n, d]).max(-9.0);
    total[d] = sum(|s, n: starts[s]..ends[s]| x[n, d] * means[s, d]);
    by_place[clamp(n - starts[s], 0, 4), d] += if starts[s] <= n && n < ends[s] { x[n, d] } else { 0.0 };
})]
pub struct Segments {
    #[input([N, D])]
    x: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[input([S], int)]
    ends: Tensor,
    #[output([S, D])]
    means: Tensor,
    #[output([S])]
    tops: Tensor,
    #[output([D])]
    total: Tensor,
    #[output([5, D])]
    by_place: Tensor,
}

#[op_task(forward { y[c, d] = start[c, d]; y[ids[n], d] += x[n, d]; })]
pub struct AddRows {
    #[input([N, D])]
    x: Tensor,
    #[input([C, D])]
    start: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([C, D])]
    y: Tensor,
}

pub fn integers(values: impl IntoIterator<Item = usize>) -> Tensor {
    let values = Vec::from_iter(values.into_iter().map(|it| it as i64));
    Tensor::from_slice(&values, &[values.len()]).unwrap()
}

pub fn below(end: usize, count: usize) -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed((end + count) as u64);
    (0..count).map(|_| rng.usize(..end)).collect()
}

pub fn offsets(rows: usize, entries: usize) -> Vec<usize> {
    let mut starts = [below(entries, rows - 1), vec![0, entries]].concat();
    starts.sort_unstable();
    starts
}

/// Sorted, with one long row among empty ones, and in no order, so that rows overlap.
fn odd_offsets(rows: usize, entries: usize) -> [Tensor; 3] {
    let skewed =
        (0..=rows).map(|row| if row < rows / 2 { row / 2 } else { entries - (rows - row) / 3 });
    [integers(offsets(rows, entries)), integers(skewed), integers(below(entries + 1, rows + 1))]
}

#[test]
fn a_sparse_product_is_right_for_any_offsets() {
    let product = |x: &[Tensor]| Ok(vec![SparseProduct::new(&x[0], &x[1], &x[2], &x[3]).apply()?]);
    for starts in odd_offsets(12, 300) {
        agree_on(
            &[tensor(&[300], 0), tensor(&[9, 5], 1), starts, integers(below(9, 300))],
            product,
        );
    }
}

#[test]
fn only_the_entries_of_some_range_are_checked() {
    let error = |starts: Vec<usize>, column: &[usize]| {
        let (starts, column) = (integers(starts), integers(column.iter().copied()));
        let y =
            SparseProduct::new(&tensor(&[300], 0), &tensor(&[9, 5], 1), &starts, &column).apply();
        y.unwrap().to_vec::<f32>().err().map(|error| error.to_string()).unwrap_or_default()
    };
    let mut column = below(9, 300);
    column[250] = 77;
    assert_eq!(error(offsets(12, 250), &column), "");
    assert!(
        error(offsets(12, 300), &column).contains("index 77 is out of range for axis 0 of `x`")
    );
    assert!(error(offsets(12, 301), &below(9, 300)).contains("the range of `p` ends at 301"));
}

#[test]
fn a_softmax_over_ranges_is_right_for_any_offsets() {
    for starts in odd_offsets(12, 50) {
        let [q, k, v] = [0, 1, 2].map(|seed| tensor(&[12, 2, 6], seed));
        agree_on(&[q, k, v, starts, integers(below(12, 50))], |x| {
            Ok(vec![GraphAttention::new(&x[0], &x[1], &x[2], &x[3], &x[4]).apply()?])
        });
    }
}

#[test]
fn segments_are_right_in_each_spelling() {
    let sorted = offsets(9, 100);
    for [starts, ends] in [[&sorted[..9], &sorted[1..]], [&below(100, 9), &below(101, 9)]] {
        let [starts, ends] = [starts, ends].map(|it| integers(it.iter().copied()));
        agree_on(&[tensor(&[100, 6], 0), starts, ends], |x| {
            Segments::new(&x[0], &x[1], &x[2]).apply().map(|(a, b, c, d)| vec![a, b, c, d])
        });
    }
}

const HEADS: [usize; 3] = [1, 150, 4];

#[test]
fn packed_sequences_attend_to_themselves() {
    let packed = (0..150).map(|i| [0, 70, 71, 130].into_iter().rfind(|&it| it <= i).unwrap());
    for first in [integers(packed), integers((0..150).map(|i| below(i + 1, 1)[0]))] {
        let [q, k, v] = [0, 1, 2].map(|seed| tensor(&HEADS, seed));
        agree_on(&[q, k, v, first], |x| {
            Ok(vec![PackedAttention::new(&x[0], &x[1], &x[2], &x[3]).apply()?])
        });
    }
}

/// The formula multiplies a masked 0 by every value, so one that is not finite reaches every row.
#[test]
fn a_mask_of_documents_needs_no_order_and_hides_no_nan() {
    let sorted = Vec::from_iter((0..150).map(|i| i / 55));
    for (doc, odd) in [(sorted.clone(), 0.0), (below(3, 150), 0.0), (sorted, f32::INFINITY)] {
        let mut v = normal(&HEADS, 2);
        v[149 * 4] = odd;
        let inputs = [
            tensor(&HEADS, 0),
            tensor(&HEADS, 1),
            Tensor::from_slice(&v, &HEADS).unwrap(),
            integers(doc),
        ];
        agree_on(&inputs, |x| {
            Ok(vec![DocumentAttention::new(&x[0], &x[1], &x[2], &x[3]).apply()?])
        });
    }
}

#[test]
fn a_scatter_by_buckets_is_right_when_one_bin_has_most_values() {
    const VALUES: usize = 9000;
    let ids = below(2 * 140, VALUES).into_iter().map(|id| if id < 140 { id } else { 7 });
    let (ids, rows) = (Vec::from_iter(ids), [VALUES, 136]);
    let (x, mut expected) = (normal(&rows, 0), normal(&[150, rows[1]], 1));
    let y = AddRows::new(
        &tensor(&rows, 0),
        &tensor(&[150, rows[1]], 1),
        &integers(ids.iter().copied()),
    );
    for (at, value) in x.iter().enumerate() {
        expected[ids[at / rows[1]] * rows[1] + at % rows[1]] += value;
    }
    crate::assert_close("y", &y.apply().unwrap().to_vec().unwrap(), &expected, 2e-5);
}

#[op_task(forward { y[r] = max(|p: starts[r]..starts[r + 1]| sum(|d| q[r, d] * k[p, d])).max(-99.0); })]
struct BestMatch {
    #[input([S - 1, D])]
    q: Tensor,
    #[input([P, D])]
    k: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[output([S - 1])]
    y: Tensor,
}

/// The gradients find the maximum by equality, in kernels that go along the rows and along the entries.
#[test]
fn a_sum_has_the_same_bits_in_each_pass_that_compares_it() {
    let inputs = [tensor(&[12, 37], 0), tensor(&[90, 37], 1), integers(offsets(12, 90))];
    agree_under(1, &inputs, |x| Ok(vec![BestMatch::new(&x[0], &x[1], &x[2]).apply()?]));
}

/// `R` stands for the rows, `S` for one more, and `P` for the entries.
const AT_ANY_SIZE: [&str; 4] = [
    "input x: f32[P, 64]; input starts: i64[S];
    output y: f32[R, 64] |r: R, d: 64, p: P| sum x[p, d] where starts[r] <= p && p < starts[r + 1];
    output dx: f32[P, 64] |p: P, d: 64, r: R| sum y[r, d] where starts[r] <= p && p < starts[r + 1];",
    "input x: f32[R, 64]; input starts: i32[S]; input column: i32[P];
    let s: f32[R, P] |r: R, p: P, d: 64| sum x[r, d] * x[column[p], d];
    output y: f32[R, 64] |r: R, p: P, d: 64| scatter [column[p], d] exp(s[r, p]) * x[r, d]
        where starts[r] <= p && p < starts[r + 1];",
    "input x: f32[P, 64]; input doc: i64[P];
    let s: f32[P, P] |i: P, j: P, d: 64| sum x[i, d] * x[j, d];
    let e: f32[P, P] |i: P, j: P| define exp(if doc[i] == doc[j] { s[i, j] } else { -INFINITY });
    output y: f32[P, 64] |i: P, d: 64, j: P| sum e[i, j] * x[j, d];",
    "input x: f32[P, 64]; input ids: i64[P];
    output y: f32[R, 64] |r: R, d: 64, p: P| sum x[p, d] where ids[p] == r;",
];

#[test]
fn estimated_time_and_memory_grow_with_the_entries() {
    AT_ANY_SIZE.into_iter().for_each(assert_grows_with_the_entries);
}

/// `text` has the sizes of [`AT_ANY_SIZE`].
pub fn assert_grows_with_the_entries(text: &str) {
    for machine in [CPU, GPU] {
        // Both are beyond the caches.
        let [few, many] = [1 << 19, 1 << 21].map(|rows: usize| {
            let sizes = [("R", rows), ("S", rows + 1), ("P", 16 * rows)];
            let text = sizes
                .iter()
                .fold(text.to_owned(), |text, (name, size)| text.replace(name, &size.to_string()));
            let (mut whole, model) = (parsed(&text), Model::of(machine));
            whole.apply(REDUCTIONS, &model);
            let cost = |kernel: &Kernel| {
                let seconds = schedule(kernel, machine, &Guide::Model).unwrap().seconds;
                let stored = kernel.formula.outputs.iter().map(|&it| kernel.formula.elements(it));
                [seconds, stored.sum::<usize>() as f64]
            };
            let costs = Vec::from_iter(fuse(whole, &[], &[], &model).kernels.iter().map(cost));
            [0, 1].map(|which| costs.iter().map(|cost| cost[which]).sum::<f64>())
        });
        assert!(
            (0..2).all(|which| many[which] <= 5.0 * few[which]),
            "{few:?}, then {many:?}: {text}"
        );
    }
}
