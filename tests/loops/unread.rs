//! An element of a temporary that nothing reads adds nothing to a gradient, in a loop as anywhere else.

use optask::__private::{Stage, render};
use optask::prelude::*;
use optask::scan;

use crate::support::{
    Function, assert_close, assert_compiles_nothing, both_ways, check_derivatives, floats,
    on_reference, tensor, values,
};

/// Values and gradients stay the same when `poison` replaces the elements at `unread` in the first input.
#[track_caller]
fn assert_unread(shapes: &[&[usize]], unread: &[usize], poison: f32, function: impl Function) {
    let positive = |(seed, shape): (u64, &&[usize])| (tensor(shape, seed) * 0.4)? + 0.5;
    let mut inputs = Vec::from_iter((0..).zip(shapes).map(|it| positive(it).unwrap()));
    inputs = inputs.iter().map(|it| floats(&values(it), it.shape())).collect();
    let run = |inputs: &[Tensor]| {
        let results = both_ways(inputs, &function).unwrap();
        optask::eval(&results).unwrap();
        Vec::from_iter(results.iter().map(values))
    };
    let (expected, mut first) = (run(&inputs), values(&inputs[0]));
    assert!(expected.iter().all(|it| it.iter().any(|&value| value != 0.0)), "{expected:?}");
    unread.iter().for_each(|&at| first[at] = poison);
    inputs[0] = floats(&first, shapes[0]);
    for (result, (actual, expected)) in run(&inputs).iter().zip(&expected).enumerate() {
        assert_close(&format!("result {result}"), actual, expected);
    }
}

/// Each row's state at its last step. The steps after that are padding.
#[op_task(forward {
    let z[t, n, j] = ln(x[t, n, j]);
    let h[t, n, j] = tanh(z[t, n, j] + sum(|k| h[t - 1, n, k].or(0.0) * u[k, j]));
    y[n, j] = h[last[n], n, j];
})]
struct Padded {
    #[input([T, N, H])]
    x: Tensor,
    #[weight([H, H])]
    u: Tensor,
    #[input([N], int)]
    last: Tensor,
    #[output([N, H])]
    y: Tensor,
}

#[test]
fn the_steps_after_the_last_that_is_read_add_nothing() {
    let padded =
        |x: &[Tensor]| Ok(vec![Padded::new(&x[0], &x[1], &Tensor::new([1, 5, 3, 5, 5])?).apply()?]);
    let is_padding = |at: &usize| at / 25 > [1, 5, 3, 5, 5][at / 5 % 5];
    let padding = Vec::from_iter((0..150).filter(is_padding));
    assert_unread(&[&[6, 5, 5], &[5, 5]], &padding, f32::NAN, padded);
    assert_compiles_nothing(&[&[7, 5, 5], &[5, 5]], padded);
    check_derivatives::<Padded>();
}

#[op_task(forward {
    let weight[t] = ln(x[t]);
    y[t] = 1.0 + sum(|j: 0..t| y[j] * weight[j] * float(t - j));
})]
struct Operand {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    y: Tensor,
}

/// The last `change` changes nothing.
#[op_task(forward {
    y[t, d] = 1.0 + change[t - 1, d].or(0.0);
    let change[t: T, d] = sqrt(x[t, d] * sum(|k| y[t, k]));
})]
struct LastStep {
    #[input([T, D])]
    x: Tensor,
    #[output([T, D])]
    y: Tensor,
}

/// The state itself decides which roots are read: here the one at step 1.
#[op_task(forward {
    let factor[t] = sqrt(x[t]);
    y[t] = if y[t - 1].or(0.0) == 2.0 { 5.0 + root[t - 1].or(0.0) } else { 1.0 + y[t - 1].or(0.0) };
    let root[t: T] = sqrt(factor[t] * sum(|j: 0..=t| y[j] * float(t + 1 - j)));
})]
struct ByState {
    #[input([T])]
    x: Tensor,
    #[output([T])]
    y: Tensor,
}

