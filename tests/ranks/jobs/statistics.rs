//! Whatever a closure of `DataParallel` does with its rows, it gives the result of one process or an error.

use std::cell::Cell;

use optask::distributed::{Combine, DataParallel, World};
use optask::ops::{self, Attention};
use optask::prelude::*;
use optask::{checkpoint, jvp, scan};

use super::job;
use crate::{assert_close, assert_mentions, outputs, tensor};

/// It gets the rows of a product with the weight, which are `[rows, 4, 3]`, and a mask of that shape.
pub type Loss = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Both outputs are over all rows.
#[op_task(forward {
    root[] = sqrt(mean(|n, ..| x[n, ..] * x[n, ..]));
    half[] = sum(|n, ..| x[n, ..] * x[n, ..]) / (2.0 * float(N) * float(sum(|..| 1)) * 0.3);
})]
struct Squares {
    #[input([N, ..])]
    x: Tensor,
    #[output([])]
    root: Tensor,
    #[output([])]
    half: Tensor,
}

pub fn rows(y: &Tensor) -> f32 {
    y.shape()[0] as f32
}

thread_local! {
    /// Whether the loss has only some of the rows.
    static IS_SPLIT: Cell<bool> = const { Cell::new(false) };
}

pub fn whole(sum: Result<Tensor>) -> Result<Tensor> {
    if IS_SPLIT.get() { World::current()?.sum(&sum?) } else { sum }
}

pub fn gathered(y: &Tensor) -> Result<Tensor> {
    if IS_SPLIT.get() { Combine::new(y).apply() } else { Ok(y.clone()) }
}

fn normalised(y: &Tensor, training: bool) -> Result<Tensor> {
    let (ones, zeros) = (Tensor::ones(&[4])?, Tensor::zeros(&[4])?);
    Ok(ops::BatchNorm::new(y, &ones, &zeros, &zeros, &ones).training(training).apply()?.0)
}

fn gradient(y: &Tensor, loss: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    value_and_grad(y, |y| loss(&y.sin()?))?.1.powf(2.0)?.mean()
}

/// The gradient of `loss` with respect to a factor that all rows share.
fn of_weight(y: &Tensor, loss: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    Ok(value_and_grad(&tensor(&[3], 3)?, |factor| loss(&(y * factor)?.sin()?))?.1)
}

/// Adds up `term` of the state of a recurrence along the second axis.
fn over_time(y: &Tensor, term: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let start = (Tensor::zeros(&[y.shape()[0], 3])?, Tensor::zeros(&[])?);
    let ((_, total), ()) = scan(start, &y.transpose(0, 1)?, |(state, total), y| {
        let state = (state + y)?.tanh()?;
        Ok(((state.clone(), (total + term(&state)?)?), ()))
    })?;
    Ok(total)
}

/// Work on each row alone, of as many kinds as there are ways to index.
fn per_row(y: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let (n, image) = (y.shape()[0], y.unsqueeze(1)?);
    let attended = Attention::new(&image, &image, &image).causal(true).apply()?;
    let pooled = attended.conv2d(&tensor(&[2, 1, 1, 2], 7)?, None)?.max_pool2d([2, 1], [2, 1])?;
    let (top, ids) = y.reshape(&[4 * n, 3])?.top_k(2)?;
    let placed = mask.reshape(&[4 * n, 3])?.scatter_add(1, &ids, &top)?.softmax(-1)?;
    let views = Tensor::concat(&[y.clone(), y.flip(&[1])?.cumsum(1)?], 0)?.tanh()?;
    let parts = [
        pooled.flatten(1)?.variance_over(&[1])?,
        placed.gather(1, &ids)?.reshape(&[n, 8])?.max_over(&[1])?,
        views.slice(0, n..2 * n)?.pad(&[0, 1, 0], &[0, 0, 1], 0f32)?.log_sum_exp_over(&[1, 2])?,
        y.move_axis(0, 2)?.update_at(0, 1, &mask.move_axis(0, 2)?.at(..1)?)?.mean_over(&[0, 1])?,
    ];
    Tensor::stack(&parts, 0)?.prod_over(&[0])
}

