//! One program serves many sizes, and is right at each.

use optask::__private::middle::{Planning, Plans, with_planning};
use optask::io::Checkpoint;
use optask::nn::{self, Embedding, LayerNorm, Linear, Lstm, MultiHeadAttention};
use optask::optim::Adam;
use optask::prelude::*;
use optask::{compilations, eval, scan};

/// One class, from edge to edge, with the edges of vectors and tiles.
const LENGTHS: [usize; 7] = [41, 33, 64, 48, 63, 49, 40];

fn data(shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_slice(
        &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() - 0.4)),
        shape,
    )
}

fn ids(shape: &[usize], below: usize) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(below as u64);
    let draw = |_: usize| rng.i64(0..below as i64);
    Tensor::from_slice(&Vec::from_iter((0..shape.iter().product()).map(draw)), shape)
}

fn values(results: &[Tensor]) -> Result<Vec<Vec<f32>>> {
    eval(results)?;
    results.iter().map(|result| result.cast(DType::F32)?.to_vec()).collect()
}

fn programs() -> usize {
    compilations().programs_on_this_thread
}

/// Only the first of `sizes` may compile, and each must agree with the reference.
#[track_caller]
fn assert_one_program<M, S: Copy + std::fmt::Debug>(
    sizes: &[S],
    model: impl Fn() -> Result<M>,
    run: impl Fn(&M, S) -> Result<Vec<Tensor>>,
) {
    let seeded = || {
        optask::seed(7);
        model()
    };
    let (own, twin) = (seeded().unwrap(), Device::Reference.scope(seeded).unwrap());
    for (position, &size) in sizes.iter().enumerate() {
        let outcome = |model| {
            optask::seed(8);
            values(&run(model, size)?)
        };
        let (before, actual) = (programs(), outcome(&own).unwrap());
        assert!(position == 0 || programs() == before, "{size:?} was compiled");
        let expected = Device::Reference.scope(|| outcome(&twin)).unwrap();
        for (result, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let largest = expected.iter().fold(1e-2f32, |most, value| most.max(value.abs()));
            let wrong = actual.iter().zip(expected).position(|(a, b)| {
                a != b && (a - b).abs().partial_cmp(&(3e-5 * largest)).is_none_or(|it| it.is_gt())
            });
            assert!(
                actual.len() == expected.len() && wrong.is_none(),
                "result {result} at {size:?}, element {wrong:?}"
            );
        }
    }
}

/// The result of `function`, and the gradient of each input.
fn both_ways(
    inputs: Vec<Tensor>,
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let ((_, result), mut all) = value_and_grad(&inputs, |inputs| {
        let result = function(inputs)?;
        Ok((result.sin()?.sum()?, result))
    })?;
    all.push(result);
    Ok(all)
}

#[track_caller]
fn assert_one_for_lengths(
    shapes: impl Fn(usize) -> Vec<Vec<usize>>,
    function: impl Fn(&[Tensor], usize) -> Result<Tensor>,
) {
    let run = |(): &(), length| {
        let inputs = shapes(length).into_iter().zip(0..).map(|(shape, seed)| data(&shape, seed));
        both_ways(inputs.collect::<Result<_>>()?, |inputs| function(inputs, length))
    };
    assert_one_program(&LENGTHS, || Ok(()), run);
}

#[track_caller]
fn assert_one_for_rows(function: impl Fn(&Tensor, usize) -> Result<Tensor>) {
    assert_one_for_lengths(|t| vec![vec![3, t, 12]], |x, t| function(&x[0], t));
}

fn with_gradients<M: Module>(
    model: &M,
    loss: impl Fn(&M) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let (loss, grads) = value_and_grad(model, loss)?;
    let gradients =
        model.parameters().into_iter().filter_map(|(_, param)| grads.get(&param).cloned());
    Ok(gradients.chain([loss]).collect())
}

#[test]
fn reductions_count_the_true_extent() {
    assert_one_for_rows(|x, _| x.mean_over(&[1]));
    assert_one_for_rows(|x, _| x.mean());
    assert_one_for_rows(|x, _| x.variance_over(&[1]));
    assert_one_for_rows(|x, _| x.max_over(&[0, 1]));
    assert_one_for_rows(|x, _| ((x * 0.1)? + 1.0)?.prod_over(&[1]));
    assert_one_for_rows(|x, _| x.softmax(1));
    assert_one_for_rows(|x, _| x.mse_loss(&x.flip(&[1])?));
}

