//! Folds under a mask of ids, and over ranges that ids choose: right for any ids, at the cost of their values.

use optask::__private::middle::{Model, REDUCTIONS};
use optask::prelude::*;
use optask::profile::capture;

use crate::ranges::{assert_grows_with_the_entries, below, integers, offsets};
use crate::stages::{CPU, parsed, rewritten};
use crate::{agree_on, both_ways, normal, tensor};

/// Few different values, so that they tie with each other and with a fill of -1.
fn steps(shape: &[usize], seed: u64) -> Tensor {
    let values = Vec::from_iter(normal(shape, seed).iter().map(|it| it.round()));
    Tensor::from_slice(&values, shape).unwrap()
}

/// In no order and partly out of range, and all the same.
fn odd_ids(end: usize, count: usize) -> [Tensor; 2] {
    let mut ids = Vec::from_iter(below(end + 7, count).into_iter().map(|id| id as i64 - 3));
    ids[..2].copy_from_slice(&[i64::MIN, i64::MAX]);
    [Tensor::from_slice(&ids, &[count]).unwrap(), integers(vec![2; count])]
}

#[op_task(forward {
    tops[s, d] = max(|n| if id[n] == s { x[n, d] } else { -1.0 });
    let masked[s: segments, n, d] = if id[n] != s { INFINITY } else { x[n, d] };
    lows[s, d] = min(|n| masked[s, n, d]).min(9.0);
    own[n] = max(|s: segments| if id[n] == s { tops[s, 0] } else { -0.5 });
})]
struct Extremes {
    #[input([N, D])]
    x: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([segments, D])]
    tops: Tensor,
    #[output([segments, D])]
    lows: Tensor,
    #[output([N])]
    own: Tensor,
    #[arg]
    segments: usize,
}

#[test]
fn extremes_by_id_are_right_for_any_ids_and_share_ties_with_their_fill() {
    let [scattered, same] = odd_ids(20, 50);
    // Where no value is masked, the fill is no candidate.
    for (x, id) in [(steps(&[50, 3], 0), scattered), ((steps(&[50, 3], 1) - 7.0).unwrap(), same)] {
        agree_on(&[x, id], |x| {
            Extremes::new(&x[0], &x[1], 20).apply().map(|(a, b, c)| vec![a, b, c])
        });
    }
}

#[op_task(forward { y[s] = logsumexp(|n| if id[n] == s { x[n] } else { -INFINITY }); })]
struct LogTotals {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([segments])]
    y: Tensor,
    #[arg]
    segments: usize,
}

#[test]
fn a_logsumexp_by_id_is_right_and_costs_its_values() -> Result<()> {
    let (x, [id, _]) = (tensor(&[300], 0), odd_ids(200, 300));
    let totals = |x: &[Tensor]| Ok(vec![LogTotals::new(&x[0], &x[1], 200).apply()?]);
    agree_on(&[x.clone(), id.clone()], totals);
    let ((), seen) = capture(|| optask::eval(&both_ways(&[x, id], totals)?))?;
    let formulas = Vec::from_iter(seen.records().kernels.iter().map(|it| it.formula()));
    assert!(!formulas.concat().contains("id[n] == s"), "{formulas:#?}");
    Ok(())
}

#[op_task(forward {
    sums[b, i, j] = sum(|n| if first[n] == i + 1 && int(floor(x[b, n] * 4.0)) == j { w[b, n] } else { 0.0 });
    tops[b, i, j] = max(|n| if first[n] == i && int(floor(x[b, n] * 4.0)) == j { w[b, n] } else { 0.25 });
})]
struct Joint {
    #[input([B, N])]
    x: Tensor,
    #[input([B, N])]
    w: Tensor,
    #[input([N], int)]
    first: Tensor,
    #[output([B, bins, bins])]
    sums: Tensor,
    #[output([B, bins, bins])]
    tops: Tensor,
    #[arg]
    bins: usize,
}

#[test]
fn two_equalities_pick_a_bin_together() {
    let [first, _] = odd_ids(17, 90);
    agree_on(&[tensor(&[2, 90], 0), tensor(&[2, 90], 1), first], |x| {
        Joint::new(&x[0], &x[1], &x[2], 17).apply().map(|(a, b)| vec![a, b])
    });
}

#[op_task(forward {
    y[n] = min(|m| if id[n] == id[m] && n != m { sum(|a| powi(x[n, a] - x[m, a], 2)) } else { 5.0 });
    z[n] = min(|m| if id[n] == id[m] { sum(|a| x[n, a] * x[m, a]) } else { 0.0 });
})]
struct Nearest {
    #[input([N, 3])]
    x: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    z: Tensor,
}

