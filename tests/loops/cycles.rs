//! Recurrences through reductions, and between statements.

use optask::__private::{Stage, render};
use optask::prelude::*;
use optask::profile::dry_run;
use optask::{eval, scan};

use crate::support::{
    agree, assert_close, assert_compiles_nothing, both_ways, check_derivatives, floats,
    on_reference, tensor, values,
};

#[op_task(forward {
    let h[t, n, j] = tanh(sum(|i| x[t, n, i] * w[i, j]) + sum(|k| h[t - 1, n, k].or(0.0) * u[k, j]) * gain);
    y[n, t, j] = h[t, n, j];
})]
struct Elman {
    #[input([T, N, I])]
    x: Tensor,
    #[weight([I, H])]
    w: Tensor,
    #[weight([H, H])]
    u: Tensor,
    #[output([N, T, H])]
    y: Tensor,
    #[arg(default = 0.25)]
    gain: f32,
}

fn elman(x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![Elman::new(&x[0], &x[1], &x[2]).apply()?])
}

fn elman_by_scan(x: &[Tensor]) -> Result<Vec<Tensor>> {
    let start = Tensor::zeros(&[x[0].shape()[1], x[2].shape()[0]])?;
    let (_, states) = scan(start, &x[0], |h, row| {
        let h = (row.matmul(&x[1])? + (h.matmul(&x[2])? * 0.25)?)?.tanh()?;
        Ok((h.clone(), h))
    })?;
    Ok(vec![states.transpose(0, 1)?])
}

#[test]
fn a_recurrence_through_a_product_is_the_loop_that_scan_makes() {
    agree(&[&[9, 6, 5], &[5, 20], &[20, 20]], elman, elman_by_scan);
    assert_compiles_nothing(&[&[13, 6, 5], &[5, 20], &[20, 20]], elman);
    check_derivatives::<Elman>();
}

#[op_task(forward {
    let miss[t, e] = v[t, e] - sum(|d| k[t, d] * state[t - 1, d, e].or(0.0));
    let state[t, d, e] = state[t - 1, d, e].or(0.0) + 0.1 * k[t, d] * miss[t, e];
    y[t, e] = sum(|d| k[t, d] * state[t, d, e]);
    last[d, e] = state[T - 1, d, e].or(0.0);
})]
struct Delta {
    #[input([T, D])]
    k: Tensor,
    #[input([T, E])]
    v: Tensor,
    #[output([T, E])]
    y: Tensor,
    #[output([D, E])]
    last: Tensor,
}

#[test]
fn a_forward_keeps_only_the_states_that_are_read_afterwards() -> Result<()> {
    let delta = |x: &[Tensor]| Delta::new(&x[0], &x[1]).apply().map(|(y, last)| vec![y, last]);
    let by_scan = |x: &[Tensor]| {
        let steps = [x[0].unsqueeze(1)?, x[1].unsqueeze(1)?];
        let (last, y) = scan(Tensor::zeros(&[5, 6])?, &steps, |state, [k, v]| {
            let change = k.transpose(0, 1)?.matmul(&(v - k.matmul(&state)?)?)?;
            let state = (state + (change * 0.1)?)?;
            Ok((state.clone(), k.matmul(&state)?.squeeze(0)?))
        })?;
        Ok(vec![y, last])
    };
    agree(&[&[7, 5], &[7, 6]], delta, by_scan);
    let (steps, width) = (1024, 64);
    let rows = tensor(&[steps, width], 0);
    let ((), capture) = dry_run(|| eval(&delta(&[rows.clone(), rows.clone()])?))?;
    assert!(capture.peak_bytes() < 4 * steps * width * width / 8, "{}", capture.peak_bytes());
    Ok(())
}

#[op_task(forward {
    down[i, r] = (b[i, r] - sum(|j: 0..i| a[i, j] * down[j, r])) / (4.0 + a[i, i]);
    up[i, r] = (down[i, r] - sum(|j: i + 1..M| a[i, j] * up[j, r])) / (4.0 + a[i, i]);
})]
struct Solve {
    #[input([M, M])]
    a: Tensor,
    #[input([M, R])]
    b: Tensor,
    #[output([M, R])]
    down: Tensor,
    #[output([M, R])]
    up: Tensor,
}

