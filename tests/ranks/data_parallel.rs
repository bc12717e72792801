//! A batch that is shared out trains as the whole one does.

use optask::distributed::{Combine, DataParallel, Reduction, Replicate, World};
use optask::io::Weights;
use optask::nn::{BatchNorm, Dropout, Linear};
use optask::optim::Sgd;
use optask::prelude::*;

use crate::{assert_close, assert_mentions, floats, tensor};

/// It has everything that looks across the rows of a batch, or at a row's position.
#[derive(Module)]
pub struct Model {
    hidden: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    head: Linear,
    /// The mean input of the last batch.
    seen: State,
}

impl Model {
    pub fn new(seed: u64) -> Result<Self> {
        optask::seed(seed);
        Ok(Self {
            hidden: Linear::new(3, 6)?.without_bias(),
            norm: BatchNorm::new(6)?.eps(0.1),
            dropout: Dropout::new(0.25)?,
            head: Linear::new(6, 4)?,
            seen: State::new(Tensor::zeros(&[3])?)?,
        })
    }

    pub fn loss(&self, [x, labels]: &[Tensor; 2]) -> Result<Tensor> {
        self.seen.set(x.mean_over(&[0])?)?;
        let hidden = self.dropout.forward(&self.norm.forward(&self.hidden.forward(x)?)?.tanh()?)?;
        let penalty = (self.head.weight.value().powf(2.0)?.sum()? * 0.01)?;
        self.head.forward(&hidden)?.cross_entropy(labels)? + penalty
    }

    pub fn contents(&self) -> Result<Vec<Vec<f32>>> {
        Ok(Weights::of(self)?.tensors.values().map(floats).collect())
    }
}

pub fn optimizer() -> Sgd {
    Sgd::new(0.3).momentum(0.9).clip_norm(0.5)
}

/// Of three ranks, the first has most of the ignored rows, and on odd steps the last has no row at all.
pub fn batch(step: u64) -> Result<[Tensor; 2]> {
    let labels: &[i32] = if step.is_multiple_of(2) { &[-100, 2, -100, 0, 3] } else { &[1, 3] };
    Ok([tensor(&[labels.len(), 3], step)?, Tensor::from_slice(labels, &[labels.len()])?])
}

/// The losses and then the model, after this many steps of one process.
pub fn expected(steps: u64) -> Result<(Vec<Tensor>, Weights)> {
    Device::Reference.scope(|| {
        let (mut model, mut optimizer) = (Model::new(0)?, optimizer());
        let mut step = |step| optimizer.step(&mut model, |model| model.loss(&batch(step)?));
        Ok(((0..steps).map(&mut step).collect::<Result<_>>()?, Weights::of(&model)?))
    })
}

pub fn assert_like(found: &Weights, expected: &Weights) {
    for (name, tensor) in &expected.tensors {
        assert_close(name, &found.tensors[name], tensor);
    }
}

pub fn ranks_combine_sums_and_counts(world: World) -> Result<()> {
    let rows: &[f32] = match (world.size(), world.rank()) {
        (1, _) => &[8.0, 1.0, 1.0, 2.0],
        (_, 0) => &[8.0],
        (_, 1) => &[1.0, 1.0, 2.0],
        _ => &[],
    };
    let (x, scale) = (Tensor::from_slice(rows, &[rows.len()])?, Param::new(Tensor::new(1f32)?)?);
    let parallel = DataParallel::new(&scale)?.own_rows(true);
    assert_eq!(parallel.mean([&x], |[x]| x.mean())?.item::<f32>()?, 3.0);
    // A rank with no rows has a mean of NaN, and so would its gradient be.
    let (_, grads) =
        parallel.value_and_grad(&scale, [&x], |scale, [x]| x.mean()? * scale.value())?;
    assert_eq!(grads.get(&scale).unwrap().item::<f32>()?, 3.0);
    // The rank with the 8 has a row, and no term.
    let small = |scale: &Param, [x]: &[Tensor; 1]| MeanOfSmall::new(x, &scale.value()).apply();
    let (mean, grads) = parallel.value_and_grad(&scale, [&x], small)?;
    assert_close("a counted mean", &mean, &Tensor::new(4f32 / 3.0)?);
    assert_close("its gradient", grads.get(&scale).unwrap(), &Tensor::new(4f32 / 3.0)?);

    // Work that needs no row of its own counts on a rank that has none.
    let shared = |scale: &Param, [x]: &[Tensor; 1]| {
        MeanOfSmall::new(&Combine::new(x).apply()?, &scale.value()).apply()
    };
    let (_, grads) = parallel.value_and_grad(&scale, [&x], shared)?;
    assert_close("a shared gradient", grads.get(&scale).unwrap(), &Tensor::new(4f32 / 3.0)?);

    // Ranks that use their parameters in another order, and draw other amounts of numbers.
    let pair = [Param::new(Tensor::new(1f32)?)?, Param::new(Tensor::new(1f32)?)?];
    let either_way = |[a, b]: &[Param; 2], _: &[Tensor; 1]| {
        let (a, b) = ((a.value() * 2.0)?, (b.value() * 5.0)?);
        if world.is_first() { Tensor::rand(&[]).and(a + b) } else { b + a }
    };
    let (_, grads) = parallel.value_and_grad(&pair, [&x], either_way)?;
    let found = Tensor::stack(&Vec::from_iter(grads.iter().map(|(_, own)| own.clone())), 0)?;
    assert_close("the pair's gradients", &found, &Tensor::new([2f32, 5.0])?);
    world.on_first(|| Tensor::rand(&[]).map(drop))?;
    let draws = Combine::new(&Tensor::rand(&[1])?).apply()?.to_vec::<f32>()?;
    assert_eq!(draws, vec![draws[0]; world.size()]);
    Ok(())
}