#[test]
fn the_gradient_of_a_masked_minimum_stores_no_pairs() {
    let nearest = |x: &[Tensor]| Nearest::new(&x[0], &x[1]).apply().map(|(y, z)| vec![y, z]);
    for id in [integers((0..40).map(|n| n / 13)), integers(below(9, 40))] {
        agree_on(&[steps(&[40, 3], 0), id], nearest);
    }
    const POINTS: usize = 600;
    let inputs = [tensor(&[POINTS, 3], 0), integers((0..POINTS).map(|n| n / 13))];
    let (_, seen) = capture(|| optask::eval(&both_ways(&inputs, nearest)?)).unwrap();
    assert!(seen.peak_bytes() < POINTS * POINTS, "{} bytes", seen.peak_bytes());
}

#[op_task(forward {
    let centre[n, d] = mean(|m: starts[id[n]]..starts[id[n] + 1]| x[m, d]);
    let spread[n, d] = mean(|m: starts[id[n]]..starts[id[n] + 1]| powi(x[m, d] - centre[n, d], 2));
    y[n, d] = (x[n, d] - centre[n, d]) * rsqrt(spread[n, d] + 1.0);
})]
struct GraphNorm {
    #[input([N, D])]
    x: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([N, D])]
    y: Tensor,
}

#[test]
fn a_norm_over_the_segment_of_each_row_is_right() {
    let id = integers((0..70).map(|n| [9, 40, 70].iter().position(|&end| n < end).unwrap()));
    agree_on(&[tensor(&[70, 3], 0), integers([0, 9, 40, 70]), id], |x| {
        Ok(vec![GraphNorm::new(&x[0], &x[1], &x[2]).apply()?])
    });
}

#[op_task(forward {
    let first[n] = starts[id[n]].or(0);
    let end[n] = starts[id[n] + 1].or(0);
    y[n] = sum(|m| if first[n] <= m && m < end[n] { w[n] * x[m] * x[m] } else { 0.0 });
    top[n] = max(|m| if first[n] <= m && m < end[n] { x[m] } else { -1.0 });
})]
struct Chosen {
    #[input([M])]
    x: Tensor,
    #[input([N])]
    w: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    top: Tensor,
}

#[test]
fn ranges_by_key_are_right_for_any_keys_and_invent_no_nan() {
    let chosen =
        |x: &[Tensor]| Chosen::new(&x[0], &x[1], &x[2], &x[3]).apply().map(|(a, b)| vec![a, b]);
    let [scattered, same] = odd_ids(5, 80);
    for starts in [offsets(5, 30), below(31, 6)] {
        agree_on(&[steps(&[30], 0), tensor(&[80], 1), integers(starts), scattered.clone()], chosen);
    }
    // One infinity lies in a range that no key chooses, and the other weighs a range that is empty.
    let (mut x, mut w) = (normal(&[30], 0), normal(&[80], 1));
    x[0] = f32::INFINITY;
    let starts = integers([0, 4, 9, 20, 20, 30]);
    let mut inputs = [Tensor::from_slice(&x, &[30]).unwrap(), tensor(&[80], 1), starts, same];
    agree_on(&inputs, chosen);
    w[0] = f32::INFINITY;
    (inputs[1], inputs[3]) = (Tensor::from_slice(&w, &[80]).unwrap(), integers([3; 80]));
    agree_on(&inputs, chosen);
}

#[test]
fn estimated_time_and_memory_grow_with_the_values() {
    [
        "input x: f32[P, 8]; input id: i64[P];
        output y: f32[R, 8] |r: R, d: 8, p: P| max if id[p] == r { x[p, d] } else { -9.0 };
        output dties: i64[R, 8] |r: R, d: 8, p: P| sum 1 where (if id[p] == r { x[p, d] } else { -9.0 }) == y[r, d];",
        "input x: f32[P, 64]; input id: i64[P];
        let masked: f32[R, P, 64] |r: R, p: P, d: 64| define if id[p] == r { x[p, d] } else { INFINITY };
        output y: f32[R, 64] |r: R, d: 64, p: P| min masked[r, p, d];",
        "input x: f32[P]; input top: f32[P]; input id: i64[P];
        output ties: i64[P] |i: P, j: P| sum 1 where (if id[i] == id[j] { x[j] } else { INFINITY }) == top[i];",
        "input x: f32[4, P]; input g: f32[4, 16, R]; input id: i64[P];
        output y: f32[4, P] |b: 4, p: P, i: 16, r: R| sum g[b, i, r] where id[p] == i + 1 && int(x[b, p]) == r;",
    ]
    .into_iter()
    .for_each(assert_grows_with_the_entries);
}