#[test]
fn a_range_reads_all_earlier_or_all_later_steps() {
    on_reference(|| {
        let (a, b) = (tensor(&[6, 6], 0), tensor(&[6, 2], 1));
        let (down, up) = Solve::new(&a, &b).apply()?;
        let (order, diagonal) = (Tensor::arange(6)?, (Tensor::eye(6)? * 4.0)?);
        let part = |is_out: Tensor| is_out.if_else(&a.zeros_like()?, &a)? + &diagonal;
        let lower = part(order.greater(&order.unsqueeze(1)?)?)?;
        let upper = part(order.less(&order.unsqueeze(1)?)?)?;
        assert_close("down", &values(&lower.matmul(&down)?), &values(&b));
        assert_close("up", &values(&upper.matmul(&up)?), &values(&down));
        Ok(())
    });
    let solve = |x: &[Tensor]| Ok(vec![Solve::new(&x[0], &x[1]).apply()?.1]);
    agree(&[&[19, 19], &[19, 5]], solve, solve);
    assert_compiles_nothing(&[&[23, 23], &[23, 5]], solve);
    check_derivatives::<Solve>();
}

#[op_task(forward {
    re[t, d] = cos(angle[d]) * re[t - 1, d].or(0.0) - sin(angle[d]) * im[t - 1, d].or(0.0) + x[t, d];
    let im[t: T, d] = sin(angle[d]) * re[t - 1, d].or(0.0) + cos(angle[d]) * im[t - 1, d].or(0.0);
})]
struct Rotate {
    #[input([T, D])]
    x: Tensor,
    #[weight([D])]
    angle: Tensor,
    #[output([T, D])]
    re: Tensor,
}

#[op_task(forward { re[t, d] = sum(|j: 0..=t| x[j, d] * cos(float(t - j) * angle[d])); })]
struct RotateBySum {
    #[input([T, D])]
    x: Tensor,
    #[weight([D])]
    angle: Tensor,
    #[output([T, D])]
    re: Tensor,
}

#[test]
fn statements_that_read_each_other_a_step_away_are_one_kernel() {
    let rotate = |x: &[Tensor]| Ok(vec![Rotate::new(&x[0], &x[1]).apply()?]);
    agree(&[&[11, 19], &[19]], rotate, |x| Ok(vec![RotateBySum::new(&x[0], &x[1]).apply()?]));
    let both = both_ways(&[tensor(&[300, 64], 0), tensor(&[64], 1)], rotate).unwrap();
    let formula = render(&both, Stage::Formula).unwrap();
    assert!(formula.contains("f32[600, 64]") && formula.contains(" recur "), "{formula}");
    check_derivatives::<Rotate>();
}

/// Gotoh's alignment, where a gap costs 2 and each further place in it 1. It steps along both axes.
#[op_task(forward {
    let across[i: I, j: J] = max(best[i, j - 1].or(-99) - 2, across[i, j - 1].or(-99) - 1);
    let along[i: I, j: J] = max(best[i - 1, j].or(-99) - 2, along[i - 1, j].or(-99) - 1);
    best[i, j] = max(max(across[i, j], along[i, j]), max(best[i - 1, j - 1].or(0) + score[i, j], 0));
})]
struct Align {
    #[input([I, J], int)]
    score: Tensor,
    #[output([I, J], int)]
    best: Tensor,
}

#[test]
fn a_step_may_hold_a_recurrence_along_another_axis() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let score: [[i64; 7]; 6] = std::array::from_fn(|_| std::array::from_fn(|_| rng.i64(-9..9)));
    // Row and column 0 are the border.
    let [mut best, mut across, mut along] = [[[-99; 8]; 7]; 3];
    for (i, j) in (1..7).flat_map(|i| (1..8).map(move |j| (i, j))) {
        across[i][j] = (best[i][j - 1] - 2).max(across[i][j - 1] - 1);
        along[i][j] = (best[i - 1][j] - 2).max(along[i - 1][j] - 1);
        let matched = best[i - 1][j - 1].max(0) + score[i - 1][j - 1];
        best[i][j] = matched.max(0).max(across[i][j]).max(along[i][j]);
    }
    let expected = Vec::from_iter(best[1..].iter().flat_map(|row| row[1..].to_vec()));
    assert_eq!(Align::new(&Tensor::new(score)?).apply()?.to_vec::<i64>()?, expected);
    Ok(())
}

/// Each form that has a rule of its own.
#[op_task(forward {
    filtered[t] = x[t] + sum(|k: 2| float(k + 1) * filtered[t - 1 - k].or(0.0));
    far[t] = x[t] + far[t - lag].or(0.0) * mean(|k: 2| far[t - 2].or(1.0) + float(k));
    let state[t: T + 1] = if t == 0 { 1.0 } else { state[t - 1] + change[t - 1] };
    let change[t: T] = x[t] * max(|j: 0..=t| state[j]);
    grown[t] = state[t + 1];
    let place[t: T] = if t == 0 { 0 } else { argmax(|k: 2| x[(place[t - 1] + k) % T] * float(t % 2 * 2 - 1)) + t - 1 };
    picked[t] = x[place[t]];
    spread[t, c] = { let before = t - 1; spread[before, c - 1].or(x[t]) + spread[before, c + 1].or(0.0) };
})]
struct Forms {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    filtered: Tensor,
    #[output([T])]
    far: Tensor,
    #[output([T])]
    grown: Tensor,
    #[output([T])]
    picked: Tensor,
    #[output([T, 2])]
    spread: Tensor,
    #[arg(default = 5)]
    lag: usize,
}