pub fn a_state_that_is_infinite_on_some_ranks_is_infinite(_: World) -> Result<()> {
    let low = f32::NEG_INFINITY;
    let model = (Param::new(Tensor::new(1f32)?)?, State::new(Tensor::zeros(&[3])?)?);
    let x = Tensor::new([[low, low, 1.0], [1.0, low, 1.0], [1.0, low, low]])?;
    let loss = |(weight, seen): &(Param, State), [x]: &[Tensor; 1]| {
        seen.set(x.mean_over(&[0])?).map(|()| weight.value())
    };
    DataParallel::new(&model)?.value_and_grad(&model, [&x], loss)?;
    assert_eq!(model.1.value()?.to_vec::<f32>()?, [low; 3]);
    Ok(())
}

/// The mean of the elements below 5, scaled.
#[op_task(forward {
    let count = sum(|n| if x[n] < 5.0 { 1 } else { 0 });
    y[] = sum(|n| x[n] * scale[] * if x[n] < 5.0 { 1.0 } else { 0.0 }) / float(count);
})]
struct MeanOfSmall {
    #[input([N])]
    x: Tensor,
    #[weight([])]
    scale: Tensor,
    #[output([])]
    y: Tensor,
}

pub fn a_loss_may_look_at_the_rows_of_other_ranks(_: World) -> Result<()> {
    // Each row should be most like itself, of all rows in the batch.
    let loss = |keys: &Tensor, all: &Tensor, total: Tensor, labels: &Tensor| {
        let scores = keys.matmul(&all.transpose(0, 1)?)?;
        scores.cross_entropy(labels)? + total.powf(2.0)?
    };
    let inputs = || Ok::<_, optask::Error>((Param::new(tensor(&[3, 2], 0)?)?, tensor(&[4, 3], 1)?));
    let labels = || Tensor::new([0, 1, 2, 3]);
    let (expected, gradient) = Device::Reference.scope(|| {
        let (weight, x) = inputs()?;
        value_and_grad(&weight.value(), |weight| {
            let keys = x.matmul(weight)?;
            loss(&keys, &keys, keys.sum()?, &labels()?)
        })
    })?;
    let (weight, x) = inputs()?;
    let own = |weight: &Param, [x, labels]: &[Tensor; 2]| {
        let keys = x.matmul(&Replicate::new(&weight.value()).apply()?)?;
        loss(&keys, &Combine::new(&keys).apply()?, Reduction::new(&keys.sum()?).apply()?, labels)
    };
    let (found, grads) =
        DataParallel::new(&weight)?.value_and_grad(&weight, [&x, &labels()?], own)?;
    optask::eval([&found, grads.get(&weight).unwrap()])?;
    assert_close("the loss", &found, &expected);
    assert_close("the gradient", grads.get(&weight).unwrap(), &gradient);
    Ok(())
}

pub fn ranks_come_to_one_loss_scale_though_only_one_overflows(world: World) -> Result<()> {
    let (mut weight, mut optimizer) = (Param::new(Tensor::new(0f32)?)?, Sgd::new(1.0));
    let parallel = DataParallel::new(&weight)?;
    let loss = |weight: &Param, [x]: &[Tensor; 1]| {
        let narrow =
            optask::mixed_precision(DType::F16, || weight.value() * x.cast(DType::F16)?)?;
        narrow.cast(DType::F32)?.mean()
    };
    // Of three ranks, the last has no row.
    for x in [[0.5f32, 0.5], [0.0, 512.0], [2.0, 1.0]] {
        parallel.step(&mut optimizer, &mut weight, [&Tensor::new(x)?], loss)?;
    }
    assert_eq!(floats(&weight.value()), [-258.0]);
    let own = Tensor::new([weight.loss_scale().unwrap().exponent])?;
    assert_eq!(Combine::new(&own).apply()?.to_vec::<i32>()?, vec![4; world.size()]);
    Ok(())
}