/// The cost model cannot know how long a range is, but it knows how many there are.
#[test]
fn a_range_is_folded_once_for_each_key() {
    let text = "input x: f32[4096, 8]; input starts: i64[33]; input id: i64[4096];
    output y: f32[4096, 8] |n: 4096, d: 8, m: 4096| sum x[m, d] where starts[id[n]] <= m && m < starts[id[n] + 1];
    output dx: f32[4096, 8] |m: 4096, d: 8, n: 4096| sum y[n, d] * x[m, d] where starts[id[n]] <= m && m < starts[id[n] + 1];";
    let rewritten = rewritten("keys", CPU, text);
    let formula = parsed(&rewritten).formula;
    let most = formula.statements.iter().map(|it| formula.points(it)).max();
    assert!(most <= Some(40 * 4096 * 8), "{rewritten}");
}

#[op_task(forward {
    y[r, c] = sum(|p: starts[r]..starts[r + 1]|
        value[p] * sum(|q: starts[column[p]]..starts[column[p] + 1]| if column[q] == c { value[q] } else { 0.0 }));
})]
struct SparseSquare {
    #[input([P])]
    value: Tensor,
    #[input([S], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[output([S - 1, S - 1])]
    y: Tensor,
}

#[test]
fn the_square_of_a_sparse_matrix_is_right() {
    agree_on(&[tensor(&[70], 0), integers(offsets(6, 70)), integers(below(6, 70))], |x| {
        Ok(vec![SparseSquare::new(&x[0], &x[1], &x[2]).apply()?])
    });
}

#[op_task(forward {
    since[b, n] = sum(|m| if first[n] <= m && m <= n { x[b, m] } else { 0.0 });
    until[b, n] = sum(|m| if n < m && m < first[n] + 9 { x[b, m] } else { 0.0 });
    within[b, n] = sum(|m| if first[n] == first[m] && m <= n { x[b, m] } else { 0.0 });
})]
struct RunningSums {
    #[input([B, N])]
    x: Tensor,
    #[input([N], int)]
    first: Tensor,
    #[output([B, N])]
    since: Tensor,
    #[output([B, N])]
    until: Tensor,
    #[output([B, N])]
    within: Tensor,
}

#[test]
fn a_running_sum_starts_again_wherever_its_range_moves_and_forgets_a_nan() {
    let mut x = normal(&[2, 90], 0);
    x[20] = f32::NAN;
    let packed = (0..90).map(|n| [0, 30, 31, 70].into_iter().rfind(|&it| it <= n).unwrap());
    let runs = below(90, 30).into_iter().flat_map(|first| [first; 3]);
    let [wild, _] = odd_ids(90, 90);
    for first in [integers(packed), integers(runs), wild] {
        agree_on(&[Tensor::from_slice(&x, &[2, 90]).unwrap(), first], |x| {
            RunningSums::new(&x[0], &x[1]).apply().map(|(a, b, c)| vec![a, b, c])
        });
    }
}

#[test]
fn running_sums_within_segments_are_recurrences_both_ways() {
    let text = "input x: f32[4096, 8]; input first: i64[4096];
    output y: f32[4096, 8] |n: 4096, d: 8, m: 4096| sum x[m, d] where first[n] <= m && m <= n;
    output dx: f32[4096, 8] |m: 4096, d: 8, n: 4096| sum y[n, d] where first[n] <= m && m <= n;";
    let rewritten = rewritten("restarts", CPU, text);
    assert_eq!(rewritten.matches("| recur ").count(), 2, "{rewritten}");
}

#[op_task(forward {
    let s[b, i, j] = if id[b, i] == id[b, j] { sum(|d| x[b, i, d] * x[b, j, d]) } else { -INFINITY };
    let top[b, i] = max(|j| s[b, i, j]);
    y[b, i] = sum(|j| exp(s[b, i, j] - top[b, i]) * v[j]) + top[b, i];
})]
struct Clusters {
    #[input([B, T, 2])]
    x: Tensor,
    #[input([T])]
    v: Tensor,
    #[input([B, T], int)]
    id: Tensor,
    #[output([B, T])]
    y: Tensor,
}

#[test]
fn matches_are_right_in_the_order_of_their_ids() {
    let id = odd_ids(9, 2 * 260)[0].reshape(&[2, 260]).unwrap();
    agree_on(&[tensor(&[2, 260, 2], 0), tensor(&[260], 1), id], |x| {
        Ok(vec![Clusters::new(&x[0], &x[1], &x[2]).apply()?])
    });
}