/// The last element, and what its ids lead to.
#[op_task(require(T >= 1), forward {
    let y[t] = sqrt(x[t]) + sum(|p| if ids[t, p] < t { y[ids[t, p]] } else { 0.0 });
    last[] = y[T - 1];
})]
struct ByIds {
    #[input([T])]
    x: Tensor,
    #[input([T, P], int)]
    ids: Tensor,
    #[output([])]
    last: Tensor,
}

#[test]
fn nor_does_an_operand_or_a_step_that_indices_ids_or_the_state_pass_over() {
    on_reference(|| {
        assert_unread(&[&[5]], &[4], 0.0, |x| Ok(vec![Operand::new(&x[0]).apply()?]));
        assert_unread(&[&[3, 2]], &[4, 5], 0.0, |x| Ok(vec![LastStep::new(&x[0]).apply()?]));
        assert_unread(&[&[5]], &[0, 2, 3, 4], 0.0, |x| Ok(vec![ByState::new(&x[0]).apply()?]));
        let ids = Tensor::new([[9, 9], [0, 9], [1, 9], [0, 9], [3, 0]])?;
        assert_unread(&[&[5]], &[1, 2], 0.0, |x| Ok(vec![ByIds::new(&x[0], &ids).apply()?]));
        Ok(())
    });
    check_derivatives::<ByState>();
}

/// The same with ids that are clamped, and not tested.
#[op_task(require(T >= 1), forward {
    let y[t] = sqrt(x[t]) + sum(|p| y[min(ids[t, p], t - 1)].or(0.0));
    last[] = y[T - 1];
})]
struct ByClampedIds {
    #[input([T])]
    x: Tensor,
    #[input([T, P], int)]
    ids: Tensor,
    #[output([])]
    last: Tensor,
}

#[op_task(require(T >= 1), forward {
    let y[t, d] = sqrt(x[t, d]) + y[max(next[t], t + 1), (d + 1) % D].or(0.0);
    first[d] = y[0, d];
})]
struct ByLaterIds {
    #[input([T, D])]
    x: Tensor,
    #[input([T], int)]
    next: Tensor,
    #[output([D])]
    first: Tensor,
}

/// Each step goes back by as much as the data say.
#[op_task(require(T >= 1), forward {
    let root[t: T] = sqrt(x[t]) + y[t - max(skip[t], 1)].or(0.0);
    let y[t: T] = tanh(sum(|k: 0..2| root[t] * float(k + 1)) * 0.1);
    last[] = y[T - 1];
})]
struct ByJumps {
    #[input([T])]
    x: Tensor,
    #[input([T], int)]
    skip: Tensor,
    #[output([])]
    last: Tensor,
}

#[op_task(require(T >= 1), forward {
    let y[t] = sqrt(x[t]) + if t > 0 { y[min(t * t / 7, t - 1)] + y[min(t / 3, t - 1)] } else { 0.0 };
    last[] = y[T - 1];
})]
struct ByArithmetic {
    #[input([T])]
    x: Tensor,
    #[output([])]
    last: Tensor,
}

#[op_task(require(T >= 1), forward {
    let y[t] = sqrt(x[t]) + if t / 2 < t { y[t / 2] } else { 0.0 };
    last[] = y[T - 1];
})]
struct ByHalves {
    #[input([T])]
    x: Tensor,
    #[output([])]
    last: Tensor,
}

#[test]
fn nor_does_a_step_that_is_passed_over_by_an_index_with_no_inverse() {
    let ids = || Tensor::new([[9, 9], [0, 9], [1, 9], [0, 0], [9, 0]]);
    assert_unread(&[&[5]], &[1, 2], 0.0, |x| Ok(vec![ByClampedIds::new(&x[0], &ids()?).apply()?]));
    on_reference(|| {
        let (next, skip) = (Tensor::new([2, 0, 0, 9, 9])?, Tensor::new([0, 0, 2, 0, 2])?);
        let later = |x: &[Tensor]| Ok(vec![ByLaterIds::new(&x[0], &next).apply()?]);
        assert_unread(&[&[5, 2]], &[2, 3, 8, 9], 0.0, later);
        assert_unread(&[&[5]], &[1, 3], 0.0, |x| Ok(vec![ByJumps::new(&x[0], &skip).apply()?]));
        assert_unread(&[&[5]], &[3], 0.0, |x| Ok(vec![ByHalves::new(&x[0]).apply()?]));
        assert_unread(&[&[5]], &[3], 0.0, |x| Ok(vec![ByArithmetic::new(&x[0]).apply()?]));
        Ok(())
    });
}