const EXACT: &[Loss] = &[
    |y, mask| y.mse_loss(mask)? + (y.bce_with_logits(mask)? * 0.5)?,
    |y, _| y.exp()?.mean_over(&[0])?.mean(),
    |y, _| y.exp()?.sum()? / rows(y),
    |y, _| y.exp()?.sum()? * (1.0 / (4.0 * rows(y))),
    |y, _| y.exp()?.sum()? / Tensor::new(rows(y))?,
    |y, _| (y.exp()? / rows(y))?.sum(),
    |y, _| Ok(Squares::new(y).apply()?.1),
    |y, _| (y.exp()? + y.mean()?)?.mean(),
    |y, mask| whole((y * mask)?.sum())? / whole(mask.sum())?,
    |y, _| (whole(y.powf(2.0)?.sum())? / whole(y.ones_like()?.sum())?)?.sqrt(),
    |y, _| gathered(y)?.variance_over(&[0])?.sum(),
    |y, _| normalised(y, false)?.exp()?.mean(),
    |y, _| gradient(y, |y| y.sum()),
    |y, _| gradient(y, |y| y.cross_entropy(&y.argmax(-1)?)),
    |y, _| (y * whole(of_weight(y, |y| y.sum()))?)?.mean(),
    |y, _| over_time(y, |y| y.mean()),
    |y, _| over_time(y, |y| y.sum())? / (4.0 * rows(y)),
    |y, mask| checkpoint(|| per_row(y, mask))?.mean(),
    |y, mask| jvp(y, mask, |y| y.softmax(-1)?.cumsum(1))?.1.mse_loss(y),
    |y, mask| jvp(y, mask, |y| y.cross_entropy(&y.argmax(-1)?))?.1.powf(2.0),
    |y, mask| jvp(y, mask, |y| gathered(y)?.variance_over(&[0]))?.1.sum(),
    |y, mask| Ok(jvp(y, mask, |y| over_time(y, |y| y.mean()))?.1),
];

/// Each has the call to blame, and whether it shows on a rank with one row.
const REFUSED: &[(&str, bool, Loss)] = &[
    ("Sum", true, |y, mask| (y * mask)?.sum()? / mask.sum()?),
    ("Sum", true, |y, _| {
        Tensor::rand(y.shape()).and_then(|mask| (y * &mask)?.sum()? / mask.sum()?)
    }),
    ("Sum", true, |y, _| y.sum()),
    ("Sum", true, |y, mask| Ok(jvp(y, mask, |y| y.sin()?.sum())?.1)),
    ("Sum", true, |y, _| y.mean()? + y.sum()?),
    ("Sum", true, |y, mask| y.sum()? / whole(mask.sum())?),
    ("Sum", true, |y, mask| per_row(y, mask)?.sum()),
    ("Sum", true, |y, _| over_time(y, |y| y.sum())),
    ("MseLoss", true, |y, mask| y.mse_loss(mask)?.sqrt()),
    ("Mean", true, |y, _| checkpoint(|| y.mean()?.exp())),
    ("Mean", true, |y, _| y.mean().and_then(|mean| mean.eval().and(&mean * &mean))),
    ("Mean", false, |y, _| (y - y.mean_over(&[0])?)?.exp()?.mean()),
    ("Squares", true, |y, _| Ok(Squares::new(y).apply()?.0)),
    ("BatchNorm", true, |y, _| normalised(y, true)?.cross_entropy(&y.argmax(-1)?)),
    ("CrossEntropy", true, |y, _| {
        let (ids, weights) = (y.argmax(-1)?, Tensor::new([1f32, 2.0, 5.0])?);
        optask::ops::CrossEntropy::new(y, &ids).weights(&weights).apply()
    }),
    ("Max", true, |y, _| y.max()),
    ("Variance", false, |y, _| y.variance()),
    ("Softmax", false, |y, _| y.softmax(0)?.exp()?.mean()),
    ("CumSum", false, |y, _| y.cumsum(0)?.mean()),
    ("flip", false, |y, _| (y * y.flip(&[0])?)?.mean()),
    ("Matmul", false, |y, _| y.flatten(1)?.matmul(&y.flatten(1)?.transpose(0, 1)?)?.mean()),
    ("Mul", false, |y, _| (y * of_weight(y, |y| y.sum())?)?.mean()),
    ("value_and_grad", true, |y, _| of_weight(y, |y| y.cross_entropy(&y.argmax(-1)?))?.sum()),
    ("value_and_grad", true, |y, _| gradient(y, |y| y.mean())),
];