#[test]
fn reshapes_are_followed() {
    assert_one_for_rows(|x, t| x.reshape(&[3 * t, 12])?.softmax(0)?.reshape(&[3, t, 12]));
    assert_one_for_rows(|x, t| {
        x.reshape(&[3, t, 2, 6])?.transpose(1, 2)?.reshape(&[6, t, 6])?.tanh()
    });
    assert_one_for_rows(|x, t| x.reshape(&[t * 36])?.exp());
    assert_one_for_lengths(|t| vec![vec![t * 8]], |x, t| x[0].reshape(&[t, 8])?.sum_over(&[1]));
    assert_one_for_lengths(
        |t| vec![vec![t, t]],
        |x, t| x[0].flatten(0)?.exp()?.reshape(&[t, t])?.matmul(&x[0]),
    );
}

#[test]
fn slices_pads_and_joins_are_followed() {
    assert_one_for_rows(|x, t| x.slice(1, 1..t)? - x.slice(1, 0..t - 1)?);
    assert_one_for_rows(|x, t| x.slice(1, t - 1..t)? * x.slice(1, 0..1)?);
    assert_one_for_rows(|x, t| x.slice(1, 0..t - 1)?.reshape(&[3 * (t - 1), 12])?.softmax(0));
    assert_one_for_rows(|x, _| x.pad(&[0, 2, 0], &[0, 1, 0], 0.5)?.exp());
    assert_one_for_rows(|x, _| {
        Tensor::concat(&[x.clone(), x.exp()?, x.slice(1, 0..2)?], 1)?.softmax(1)
    });
    assert_one_for_lengths(
        |t| vec![vec![t, 6], vec![97 - t, 6]],
        |x, _| Tensor::concat(x, 0)?.tanh(),
    );
}

#[test]
fn tensors_made_from_numbers_and_random_ones_follow() {
    assert_one_for_rows(|x, t| x + Tensor::arange(t)?.cast(DType::F32)?.unsqueeze(1)?);
    assert_one_for_rows(|x, t| x * Tensor::randn(&[t, 1])?);
    assert_one_for_rows(|x, _| x.dropout(0.3));
    assert_one_for_rows(|x, t| Tensor::eye(t)?.matmul(x));
}

#[op_task(forward { y[i] = sum(|j: max(0, i - 3)..=i| x[j]) / float(total) + sum(|j: i..total| x[j]); })]
struct Trailing {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    total: usize,
}

#[op_task(forward { y[to[e], d] += x[from[e], d] * w[e]; })]
struct Messages {
    #[input([N, D])]
    x: Tensor,
    #[input([E])]
    w: Tensor,
    #[input([E], int)]
    from: Tensor,
    #[input([E], int)]
    to: Tensor,
    #[output([nodes, D])]
    y: Tensor,
    #[arg]
    nodes: usize,
}

#[op_task(forward { y[i, j] = x[i * J + j] * z[j]; })]
struct Unfolded {
    #[input([N])]
    x: Tensor,
    #[input([J])]
    z: Tensor,
    #[output([N / J, J])]
    y: Tensor,
}

#[test]
fn users_operators_take_any_size() {
    assert_one_for_lengths(|t| vec![vec![t]], |x, t| Trailing::new(&x[0], t).apply());
    assert_one_for_lengths(
        |t| vec![vec![t + 540], vec![t]],
        |x, _| Unfolded::new(&x[0], &x[1]).apply(),
    );
    let graphs = [(20, 300), (17, 512), (32, 257), (25, 400)];
    assert_one_program(
        &graphs,
        || Ok(()),
        |(), (nodes, edges)| {
            let (from, to) = (ids(&[edges], nodes)?, ids(&[edges], nodes - 1)?);
            both_ways(vec![data(&[nodes, 8], 0)?, data(&[edges], 1)?], |x| {
                Messages::new(&x[0], &x[1], &from, &to, nodes).apply()
            })
        },
    );
}

#[test]
fn a_check_reports_the_true_extent() -> Result<()> {
    for rows in [40, 50] {
        let picked = data(&[rows, 8], 0)?.index_select(0, &Tensor::new([3, rows as i64])?)?;
        let message = picked.eval().unwrap_err().to_string();
        assert!(
            message.contains(&format!("index {rows} "))
                && message.contains(&format!("extent is {rows}")),
            "{message}"
        );
    }
    Ok(())
}

