//! Every kind of layer, and the optimizer's other ways, also on more ranks than the batch has rows.

use optask::distributed::{DataParallel, World};
use optask::io::Weights;
use optask::nn::{BatchNorm, Conv2d, Embedding, Linear, Lstm, MultiHeadAttention};
use optask::optim::Adam;
use optask::prelude::*;
use optask::{Grads, checkpoint};

use super::job;
use crate::data_parallel::assert_like;
use crate::{outputs, tensor};

#[derive(Module)]
struct Model {
    tokens: Embedding,
    filter: Conv2d,
    norm: BatchNorm,
    attention: MultiHeadAttention,
    lstm: Lstm,
    head: Linear,
}

impl Model {
    fn new() -> Result<Self> {
        optask::seed(0);
        let tokens = Embedding::new(5, 4)?;
        Ok(Self {
            filter: Conv2d::new(1, 2, [1, 1])?.without_bias(),
            norm: BatchNorm::new(2)?.eps(0.1),
            attention: MultiHeadAttention::new(4, 2)?.without_bias().dropout(0.25)?,
            lstm: Lstm::new(4, 4)?.batch_first(true),
            head: Linear::tied(&tokens.weight),
            tokens,
        })
    }

    fn loss(&self, [ids, noise]: &[Tensor; 2]) -> Result<Tensor> {
        let image = (self.tokens.forward(ids)? + noise)?.unsqueeze(1)?;
        let x = checkpoint(|| {
            self.norm.forward(&self.filter.forward(&image)?)?.tanh()?.sum_over(&[1])
        })?;
        let x = self.lstm.forward(&(&x + self.attention.forward(&x)?)?)?.0;
        checkpoint(|| self.head.forward(&x)?.cross_entropy(ids))
    }
}

/// Two updates of two batches each. A layer is frozen for the first.
fn train(rows: usize, parallel: bool) -> Result<Weights> {
    // Adam would otherwise blow the rounding of a tiny gradient up into a whole step.
    let (model, mut optimizer) = (Model::new()?, Adam::new(0.05).eps(0.01));
    let parallel =
        parallel.then(|| DataParallel::new(&model)).transpose()?.map(|new| new.bucket_bytes(256));
    parallel.iter().try_for_each(|parallel| parallel.shard_optimizer(&model, &mut optimizer))?;
    for update in 0..2 {
        model.filter.set_frozen(update == 0);
        let mut total = Grads::default();
        for part in 0..2 {
            let batch = [Tensor::randint(&[rows, 2], 0..5)?, tensor(&[rows, 2, 4], part)?];
            let (_, grads) = match &parallel {
                Some(parallel) => parallel.value_and_grad(&model, batch.each_ref(), Model::loss)?,
                None => value_and_grad(&model, |model| model.loss(&batch))?,
            };
            if part == 0 { total.accumulate(grads)? } else { total.add(grads)? }
        }
        optimizer.update(total)?;
    }
    Weights::of(&model)
}

#[test]
fn four_ranks_train_on_three_rows_as_one_process_does() {
    let body = |_: World| {
        assert_like(&train(3, true)?, &Device::Reference.scope(|| train(3, false))?);
        Ok(())
    };
    outputs(&mut job(4, body), true);
}

/// With two rows or more, a rank follows them through every layer.
#[test]
fn two_ranks_train_on_five_rows_as_one_process_does() {
    let body = |_: World| {
        assert_like(&train(5, true)?, &train(5, false)?);
        Ok(())
    };
    outputs(job(2, body).env("OPTASK_DEVICE", "reference"), true);
}

/// The collectives of the two towers look alike, and could start in either order.
#[test]
fn twin_towers_keep_their_sums_apart_under_a_sharded_optimizer() {
    fn train(is_split: bool) -> Result<Weights> {
        optask::seed(0);
        let tower = |width| {
            let first = Linear::new(2, 2)?.without_bias();
            Ok::<_, optask::Error>((
                first,
                BatchNorm::new(2)?,
                Linear::new(2, width)?.without_bias(),
            ))
        };
        let (mut towers, mut optimizer) = ([tower(1)?, tower(16)?], Adam::new(0.05).eps(1.0));
        let loss = |towers: &[(Linear, BatchNorm, Linear); 2], [x]: &[Tensor; 1]| {
            let each = towers.each_ref().map(|(first, norm, last)| {
                last.forward(&norm.forward(&first.forward(x)?)?.exp()?)?.mean()
            });
            let [a, b] = each;
            a? + b?
        };
        let x = [tensor(&[4, 2], 0)?];
        if is_split {
            let parallel = DataParallel::new(&towers)?.bucket_bytes(1);
            parallel.shard_optimizer(&towers, &mut optimizer)?;
            parallel.step(&mut optimizer, &mut towers, x.each_ref(), loss)?;
        } else {
            optimizer.step(&mut towers, |towers| loss(towers, &x))?;
        }
        Weights::of(&towers)
    }
    let body = |_: World| {
        assert_like(&train(true)?, &Device::Reference.scope(|| train(false))?);
        Ok(())
    };
    outputs(&mut job(2, body), true);
}