#[test]
fn a_match_of_ids_walks_sorted_copies() {
    let text = "input x: f32[4096, 8]; input id: i64[4096];
    output y: f32[4096, 8] |i: 4096, d: 8, j: 4096| sum x[j, d] where id[i] == id[j];";
    let mut whole = parsed(text);
    whole.apply(REDUCTIONS, &Model::of(CPU));
    let (formula, pass) = (&whole.formula, whole.passes.values().next().unwrap());
    let mut reads = pass.statements.iter().flat_map(|it| it.reads(&formula.exprs));
    assert!(reads.all(|array| !formula.inputs.contains(&array)), "{formula:#}");
}

#[op_task(forward { y[n] = sum(|h: H, m: starts[h, id[n, h]]..starts[h, id[n, h] + 1]| x[m]); })]
struct RangeForEachHead {
    #[input([M])]
    x: Tensor,
    #[input([H, S], int)]
    starts: Tensor,
    #[input([N, H], int)]
    id: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn a_key_may_depend_on_an_axis_that_is_folded() -> Result<()> {
    let starts = Tensor::new([[0i64, 40, 100], [0, 70, 100]])?;
    let id = Tensor::from_slice(&Vec::from_iter((0..400i64).map(|at| at % 3 % 2)), &[200, 2])?;
    let y = RangeForEachHead::new(&Tensor::ones(&[100])?, &starts, &id).apply()?;
    assert_eq!(y.to_vec::<f32>()?[..3], [70.0, 110.0, 130.0]);
    Ok(())
}

/// Both products with a one-hot code.
#[op_task(forward {
    let code[n, s: S] = if id[n] == s { 1.0 } else { 0.0 };
    sums[s, d] = sum(|n| code[n, s] * x[n, d]);
    rows[n, d] = sum(|s| table[s, d] * code[n, s]);
})]
struct OneHot {
    #[input([N, D])]
    x: Tensor,
    #[input([S, D])]
    table: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([S, D])]
    sums: Tensor,
    #[output([N, D])]
    rows: Tensor,
}

#[test]
fn a_one_hot_factor_costs_its_ones_and_hides_no_nan() -> Result<()> {
    let products = |x: &[Tensor]| OneHot::new(&x[0], &x[1], &x[2]).apply().map(|(a, b)| vec![a, b]);
    // The last column stays finite, the middle one has one infinity, and the first has two.
    let spoilt = |rows: usize| {
        let mut values = normal(&[rows, 3], 5);
        [3 * 4, 3 * 9, 3 * 7 + 1].into_iter().for_each(|at| values[at] = f32::INFINITY);
        Tensor::from_slice(&values, &[rows, 3])
    };
    for id in odd_ids(20, 50) {
        agree_on(&[spoilt(50)?, spoilt(20)?, id], products);
    }
    let inputs = [tensor(&[50, 3], 0), tensor(&[20, 3], 1), integers(below(20, 50))];
    let ((), seen) = capture(|| optask::eval(&both_ways(&inputs, products)?))?;
    let formulas = Vec::from_iter(seen.records().kernels.iter().map(|it| it.formula()));
    assert!(!formulas.concat().contains("id[n] == s"), "{formulas:#?}");
    Ok(())
}

/// A softmax within segments, and a result that does depend on their maxima.
#[op_task(forward {
    let top[s: segments] = -INFINITY;
    top[id[n]] max= x[n];
    let total[s: segments] = 0.0;
    total[id[n]] += exp(x[n] - top[id[n]]);
    y[n] = exp(x[n] - top[id[n]]) / total[if is_own { id[n] } else { id[N - 1 - n] }];
})]
struct SegmentSoftmax {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    id: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    segments: usize,
    #[arg]
    is_own: bool,
}

#[test]
fn a_scattered_maximum_that_only_shifts_is_not_found_again() -> Result<()> {
    // So many values are added in several stretches, the last of which is short.
    let inputs = [tensor(&[4099], 0), integers(below(2000, 4099))];
    for is_own in [true, false] {
        let softmax =
            |x: &[Tensor]| Ok(vec![SegmentSoftmax::new(&x[0], &x[1], 2000, is_own).apply()?]);
        agree_on(&inputs, softmax);
        let ((), seen) = capture(|| optask::eval(&both_ways(&inputs, softmax)?))?;
        let counts_ties = seen.records().kernels.iter().any(|it| it.formula().contains("ties"));
        assert_eq!(counts_ties, !is_own);
    }
    Ok(())
}