#[test]
fn native_tasks_sorts_and_running_sums_take_any_size() {
    let peak = |x: &Tensor| crate::peak::Peak::new(x).apply();
    assert_one_for_lengths(|t| vec![vec![t, t + 64]], |x, _| peak(&x[0].exp()?)?.0.tanh());
    assert_one_for_lengths(|t| vec![vec![t, t + 64]], |x, _| x[0].exp()?.top_k(3)?.0.tanh());
    assert_one_for_rows(|x, _| x.cumsum(1));
    assert_one_program(
        &[1500, 1025, 2048, 1792, 1793],
        || Ok(()),
        |(), t| both_ways(vec![data(&[2, t], 0)?], |x| x[0].cumsum(1)),
    );
}

#[derive(Module)]
struct Decoder {
    tokens: Embedding,
    places: Embedding,
    norm: LayerNorm,
    attention: MultiHeadAttention,
    head: Linear,
}

impl Decoder {
    fn new() -> Result<Self> {
        Ok(Self {
            tokens: Embedding::new(24, 16)?,
            places: Embedding::new(4096, 16)?,
            norm: LayerNorm::new(16)?,
            attention: MultiHeadAttention::new(16, 2)?.causal(true),
            head: Linear::new(16, 24)?,
        })
    }

    fn hidden(&self, ids: &Tensor) -> Result<Tensor> {
        let x = (self.tokens.forward(ids)?
            + self.places.weight.value().slice(0, 0..ids.shape()[1])?)?;
        &x + self.attention.forward(&self.norm.forward(&x)?)?
    }

    fn loss(&self, (batch, length): (usize, usize)) -> Result<Tensor> {
        let ids = ids(&[batch, length], 24)?;
        let logits = self.head.forward(&self.hidden(&ids)?)?.slice(1, 0..length - 1)?;
        let rows = batch * (length - 1);
        logits.reshape(&[rows, 24])?.cross_entropy(&ids.slice(1, 1..length)?.reshape(&[rows])?)
    }
}

#[test]
fn a_transformer_takes_any_batch_and_length() {
    let sizes = [(10, 20), (9, 17), (11, 32), (13, 24), (16, 19)];
    assert_one_program(&sizes, Decoder::new, |model, size| {
        with_gradients(model, |model| model.loss(size))
    });
}

#[test]
fn prompts_of_one_class_fill_a_cache_alike() {
    assert_one_program(
        &[50, 33, 60, 63, 64],
        || MultiHeadAttention::new(16, 2),
        |attention, length| {
            let (mut cache, x) = (nn::KeyValueCache::unbounded(), data(&[1, length, 16], 0)?);
            attention.remember(&x, &mut cache)?;
            Ok(vec![attention.attend_cached(&x, &cache, Some(&data(&[1, length], 1)?))?])
        },
    );
}

#[test]
fn a_length_that_equals_a_parameters_stays_free() {
    assert_one_program(
        &[50, 48, 33],
        || Param::new(data(&[48], 0)?),
        |weight, length| {
            let inputs = vec![weight.value(), data(&[length], 1)?];
            Ok(value_and_grad(&inputs, |both| both[0].sum()? + both[1].sum()?)?.1)
        },
    );
}

#[derive(Module)]
struct Hourglass {
    first: nn::Conv2d,
    down: nn::Conv2d,
    last: nn::Conv2d,
}

#[op_task(forward { y[n, c, i, j] = x[n, c, i / 2, j / 2]; })]
struct Doubled {
    #[input([N, C, H, W])]
    x: Tensor,
    #[output([N, C, 2 * H, 2 * W])]
    y: Tensor,
}

#[test]
fn convolutions_take_any_image() {
    let build = || {
        let conv = |inputs, outputs| {
            Ok::<_, optask::Error>(nn::Conv2d::new(inputs, outputs, [3, 3])?.pad([1, 1]))
        };
        Ok(Hourglass { first: conv(2, 6)?, down: conv(6, 6)?.stride([2, 2]), last: conv(12, 5)? })
    };
    assert_one_program(&[(21, 26), (32, 20), (25, 31)], build, |model, (height, width)| {
        with_gradients(model, |model| {
            let x = model.first.forward(&data(&[2, 2, height, width], 0)?)?.tanh()?;
            let x = model.down.forward(&x)?.max_pool2d([2, 2], [2, 2])?;
            model
                .last
                .forward(&Tensor::concat(&[x.exp()?, x], 1)?)?
                .mean_over(&[2, 3])?
                .exp()?
                .sum()
        })
    });
    assert_one_program(&[(22, 26), (32, 18), (24, 32)], build, |model, (height, width)| {
        with_gradients(model, |model| {
            let x = model.first.forward(&data(&[1, 2, height, width], 0)?)?.tanh()?;
            let coarse = Doubled::new(&model.down.forward(&x)?).apply()?;
            model.last.forward(&Tensor::concat(&[x, coarse], 1)?)?.tanh()?.mean()
        })
    });
}