#[test]
fn every_form_of_step_computes_what_it_says() {
    on_reference(|| {
        let x = floats(&[1.0, 2.0, -1.0, 0.0, 1.0, 1.0, 2.0], &[7]);
        let (filtered, far, grown, picked, spread) = Forms::new(&x).apply()?;
        assert_eq!(values(&filtered), [1.0, 3.0, 4.0, 10.0, 19.0, 40.0, 80.0]);
        assert_eq!(values(&far), [1.0, 2.0, -1.0, 0.0, 1.0, 1.5, 5.0]);
        assert_eq!(values(&grown), [2.0, 6.0, 0.0, 0.0, 6.0, 12.0, 36.0]);
        assert_eq!(values(&picked), [1.0, 2.0, -1.0, 0.0, 0.0, 1.0, 1.0]);
        assert_eq!(values(&spread)[..8], [1.0, 1.0, 3.0, 1.0, 0.0, 3.0, 3.0, 0.0]);
        let error = Forms::new(&x).lag(0).apply().unwrap_err().to_string();
        assert!(error.starts_with("Forms: `far` reads itself at a step of 0"), "{error}");
        Ok(())
    });
    let forms = |x: &[Tensor]| Forms::new(&x[0]).apply().map(|(a, b, c, d, e)| vec![a, b, c, d, e]);
    agree(&[&[9]], forms, forms);
}

#[op_task(
    forward { y[t] = x[t] * scale[] + frozen[t] + sum(|j: 0..t| y[j] * float(t - j)); },
    backward { x.grad[t] = y[t] * y.grad[t]; }
)]
struct Overruled {
    #[input([T])]
    x: Tensor,
    #[weight([])]
    scale: Tensor,
    #[input([T], untrainable)]
    frozen: Tensor,
    #[output([T])]
    y: Tensor,
}

#[test]
fn a_loop_respects_written_gradients_and_untrainable_slots() {
    on_reference(|| {
        let inputs = [floats(&[1.0, 2.0, 3.0], &[3]), floats(&[2.0], &[])];
        let (_, [by_x, by_scale]) =
            value_and_grad(&inputs, |[x, scale]| Overruled::new(x, scale, x).apply()?.sum())?;
        // `y` is 3 times [1, 3, 8].
        assert_eq!((values(&by_x), values(&by_scale)), (vec![3.0, 9.0, 24.0], vec![12.0]));
        Ok(())
    });
}

/// The second loop reads the first, and each of its steps is a loop too.
#[op_task(forward {
    let a[i, j] = logsumexp(|k| a[i - 1, k].or(0.0) + w[k, j]) + x[i, j];
    y[i, j] = 0.1 * sum(|k: 0..j| y[i, k] * w[k, j]) + 0.1 * sum(|k: 0..i| y[k, j]) + sin(a[i, j]);
})]
struct Nested {
    #[input([I, J])]
    x: Tensor,
    #[weight([J, J])]
    w: Tensor,
    #[output([I, J])]
    y: Tensor,
}

#[test]
fn loops_follow_and_hold_each_other() {
    on_reference(|| {
        let (x, w) = (floats(&[0.0; 4], &[2, 2]), floats(&[1.0; 4], &[2, 2]));
        let [first, second] = [1.0, 2.0].map(|steps: f32| (steps * (1.0 + 2f32.ln())).sin());
        let expected = [first, 1.1 * first, 0.1 * first + second, 0.12 * first + 1.1 * second];
        assert_close("y", &values(&Nested::new(&x, &w).apply()?), &expected);
        Ok(())
    });
    check_derivatives::<Nested>();
}

#[op_task(forward {
    let m[u: U] = prod(|d| y[u - 1].or(1.0) * w[u, d]);
    y[t] = x[t] + m[t].or(0.0);
})]
struct ShortProduct {
    #[input([T])]
    x: Tensor,
    #[input([U, D])]
    w: Tensor,
    #[output([T])]
    y: Tensor,
}

#[op_task(forward { y[t] = x[t] + if t > 0 { max(|j: 0..t| y[j]) } else { 0.0 }; })]
struct OnBestSoFar {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    y: Tensor,
}

#[op_task(forward { h[t] = table[int(h[t - 1].or(0.0)) % V] + 1.0; })]
struct Chase {
    #[input([V])]
    table: Tensor,
    #[output([8])]
    h: Tensor,
}