/// The loss and its gradient on a batch of `count` rows, by all ranks or by this one alone.
pub fn run(count: usize, loss: Loss, is_split: bool) -> Result<[Tensor; 2]> {
    let (weight, x) = (Param::new(tensor(&[2, 3], 0)?)?, tensor(&[count, 4, 2], 1)?);
    let mask = tensor(&[count, 4, 3], 2)?.greater(&Tensor::new(0f32)?)?.cast(DType::F32)?;
    let loss = |weight: &Param, [x, mask]: &[Tensor; 2]| loss(&x.matmul(&weight.value())?, mask);
    IS_SPLIT.set(is_split);
    let (loss, grads) = match is_split {
        true => DataParallel::new(&weight)?.value_and_grad(&weight, [&x, &mask], loss)?,
        false => value_and_grad(&weight, |weight| loss(weight, &[x, mask]))?,
    };
    let results = [loss, grads.get(&weight).unwrap().clone()];
    optask::eval(&results).map(|()| results)
}

/// Three ranks then have as many rows, or some have one, or none has more.
const COUNTS: [usize; 3] = [9, 4, 2];

#[test]
fn closures_give_the_result_of_one_process() {
    let body = |_| {
        for count in COUNTS {
            for (case, &loss) in EXACT.iter().enumerate() {
                let what = format!("case {case} on {count} rows");
                let found =
                    run(count, loss, true).unwrap_or_else(|error| panic!("{what}: {error}"));
                let expected = run(count, loss, false)?;
                assert_close(&format!("the loss of {what}"), &found[0], &expected[0]);
                assert_close(&format!("the gradient of {what}"), &found[1], &expected[1]);
            }
        }
        Ok(())
    };
    outputs(job(3, body).env("OPTASK_DEVICE", "reference"), true);
}

#[test]
fn statistics_of_a_ranks_own_rows_are_refused() {
    let body = |world: World| {
        let refused = |what: &str, outcome: Result<()>, words: &[&str]| {
            let Err(error) = outcome else { panic!("{what} has passed") };
            assert_mentions(&error.to_string(), &[words, &["jobs/statistics.rs:"]].concat());
        };
        for count in COUNTS {
            for (case, &(blamed, shows_on_one_row, loss)) in REFUSED.iter().enumerate() {
                if count > world.size() || shows_on_one_row {
                    let (what, outcome) =
                        (format!("case {case} on {count} rows"), run(count, loss, true));
                    refused(&what, outcome.map(drop), &[&format!("{blamed}:"), "`world.sum(&"]);
                }
            }
        }
        let by_batch = run(9, |y, _| ((y.sum()? + y.sum()?)? + y.sum()?)? / 9.0, true);
        refused("a sum over the size of the batch", by_batch.map(drop), &["Sum:"]);

        let model = (Param::new(Tensor::new(1f32)?)?, State::new(Tensor::new(7f32)?)?);
        let (parallel, x) = (DataParallel::new(&model)?, tensor(&[6], 0)?);
        refused("a validation", parallel.mean([&x], |[x]| x.sum()).map(drop), &["Sum:"]);
        refused("rows", parallel.mean([&x], |[x]| x.exp()).map(drop), &["still has", "`Combine`"]);
        let largest = |(weight, top): &(Param, State), [x]: &[Tensor; 1]| {
            top.set(x.max()?).map(|()| weight.value())
        };
        let outcome = parallel.value_and_grad(&model, [&x], largest);
        refused("a state", outcome.map(drop), &["Max:", "`State`"]);
        assert_eq!(model.1.value()?.item::<f32>()?, 7.0);

        // What comes after the loss is the rank's own, whatever it is.
        let ((_, top), _) = parallel
            .value_and_grad(&model, [&x], |(weight, _), [x]| Ok((weight.value(), x.max()?)))?;
        assert_close("a rank's own result", &top, &x.slice(0, world.share(6))?.max()?);
        Ok(())
    };
    outputs(job(3, body).env("OPTASK_DEVICE", "reference"), true);
}
