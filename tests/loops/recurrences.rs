//! Statements in index notation that read themselves.

use optask::__private::{Stage, render};
use optask::ops::{CumSum, LinearRecurrence};
use optask::prelude::*;

use crate::support::{agree, assert_close, both_ways, floats, tensor, values};

/// The selective scan of Mamba.
#[op_task(forward {
    let h[n, t, d, s] = exp(delta[n, t, d] * a[d, s]) * h[n, t - 1, d, s].or(0.0)
        + delta[n, t, d] * b[n, t, s] * x[n, t, d];
    y[n, t, d] = sum(|s| h[n, t, d, s] * c[n, t, s]);
})]
struct SelectiveScan {
    #[input([N, T, D])]
    x: Tensor,
    #[input([N, T, D])]
    delta: Tensor,
    #[weight([D, S])]
    a: Tensor,
    #[input([N, T, S])]
    b: Tensor,
    #[input([N, T, S])]
    c: Tensor,
    #[output([N, T, D])]
    y: Tensor,
}

/// The cost of the cheapest alignment of two sequences.
#[op_task(forward {
    let d[.., i, j] = abs(a[.., i] - b[.., j]) + if i == 0 && j == 0 {
        0.0
    } else {
        min(d[.., i - 1, j - 1].or(INFINITY), min(d[.., i - 1, j].or(INFINITY), d[.., i, j - 1].or(INFINITY)))
    };
    cost[..] = d[.., N - 1, M - 1];
})]
struct TimeWarp {
    #[input([.., N])]
    a: Tensor,
    #[input([.., M])]
    b: Tensor,
    #[output([..])]
    cost: Tensor,
}

/// Runs backwards, at a step that is an argument, and is not linear.
#[op_task(forward {
    y[t, d] = tanh(y[t + step, d].or(last[d]) + sum(|k| x[t, k] * w[d, k]));
})]
struct Echo {
    #[input([T, K])]
    x: Tensor,
    #[weight([D, K])]
    w: Tensor,
    #[input([D])]
    last: Tensor,
    #[output([T, D])]
    y: Tensor,
    #[arg]
    step: usize,
}

/// Follows links, from the node 0.
#[op_task(forward {
    let node[t: T] = if t == 0 { 0 } else { next[t, node[t - 1]] };
    path[t] = node[t];
})]
struct Follow {
    #[input([T, N], int)]
    next: Tensor,
    #[output([T], int)]
    path: Tensor,
}

#[test]
fn a_running_sum_takes_any_axis_and_type() {
    let x = floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]);
    let sum = |x: &Tensor, axis| CumSum::new(x).axis(axis).apply().unwrap();
    assert_eq!(values(&sum(&x, -1)), [1.0, 3.0, 6.0, 4.0, 9.0, 15.0]);
    assert_eq!(values(&sum(&x, 0)), [1.0, 2.0, 3.0, 5.0, 7.0, 9.0]);
    let bytes = Tensor::from_slice(&[200u8, 200, 200], &[3]).unwrap();
    assert_eq!(sum(&bytes, 0).to_vec::<i64>().unwrap(), [200, 400, 600]);
    let ones = Tensor::full(&[1000], optask::bf16::ONE).unwrap();
    assert_eq!(values(&sum(&ones, 0))[999], 1000.0);
    assert!(values(&sum(&tensor(&[2, 0], 0), 1)).is_empty());
    let triangles = Vec::from_iter((0..2500).map(|n| n * (n + 1) / 2));
    assert_eq!(sum(&Tensor::arange(2500).unwrap(), 0).to_vec::<i64>().unwrap(), triangles);
}

#[test]
fn a_long_running_sum_and_its_gradient_stay_accurate() {
    const LENGTH: usize = 300_001;
    let x = (tensor(&[LENGTH], 0) + 1.1).unwrap();
    x.eval().unwrap();
    let results = both_ways(std::slice::from_ref(&x), |x| Ok(vec![CumSum::new(&x[0]).apply()?]));
    let exact = |terms: Vec<f32>| {
        let add = |total: &mut f64, term| {
            *total += f64::from(term);
            Some(*total as f32)
        };
        terms.into_iter().scan(0.0, add).collect::<Vec<_>>()
    };
    let reversed = |values: Vec<f32>| values.into_iter().rev().collect::<Vec<_>>();
    let results = results.unwrap();
    assert_close("y", &values(&results[0]), &exact(values(&x)));
    let dy = values(&tensor(&[LENGTH], 100));
    assert_close("dx", &values(&results[1]), &reversed(exact(reversed(dy))));
}

#[test]
fn a_linear_recurrence_agrees_with_its_unrolled_loop() {
    for shape in [[1, 1], [3, 7], [37, 18]] {
        let unrolled = |x: &[Tensor]| {
            let mut ys = vec![x[1].slice(1, 0..1)?];
            for t in 1..shape[1] {
                ys.push(((x[0].slice(1, t..t + 1)? * &ys[t - 1])? + x[1].slice(1, t..t + 1)?)?);
            }
            Ok(vec![Tensor::concat(&ys, 1)?])
        };
        let fused = |x: &[Tensor]| Ok(vec![LinearRecurrence::new(&x[0], &x[1]).apply()?]);
        agree(&[&shape, &shape], fused, unrolled);
        // The second derivative, as the gradient of the gradient.
        agree(&[&shape, &shape], |x| both_ways(x, fused), |x| both_ways(x, unrolled));
    }
}

fn selective_scan(x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![SelectiveScan::new(&x[0], &x[1], &x[2], &x[3], &x[4]).apply()?])
}