#[test]
fn loops_take_any_count_of_trips() {
    let sizes = [(20, 6), (17, 5), (32, 11), (23, 16)];
    assert_one_program(
        &sizes,
        || Lstm::new(6, 8),
        |model, (trips, batch)| {
            with_gradients(model, |model| {
                model.forward(&data(&[trips, batch, 6], 0)?)?.0.exp()?.mean()
            })
        },
    );
    assert_one_for_lengths(
        |t| vec![vec![t, 7]],
        |x, _| {
            let step =
                |state: Tensor, x: Tensor| ((state * 0.5)? + x)?.tanh().map(|it| (it.clone(), it));
            Ok(scan(Tensor::zeros(&[7])?, &x[0], step)?.1)
        },
    );
}

#[test]
fn an_axis_that_could_be_empty_narrows_its_class() -> Result<()> {
    let filter = Param::new(data(&[1, 1, 1, 100], 0)?)?;
    let before = programs();
    for length in 100..=128 {
        let y = Tensor::from_slice(&vec![1f32; length], &[1, 1, 1, length])?
            .conv2d(&filter.value(), None)?;
        let total: f32 = filter.value().to_vec::<f32>()?.iter().sum();
        assert!(
            y.to_vec::<f32>()?.iter().all(|it| (it - total).abs() < 1e-4)
                && y.elements() == length - 99
        );
    }
    assert!(programs() - before <= 7, "{}", programs() - before);
    Ok(())
}

#[test]
fn lengths_up_to_4096_take_few_programs() -> Result<()> {
    let model = Decoder::new()?;
    eval(&Vec::from_iter(model.parameters().iter().map(|(_, param)| param.value())))?;
    let edges = (5..=12).flat_map(|power| [(1 << (power - 1)) + 1, 1 << power]);
    let before = programs();
    for length in (1..=40).chain(edges) {
        model.hidden(&ids(&[1, length], 24)?)?.mean_over(&[1])?.eval()?;
    }
    assert!(programs() - before <= 16, "{}", programs() - before);
    Ok(())
}

#[test]
fn a_resumed_run_with_varying_lengths_equals_the_unbroken_one() -> Result<()> {
    let sizes = [(2, 19), (2, 30), (2, 23), (2, 17)];
    let start = || {
        optask::seed(3);
        Ok::<_, optask::Error>((Decoder::new()?, Adam::new(1e-2)))
    };
    let train = |(model, optimizer): &mut (Decoder, Adam), sizes: &[(usize, usize)]| {
        sizes
            .iter()
            .try_for_each(|&size| optimizer.step(model, |model| model.loss(size)).map(drop))?;
        values(&Vec::from_iter(model.parameters().iter().map(|(_, param)| param.value())))
    };
    let (mut first, folder) = (start()?, tempfile::tempdir().unwrap());
    train(&mut first, &sizes[..2])?;
    let path = folder.path().join("checkpoint");
    Checkpoint::of(&first.0, &first.1)?.write(&path)?;
    let before = programs();
    let unbroken = train(&mut first, &sizes[2..])?;
    assert_eq!(programs(), before);

    // Under a planner of its own, it compiles afresh, and meets another length first.
    let (resumed, _) = with_planning(Planning::Given(Plans(Vec::new())), || {
        let mut second = start()?;
        Checkpoint::read(&path)?.restore(&second.0, &mut second.1)?;
        train(&mut second, &sizes[2..])
    })?;
    assert_eq!(resumed, unbroken);
    Ok(())
}

#[test]
fn memory_follows_the_true_sizes() -> Result<()> {
    let layer = Linear::new(64, 256)?;
    let peak = |rows| {
        let x = data(&[rows, 64], 0)?;
        let run =
            || eval(&with_gradients(&layer, |layer| layer.forward(&x)?.cumsum(0)?.tanh()?.sum())?);
        run()?;
        Ok::<_, optask::Error>(optask::profile::capture(run)?.1.peak_bytes() as f64)
    };
    let ratio = peak(4100)? / peak(8192)?;
    assert!((0.4..0.6).contains(&ratio), "{ratio}");
    Ok(())
}