pub fn training_follows_one_process(world: World) -> Result<()> {
    // On a GPU, the third step on a shape records a graph, if the second has not.
    const STEPS: u64 = 6;
    let (losses, weights) = expected(STEPS)?;
    let mut results = Vec::new();
    for is_sharded in [false, true] {
        let (mut model, mut optimizer) = (Model::new(world.rank() as u64)?, optimizer());
        let parallel = DataParallel::new(&model)?.bucket_bytes(64);
        if is_sharded {
            parallel.shard_optimizer(&model, &mut optimizer)?;
        }
        for (step, expected) in (0..).zip(&losses) {
            let loss =
                parallel.step(&mut optimizer, &mut model, batch(step)?.each_ref(), Model::loss)?;
            assert_close(&format!("the loss of step {step}"), &loss, expected);
        }
        assert_like(&Weights::of(&model)?, &weights);
        results.extend(model.contents()?.concat());
    }
    let own = Tensor::from_slice(&results, &[1, results.len()])?;
    let all = Combine::new(&own).apply()?.to_vec::<f32>()?;
    assert_eq!(all, results.repeat(world.size()), "all ranks must have the same bits");
    Ok(())
}

pub fn batches_of_like_sizes_share_their_programs(_: World) -> Result<()> {
    const ROWS: [usize; 6] = [54, 54, 51, 64, 59, 57];
    let batch = |rows: usize| {
        let labels =
            Vec::from_iter((0..rows as i32).map(|row| if row % 7 == 0 { -100 } else { row % 4 }));
        Ok::<_, optask::Error>([
            tensor(&[rows, 3], rows as u64)?,
            Tensor::from_slice(&labels, &[rows])?,
        ])
    };
    let expected = Device::Reference.scope(|| {
        let (mut model, mut optimizer) = (Model::new(0)?, optimizer());
        for rows in ROWS {
            optimizer.step(&mut model, |model| model.loss(&batch(rows)?))?;
        }
        Weights::of(&model)
    })?;
    let (mut model, mut optimizer) = (Model::new(0)?, optimizer());
    let (parallel, mut counts) = (DataParallel::new(&model)?, Vec::new());
    for rows in ROWS {
        let [x, labels] = batch(rows)?;
        parallel.step(&mut optimizer, &mut model, [&x, &labels], Model::loss)?;
        counts.push(optask::compilations().programs_on_this_thread);
    }
    assert_like(&Weights::of(&model)?, &expected);
    // The reference device compiles nothing, and counts each graph.
    assert!(Device::current()? == Device::Reference || counts[1] == counts[5], "{counts:?}");
    Ok(())
}

pub fn several_ranks_are_not_tuned(world: World) -> Result<()> {
    // The reference device has no kernels to tune.
    if world.size() > 1 && Device::current()? != Device::Reference {
        let error = optask::tune(|| Tensor::ones(&[8])?.exp()?.eval()).unwrap_err();
        assert_mentions(&error.to_string(), &["several ranks cannot be tuned"]);
    }
    Ok(())
}

pub fn a_step_that_fails_on_one_rank_changes_nothing_on_any(world: World) -> Result<()> {
    let (mut model, mut optimizer) = (Model::new(0)?, optimizer());
    let parallel = DataParallel::new(&model)?.bucket_bytes(64);
    let [x, labels] = batch(0)?;
    parallel.step(&mut optimizer, &mut model, [&x, &labels], Model::loss)?;
    let before = model.contents()?;
    let last =
        if world.size() == 1 { String::new() } else { format!("rank {}: ", world.size() - 1) };

    let bad = Tensor::new([0, 1, 2, 3, 77])?;
    let error = parallel.step(&mut optimizer, &mut model, [&x, &bad], Model::loss).unwrap_err();
    assert_mentions(
        &error.to_string(),
        &[&format!("{last}CrossEntropy"), "77", "data_parallel.rs"],
    );
    assert_eq!(model.contents()?, before);

    let misshapen = |model: &Model, rows: &[Tensor; 2]| match world.rank() + 1 == world.size() {
        true => model.loss(rows)?.reshape(&[9]),
        false => model.loss(rows),
    };
    let error = parallel.step(&mut optimizer, &mut model, [&x, &labels], misshapen).unwrap_err();
    assert_mentions(&error.to_string(), &[&format!("{last}reshape")]);
    assert_eq!((model.contents()?, optimizer.state().steps()), (before.clone(), 1));

    parallel.step(&mut optimizer, &mut model, [&x, &labels], Model::loss)?;
    assert_ne!(model.contents()?, before);
    Ok(())
}
