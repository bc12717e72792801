//! Rows that a closure of `DataParallel` picks give the result of one process, or an error.

use optask::ops::Arange;
use optask::prelude::*;
use optask::scan;

use super::job;
use super::statistics::{Loss, gathered, rows, run, whole};
use crate::{assert_close, assert_mentions, outputs};

fn count(y: &Tensor) -> usize {
    y.shape()[0]
}

fn ids(ids: impl Iterator<Item = usize>) -> Result<Tensor> {
    let ids = Vec::from_iter(ids.map(|id| id as i64));
    Tensor::from_slice(&ids, &[ids.len()])
}

fn halves(y: &Tensor) -> Result<[Tensor; 2]> {
    Ok([y.slice(0, 0..count(y) / 2)?, y.slice(0, count(y) / 2..count(y))?])
}

fn each_row(y: &Tensor, term: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    (0..count(y)).map(|row| term(&y.slice(0, row..row + 1)?)).collect()
}

fn added(terms: Vec<Tensor>) -> Result<Tensor> {
    terms.iter().try_fold(Tensor::zeros(&[])?, |total, term| total + term)
}

/// The last carry and all carries of a loop along the rows.
fn along_rows(
    y: &Tensor,
    step: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<(Tensor, Tensor)> {
    scan(Tensor::zeros(&y.shape()[1..])?, y, |carry, row| {
        step(&carry, &row).map(|it| (it.clone(), it))
    })
}

/// Adds each row to its neighbour.
#[op_task(forward { y[n, ..] = sum(|k: 2| x[n + k, ..].or(0.0)); })]
struct Neighbours {
    #[input([N, ..])]
    x: Tensor,
    #[output([N, ..])]
    y: Tensor,
}

/// The largest element.
#[op_task(native)]
struct Largest {
    #[input([..], untrainable)]
    x: Tensor,
    #[output([], untrainable)]
    y: Tensor,
}

impl Native for Largest {
    fn forward(mut task: LargestForward<'_>) -> Result<()> {
        task.y.set(0, task.x.floats()?.iter().copied().fold(f32::NEG_INFINITY, f32::max))
    }
}

const EXACT: &[Loss] = &[
    |y, mask| {
        let [a, b] = halves(y)?;
        Tensor::concat(&[a.tanh()?, b.tanh()?], 0)?.mse_loss(mask)
    },
    |y, mask| {
        let ([a, b], [c, d]) = (halves(y)?, halves(mask)?);
        ((a * c)?.exp()?.sum()? + (b * d)?.exp()?.sum()?)? / rows(y)
    },
    |y, _| added(each_row(y, |row| row.softmax(1)?.max())?)? / rows(y),
    |y, mask| (Tensor::concat(&each_row(y, |row| row.sin())?, 0)? * mask)?.mean(),
    |y, _| whole(added(each_row(y, |row| row.variance())?)),
    |y, mask| {
        (y.pad(&[1, 0, 0], &[1, 0, 0], 0f32)?.exp()?.slice(0, 1..count(y) + 1)? * mask)?.mean()
    },
    |y, mask| (y.index_select(0, &ids(0..count(y))?)? * mask)?.mean(),
    |y, mask| {
        let shuffle = ids((0..count(y)).map(|row| (row + 1) % count(y)))?;
        (y.index_select(0, &shuffle)? * mask.index_select(0, &shuffle)?)?.exp()?.mean()
    },
    |y, mask| {
        let best = mask.sum_over(&[2])?.argmax(1)?;
        let places = ((Arange::new(count(y)).apply()? * 4i64)? + best)?;
        (y.reshape(&[4 * count(y), 3])?.index_select(0, &places)? * mask.mean_over(&[1])?)?.mean()
    },
    |y, mask| {
        let shown = mask.sum_over(&[2])?.to_vec::<f32>()?;
        let places = ids((0..shown.len()).filter(|&place| shown[place] > 0.0))?;
        let picked = y.reshape(&[shown.len(), 3])?.index_select(0, &places)?;
        picked.cross_entropy(&picked.argmax(1)?)
    },
    |y, mask| (along_rows(y, |_, row| row.softmax(0))?.1 * mask)?.mean(),
    |y, _| along_rows(y, |total, row| total + row.exp()?)?.0.sum()? / rows(y),
    |y, _| gathered(y)?.slice(0, 0..2)?.exp()?.mean(),
    |y, _| y.top_k(2)?.0.mean(),
    |y, _| {
        let twice = |y: &Tensor| halves(y).and_then(|[a, b]| a.sin()?.sum()? + b.sin()?.sum()?);
        value_and_grad(y, twice)?.1.powf(2.0)?.mean()
    },
];

/// Each has the call to blame.
const REFUSED: &[(&str, Loss)] = &[
    ("slice", |y, _| y.slice(0, 0..2)?.mean()),
    ("slice", |y, _| y.mean()? + y.slice(0, 0..1)?.exp()?.mean()?),
    ("slice", |y, _| (y - y.slice(0, 0..1)?)?.exp()?.mean()),
    ("slice", |y, _| y.slice(0, 1..count(y))?.mse_loss(&y.slice(0, 0..count(y) - 1)?)),
    ("slice", |y, _| y.slice(0, 0..2).and_then(|y| y.cross_entropy(&y.argmax(-1)?))),
    ("slice", |y, _| added(each_row(y, |row| row.max())?)),
    ("slice", |y, _| (added(each_row(y, |row| row.max())?)? / rows(y))?.exp()),
    ("slice", |y, _| Tensor::stack(&each_row(y, |row| row.sum())?, 0)?.max()),
    ("slice", |y, _| halves(y).and_then(|[a, b]| Tensor::concat(&[b, a], 0)? * y)?.mean()),
    ("slice_at", |y, _| y.slice_at(0, 1, 2)?.mean()),
    ("IndexSelect", |y, _| y.index_select(0, &ids([0, 2].into_iter())?)?.mean()),
    ("IndexSelect", |y, _| y.index_select(0, &ids((0..count(y)).chain([0]))?)?.mean()),
    ("IndexSelect", |y, _| (y + y.index_select(0, &ids((0..count(y)).rev())?)?)?.exp()?.mean()),
    ("Neighbours", |y, _| Neighbours::new(y).apply()?.mean()),
    ("scan", |y, _| along_rows(y, |state, row| (state + row)?.tanh())?.1.mean()),
    ("scan", |y, _| along_rows(y, |total, row| total + row)?.1.mean()),
    ("scan", |y, _| along_rows(y, |_, row| row.exp())?.0.mean()),
    ("Largest", |y, _| (y / Largest::new(y).apply()?)?.mean()),
    ("TopK", |y, _| y.transpose(0, 2)?.flatten(0)?.top_k(2)?.0.mean()),
];

#[test]
fn picked_rows_give_the_result_of_one_process_or_an_error() {
    let body = |_| {
        for count in [10, 7] {
            for (case, &loss) in EXACT.iter().enumerate() {
                let what = format!("case {case} on {count} rows");
                let found =
                    run(count, loss, true).unwrap_or_else(|error| panic!("{what}: {error}"));
                let expected = run(count, loss, false)?;
                assert_close(&format!("the loss of {what}"), &found[0], &expected[0]);
                assert_close(&format!("the gradient of {what}"), &found[1], &expected[1]);
            }
            for (case, &(blamed, loss)) in REFUSED.iter().enumerate() {
                let Err(error) = run(count, loss, true) else {
                    panic!("case {case} on {count} rows has passed")
                };
                assert_mentions(
                    &error.to_string(),
                    &[&format!("{blamed}:"), "jobs/picks.rs:", "`Combine`"],
                );
            }
        }
        Ok(())
    };
    outputs(job(2, body).env("OPTASK_DEVICE", "reference"), true);
}
