//! A split model whose parts and wholes do not add up is refused.

use optask::distributed::{Combine, Reduction, Repartition, Replicate, World};
use optask::ops::Attention;
use optask::prelude::*;
use optask::repeat;

use super::job;
use crate::{assert_close, assert_mentions, outputs, tensor};

/// The first two are whole, and the others are parts.
#[derive(Module)]
struct Model {
    first: Param,
    gain: Param,
    up: Param,
    bias: Param,
    down: Param,
}

/// How a rank comes by its part of a tensor, along an axis.
type Cut = fn(&Tensor, i64) -> Result<Tensor>;

const BY_OPERATOR: Cut = |x, axis| Repartition::new(x).axis(axis).apply();
const BY_HAND: Cut = |x, axis| x.slice(axis, World::current()?.share(6));

impl Model {
    fn new(cut: Cut) -> Result<Self> {
        Ok(Self {
            first: Param::new(tensor(&[3, 3], 0)?)?,
            gain: Param::new(Tensor::ones(&[3])?)?,
            up: Param::new(cut(&tensor(&[3, 6], 1)?, 1)?)?,
            bias: Param::new(cut(&Tensor::zeros(&[6])?, 0)?)?,
            down: Param::new(cut(&tensor(&[6, 3], 2)?, 0)?)?,
        })
    }

    fn input(&self) -> Result<Tensor> {
        tensor(&[2, 3], 3)?.matmul(&self.first.value())?.rms_norm(&self.gain.value())
    }

    /// This rank's term of the block's result.
    fn term(&self, x: &Tensor) -> Result<Tensor> {
        (x.matmul(&self.up.value())? + self.bias.value())?.tanh()?.matmul(&self.down.value())
    }

    fn block(&self, x: &Tensor) -> Result<Tensor> {
        reduced(&self.term(&Replicate::new(x).apply()?)?)
    }
}

#[track_caller]
fn reduced(x: &Tensor) -> Result<Tensor> {
    Reduction::new(x).apply()
}

type Loss = fn(&Model) -> Result<Tensor>;

const NOT_REPLICATED: &str = "through `Replicate`";
const NOT_WHOLE: &str = "the loss must be whole";

const MISTAKES: &[(&str, Loss)] = &[
    ("`first` is the same", |model| reduced(&model.term(&model.input()?)?)?.sum()),
    (NOT_REPLICATED, |model| model.input().and_then(|x| reduced(&model.term(&x)?)? + x)?.sum()),
    (NOT_REPLICATED, |model| reduced(&model.term(&model.block(&model.input()?)?)?)?.sum()),
    (NOT_REPLICATED, |model| repeat(2, model.input()?, |_, x| reduced(&model.term(&x)?))?.sum()),
    (NOT_WHOLE, |model| model.term(&Replicate::new(&model.input()?).apply()?)?.sum()),
    (NOT_WHOLE, |model| {
        World::current()?.sum(&model.term(&Replicate::new(&model.input()?).apply()?)?)?.sum()
    }),
    // A penalty on one rank's part.
    ("`Reduction`", |model| {
        model.block(&model.input()?)?.sum()? + model.up.value().abs()?.sum()?
    }),
];

#[track_caller]
fn assert_refused(model: &Model, loss: Loss, words: &str) {
    let Err(error) = value_and_grad(model, loss) else { panic!("nothing says {words}") };
    assert_mentions(&error.to_string(), &[words, "jobs/split_models.rs:"]);
}

#[test]
fn a_whole_without_replicate_and_a_loss_that_is_not_whole_are_refused() {
    let body = |world: World| {
        let whole = Model::new(|x, _| Ok(x.clone()))?;
        let (_, expected) = value_and_grad(&whole, |model| model.term(&model.input()?)?.sum())?;
        for cut in [BY_OPERATOR, BY_HAND] {
            for &(words, loss) in MISTAKES {
                assert_refused(&Model::new(cut)?, loss, words);
            }
            // With no varied weight before it, only the gain's place in the model shows that it is whole.
            let model = Model::new(cut)?;
            model.first.set_frozen(true);
            assert_refused(&model, MISTAKES[0].1, "`gain` is the same");
            // No parallel operator is then on the way from a parameter to the loss.
            model.gain.set_frozen(true);
            assert_refused(&model, MISTAKES[4].1, NOT_WHOLE);

            let model = Model::new(cut)?;
            let (_, found) = value_and_grad(&model, |model| model.block(&model.input()?)?.sum())?;
            let (gain, bias) = (found.get(&model.gain).unwrap(), found.get(&model.bias).unwrap());
            optask::eval([gain, bias])?;
            assert_close("a whole gradient", gain, expected.get(&whole.gain).unwrap());
            let own_bias = expected.get(&whole.bias).unwrap().slice(0, world.share(6))?;
            assert_close("that of a part", bias, &own_bias);
            let (_, moved) = optask::jvp(&model, &model, |model| model.block(&model.input()?))?;
            let (_, alone) = optask::jvp(&whole, &whole, |model| model.term(&model.input()?))?;
            assert_close("a tangent", &moved, &alone);
        }
        Ok(())
    };
    outputs(job(2, body).env("OPTASK_DEVICE", "reference"), true);
}

#[test]
fn dropout_differs_between_ranks_on_parts_and_agrees_on_wholes() {
    let is_alike = |x: &Tensor| {
        let all = Combine::new(&x.detach()?.unsqueeze(0)?).apply()?;
        let dropped = all.equal(&Tensor::new(0f32)?)?.to_vec::<bool>()?;
        Ok::<_, optask::Error>(dropped[..dropped.len() / 2] == dropped[dropped.len() / 2..])
    };
    let body = |_| {
        optask::seed(0);
        for cut in [BY_OPERATOR, BY_HAND] {
            let model = Model::new(cut)?;
            value_and_grad(&model, |model| {
                let mut x = tensor(&[40, 3], 3)?.matmul(&model.first.value())?;
                x = x.rms_norm(&model.gain.value())?;
                for _ in 0..2 {
                    let copy = Replicate::new(&x).apply()?;
                    let hidden = (copy.matmul(&model.up.value())? + model.bias.value())?;
                    assert!(is_alike(&x.dropout(0.5)?)? && is_alike(&copy.dropout(0.5)?)?);
                    assert!(!is_alike(&hidden.dropout(0.5)?)?);
                    let heads = hidden.reshape(&[1, 40, 1, 3])?;
                    assert!(!is_alike(
                        &Attention::new(&heads, &heads, &heads).dropout(0.5).apply()?
                    )?);
                    x = reduced(&hidden.matmul(&model.down.value())?)?;
                }
                x.sum()
            })?;
        }
        Ok(())
    };
    outputs(job(2, body).env("OPTASK_DEVICE", "reference"), true);
}