/// The first element decides whether the second is read, and here it never is.
#[op_task(forward {
    let all[i] = ln(x[i] * scale[]);
    next[] = scale[] + if all[0] < 9.0 { all[0] * all[0] } else { all[1] };
})]
struct SeldomSecond {
    #[input([N])]
    x: Tensor,
    #[input([])]
    scale: Tensor,
    #[output([])]
    next: Tensor,
}

#[op_task(forward {
    let all[i] = ln(x[i] * scale[]);
    next[] = scale[] + all[0] * all[0];
})]
struct NeverSecond {
    #[input([N])]
    x: Tensor,
    #[input([])]
    scale: Tensor,
    #[output([])]
    next: Tensor,
}

#[test]
fn nor_does_a_temporary_of_an_operator_in_a_scan() {
    let by_scan = |x: &[Tensor]| {
        let step = |scale, row| {
            let scale = NeverSecond::new(&row, &scale).apply()?;
            Ok((SeldomSecond::new(&row, &scale).apply()?, ()))
        };
        Ok(vec![scan(x[1].clone(), &x[0], step)?.0])
    };
    on_reference(|| {
        assert_unread(&[&[3, 2], &[]], &[1, 3, 5], 0.0, by_scan);
        Ok(())
    });
}

#[op_task(require(T >= 1), forward {
    let a[t, j] = if t < length[] { scores[t, j] + logsumexp(|i| a[t - 1, i].or(0.0) + moves[i, j]) } else { a[t - 1, j].or(0.0) };
    let b[t, j] = tanh(b[t + 1, j].or(0.0) + scores[t, j]);
    total[] = logsumexp(|j| a[T - 1, j] + b[0, j]);
})]
struct AllRead {
    #[input([T, K])]
    scores: Tensor,
    #[weight([K, K])]
    moves: Tensor,
    #[input([], int)]
    length: Tensor,
    #[output([])]
    total: Tensor,
}

#[op_task(require(T >= 1), forward {
    let a[t, n, j] = scores[t, n, j] + logsumexp(|i| a[t - 1, n, i].or(0.0) + moves[i, j]);
    total[n] = logsumexp(|j| a[T - 1, n, j]);
})]
struct Chains {
    #[input([T, N, K])]
    scores: Tensor,
    #[weight([K, K])]
    moves: Tensor,
    #[output([N])]
    total: Tensor,
}

#[test]
fn an_only_step_reads_no_other() -> Result<()> {
    let inputs = [Tensor::zeros(&[1, 7, 6])?, Tensor::zeros(&[6, 6])?];
    let total = Chains::new(&inputs[0], &inputs[1]).apply()?;
    assert_close("the total", &values(&total), &[36f32.ln(); 7]);
    let (_, grads) = value_and_grad(&inputs, |x| Chains::new(&x[0], &x[1]).apply()?.sum())?;
    assert_close("that of the scores", &values(&grads[0]), &[1.0 / 6.0; 42]);
    assert_close("that of the moves", &values(&grads[1]), &[7.0 / 36.0; 36]);
    Ok(())
}

#[test]
fn a_recurrence_whose_every_step_leads_to_the_last_needs_no_mask_and_no_ties() {
    let total = |x: &[Tensor]| Ok(vec![AllRead::new(&x[0], &x[1], &Tensor::new(7)?).apply()?]);
    let both = both_ways(&[tensor(&[9, 6], 0), tensor(&[6, 6], 1)], total).unwrap();
    let formula = render(&both, Stage::Formula).unwrap();
    assert!(formula.contains("b.grad"), "{formula}");
    assert!(!formula.contains("a.read") && !formula.contains("ties"), "{formula}");
}