#[test]
fn a_selective_scan_agrees_with_its_unrolled_loop() {
    for [n, length, d, s] in [[2, 5, 3, 4], [3, 12, 35, 16]] {
        let unrolled = |x: &[Tensor]| {
            let (mut h, mut ys) = (Tensor::zeros(&[n, 1, d, s])?, Vec::new());
            for t in 0..length {
                let at = |x: &Tensor, d, s| x.slice(1, t..t + 1)?.reshape(&[n, 1, d, s]);
                let delta = at(&x[1], d, 1)?;
                let fed = ((&delta * at(&x[3], 1, s)?)? * at(&x[0], d, 1)?)?;
                h = (((delta * &x[2])?.exp()? * h)? + fed)?;
                ys.push(optask::ops::Sum::new(&(&h * at(&x[4], 1, s)?)?).axes([3]).apply()?);
            }
            Ok(vec![Tensor::concat(&ys, 1)?])
        };
        let (wide, narrow) = ([n, length, d], [n, length, s]);
        agree(&[&wide, &wide, &[d, s], &narrow, &narrow], selective_scan, unrolled);
    }
}

#[test]
fn a_selective_scan_is_one_kernel_that_never_stores_its_states() {
    let (wide, narrow): (&[_], &[_]) = (&[2, 256, 384], &[2, 256, 16]);
    let inputs = [wide, wide, &[384, 16], narrow, narrow].map(|shape| tensor(shape, 0));
    let headers = |results: &[Tensor]| {
        let graph = render(results, Stage::Graph).unwrap();
        Vec::from_iter(graph.lines().filter(|line| line.starts_with("kernel")).map(str::to_owned))
    };
    assert_eq!(headers(&selective_scan(&inputs).unwrap()).len(), 1);
    let both = headers(&both_ways(&inputs, selective_scan).unwrap());
    assert!(both.iter().all(|header| !header.contains("[2, 256, 384, 16]")), "{both:#?}");
}

#[test]
fn time_warping_finds_the_cheapest_path_and_passes_the_gradient_along_it() {
    let (a, b) = (floats(&[0.0, 2.0, 4.0], &[3]), floats(&[0.5, 1.5, 2.25, 5.0], &[4]));
    let (cost, [da, db]) = value_and_grad(&[a, b], |[a, b]| TimeWarp::new(a, b).apply()).unwrap();
    // The pairs are (0, 0.5), (2, 1.5), (2, 2.25) and (4, 5).
    assert_eq!(values(&cost), [2.25]);
    assert_eq!((values(&da), values(&db)), (vec![-1.0, 0.0, -1.0], vec![1.0, -1.0, 1.0, 1.0]));
    let warp = |x: &[Tensor]| Ok(vec![TimeWarp::new(&x[0], &x[1]).apply()?]);
    agree(&[&[19, 33], &[19, 31]], warp, warp);
}

#[test]
fn a_recurrence_can_run_backwards_at_a_step_that_is_an_argument() {
    let unrolled = |x: &[Tensor]| {
        let fed = optask::ops::Linear::new(&x[0], &x[1]).apply()?;
        let mut ys = vec![x[2].reshape(&[1, 20])?; 11];
        for t in (0..9).rev() {
            ys[t] = (&ys[t + 2] + fed.slice(0, t..t + 1)?)?.tanh()?;
        }
        Ok(vec![Tensor::concat(&ys[..9], 0)?])
    };
    let echo = |x: &[Tensor], step| Echo::new(&x[0], &x[1], &x[2], step).apply();
    let shapes: [&[_]; 3] = [&[9, 5], &[20, 5], &[20]];
    agree(&shapes, |x| Ok(vec![echo(x, 2)?]), unrolled);
    let error = echo(&shapes.map(|shape| tensor(shape, 0)), 0).unwrap_err().to_string();
    assert!(error.starts_with("Echo: `y` reads itself at a step of 0"), "{error}");
}

#[test]
fn an_index_that_a_recurrence_computes_is_checked() {
    let follow =
        |next: [i32; 8]| Follow::new(&Tensor::from_slice(&next, &[4, 2])?).apply()?.to_vec::<i64>();
    assert_eq!(follow([9, 9, 1, 9, 9, 1, 9, 0]).unwrap(), [0i64, 1, 1, 0]);
    let error = follow([9, 9, 7, 9, 9, 1, 9, 0]).unwrap_err().to_string();
    assert!(error.starts_with("Follow: index 7 is out of range for axis 1 of `next`"), "{error}");
}

/// Reads the element before, the one before that, and the row above on either side.
#[op_task(forward {
    y[i, j] = tanh(exp(x[i, j]) * y[i, j - 1].or(0.5) - 0.5 * y[i, j - 2].or(0.0)) * 0.5
        + 0.25 * sin(y[i - 1, j].or(x[i, j]) + y[i - 1, j - 1].or(0.0));
})]
struct Weave {
    #[input([I, J])]
    x: Tensor,
    #[output([I, J])]
    y: Tensor,
}

/// Its only step leads to the end of the row above, which is the element that was written last.
#[op_task(forward { y[i, j] = x[i, j] + y[i - 1, j + 1].or(0.0); })]
struct Diagonal {
    #[input([I, J])]
    x: Tensor,
    #[output([I, J])]
    y: Tensor,
}

#[test]
fn steps_along_the_contiguous_axis_work_at_any_length() {
    let both = |x: &[Tensor]| Ok(vec![Weave::new(&x[0]).apply()?, Diagonal::new(&x[0]).apply()?]);
    for shape in [[5, 2], [3, 513], [1, 1100]] {
        agree(&[&shape], both, both);
    }
}