#[test]
fn short_members_single_terms_and_look_ups_by_a_state_are_right() -> Result<()> {
    let y = ShortProduct::new(&Tensor::ones(&[5])?, &Tensor::ones(&[2, 2])?).apply()?;
    assert_eq!(y.to_vec::<f32>()?, [2.0, 5.0, 1.0, 1.0, 1.0]);
    assert_eq!(
        OnBestSoFar::new(&Tensor::new([-2f32, 5.0])?).apply()?.to_vec::<f32>()?,
        [-2.0, 3.0]
    );
    let trip = |_: &Tensor, table: Tensor| &table + Chase::new(&table).apply()?.sum()?;
    // Each trip takes every element from `c` to `9 * c + 8`.
    assert_eq!(optask::repeat(2, Tensor::ones(&[128])?, trip)?.to_vec::<f32>()?, [161.0; 128]);
    Ok(())
}

#[op_task(forward { a[t, n, j] = scores[t, n, j] + logsumexp(|i| a[t - 1, n, i].or(0.0) + moves[i, j]); })]
struct Chain {
    #[input([T, N, K])]
    scores: Tensor,
    #[weight([K, K])]
    moves: Tensor,
    #[output([T, N, K])]
    a: Tensor,
}

#[test]
fn a_logsumexp_of_two_operands_is_a_product_but_in_the_rows_where_that_would_vanish() {
    const K: usize = 6;
    // Only each state itself and the one before it lead there. In the first row, one state is far ahead, and two are impossible.
    let is_move = |at: usize| (at % K).checked_sub(at / K).is_some_and(|step| step <= 1);
    let allowed =
        Vec::from_iter((0..K * K).map(|at| if is_move(at) { 0.0 } else { f32::NEG_INFINITY }));
    let mut lead = [0.0; 5 * K];
    lead[..4].copy_from_slice(&[f32::NEG_INFINITY, f32::NEG_INFINITY, 0.0, 12.0]);
    let inputs = |x: &[Tensor]| -> Result<_> {
        Ok(((&x[0] + floats(&lead, &[5, K]))?, (&x[1] + floats(&allowed, &[K, K]))?))
    };
    let chain = |x: &[Tensor]| {
        let (scores, moves) = inputs(x)?;
        Ok(vec![Chain::new(&scores, &moves).apply()?.slice(2, 2..K)?])
    };
    let by_scan = |x: &[Tensor]| {
        let (scores, moves) = inputs(x)?;
        let (_, a) = scan(Tensor::zeros(&[5, K])?, &scores, |a, scores| {
            let a = ((a.unsqueeze(2)? + &moves)?.log_sum_exp_over(&[1])? + scores)?;
            Ok((a.clone(), a))
        })?;
        Ok(vec![a.slice(2, 2..K)?])
    };
    agree(&[&[9, 5, K], &[K, K]], chain, by_scan);
    assert_compiles_nothing(&[&[11, 5, K], &[K, K]], chain);
    let all = [tensor(&[9, 5, K], 0), tensor(&[K, K], 1)];
    let formula = render(
        &both_ways(&all, |x| Ok(vec![Chain::new(&x[0], &x[1]).apply()?])).unwrap(),
        Stage::Formula,
    )
    .unwrap();
    let is_product =
        |line: &str| line.contains("|n: 5, j: 6, i: 6| sum a.part") && !line.contains("exp(");
    assert!(formula.lines().any(is_product), "{formula}");
    check_derivatives::<Chain>();
}

#[op_task(forward {
    l[i, j] = if j > i {
        0.0
    } else if i == j {
        sqrt(a[i, i] - sum(|k: 0..i| l[i, k] * l[i, k]))
    } else {
        (a[i, j] - sum(|k: 0..j| l[i, k] * l[j, k])) / l[j, j]
    };
})]
struct Cholesky {
    #[input([N, N])]
    a: Tensor,
    #[output([N, N])]
    l: Tensor,
}

#[test]
fn tests_of_equality_show_an_order_and_a_cholesky_factor_takes_a_step_for_each_column() -> Result<()>
{
    let definite = |x: &Tensor| x.linear(x, None)? + Tensor::eye(x.shape()[0])?;
    for size in [1, 2, 3, 6] {
        on_reference(|| {
            let a = definite(&tensor(&[size, size], 0))?;
            let l = Cholesky::new(&a).apply()?;
            assert_close("its square", &values(&l.linear(&l, None)?), &values(&a));
            Ok(())
        });
    }
    let factor = |x: &[Tensor]| Ok(vec![Cholesky::new(&definite(&x[0])?).apply()?]);
    agree(&[&[7, 7]], factor, factor);
    let a = Tensor::eye(16)?;
    let ((), capture) = optask::profile::capture(|| Cholesky::new(&a).apply()?.eval())?;
    assert!(capture.records().launches.len() < 8 * 16, "{}", capture.records().launches.len());
    Ok(())
}
