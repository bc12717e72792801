//! Convolutions, norms, activations, pooling and losses against PyTorch's.
//!
//! The checker ties each device to the reference, so most of these run there.

use optask::io::Weights;
use optask::nn::*;
use optask::ops::{AvgPool, CrossEntropy, Interpolate, Interpolation, KlDivLoss, MaxPool};
use optask::prelude::*;

use crate::layers::compare_with;
use crate::{assert_close, assert_error, assert_within, recorded};

macro_rules! compare {
    ($case:literal, $layer:expr) => {
        compare_with("blocks", $case, $layer, |layer, given| layer.forward(&given["x"]))
    };
}

#[test]
fn convolutions_follow_pytorch() -> Result<()> {
    Device::Reference.scope(|| {
        compare!("conv1d", Conv1d::grouped(4, 6, [4], 2)?.pad_same())?;
        compare!("conv3d", Conv3d::new(2, 3, [2, 3, 1])?.stride([1, 2, 2]).pad([1, 1, 0]))?;
        compare!(
            "up1d",
            ConvTranspose1d::new(4, 2, [3])?.stride([2]).dilation([2]).without_bias()
        )?;
        let up = ConvTranspose2d::grouped(4, 6, [3, 2], 2)?;
        compare!("up2d", up.stride([2, 3]).pad([1, 0]).output_pad([1, 2]))?;
        compare!("up3d", ConvTranspose3d::new(2, 1, [2; 3])?.stride([2; 3]))
    })
}

#[derive(Module)]
struct Bare(PRelu, BatchNorm<()>, RmsNorm<()>, GroupNorm, InstanceNorm, LayerNorm<()>);

impl Bare {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.2.forward(&self.1.forward(&self.0.forward(x)?)?)?;
        self.5.forward(&self.4.forward(&self.3.forward(&x)?)?)
    }
}

#[test]
fn norms_follow_pytorch_with_and_without_weights() -> Result<()> {
    Device::Reference.scope(|| {
        compare!("group_norm", GroupNorm::new(2, 4)?.eps(0.1))?;
        compare!("instance_norm", InstanceNorm::affine(4)?)?;
        compare!("prelu", PRelu::new(4)?)?;
        let bare = Bare(
            PRelu::new(1)?,
            BatchNorm::new(4)?.without_weight(),
            RmsNorm::new(7)?.eps(0.1).without_weight(),
            GroupNorm::new(2, 4)?.without_weight(),
            InstanceNorm::new(4)?.eps(0.2),
            LayerNorm::new(7)?.without_weight().eps(0.3),
        );
        assert_eq!(Weights::of(&bare)?.tensors.len(), 4);
        assert_error(bare.4.forward(&Tensor::ones(&[2, 3, 7])?), "it must be [batch, 4, ..]");
        assert_error(GroupNorm::new(4, 6), "4 groups do not divide 6 channels");
        compare!("bare", bare)
    })
}

/// This is how a trait of the user's own, as for a list of layers, reaches their methods.
#[test]
fn a_norm_is_called_by_the_path_of_its_type() -> Result<()> {
    Device::Reference.scope(|| {
        let x = Tensor::new([[3f32, -3.0], [-3.0, 3.0]])?;
        for y in [
            LayerNorm::forward(&LayerNorm::new(2)?, &x)?,
            RmsNorm::forward(&RmsNorm::new(2)?, &x)?,
            BatchNorm::forward(&BatchNorm::new(2)?, &x)?,
        ] {
            assert_close("a norm", &y, &(&x / 3.0)?);
        }
        Ok(())
    })
}

#[test]
fn grus_follow_pytorch() -> Result<()> {
    let joined =
        |(y, hidden): (Tensor, Tensor)| Tensor::concat(&[y.flatten(0)?, hidden.flatten(0)?], 0);
    compare_with("blocks", "gru", Gru::new(7, 3)?, |gru, given| joined(gru.forward(&given["x"])?))?;
    Device::Reference.scope(|| {
        let deep = Gru::bidirectional(7, 3, 2)?.batch_first(true);
        compare_with("blocks", "deep_gru", deep.clone(), |gru, given| {
            joined(gru.forward_from(&given["x"], &given["h"])?)
        })?;
        let x = Tensor::ones(&[2, 5, 7])?;
        assert_error(deep.forward_from(&x, &x), "Gru: `state` has shape [2, 5, 7]");
        let (mixed, hidden) = optask::mixed_precision(DType::BF16, || deep.forward(&x))?;
        assert_eq!([mixed.dtype(), hidden.dtype()], [DType::BF16; 2]);
        assert_within(3e-2, "the features", &mixed, &deep.forward(&x)?.0);
        Ok(())
    })
}

#[test]
fn functions_follow_pytorch() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    fn targets() -> Result<Tensor> {
        Tensor::new([5, -100, 0])
    }
    let functions: [(&str, Function); 28] = [
        ("selu", Tensor::selu),
        ("celu", |x| x.celu(0.5)),
        ("relu6", Tensor::relu6),
        ("hard_tanh", Tensor::hard_tanh),
        ("hard_sigmoid", Tensor::hard_sigmoid),
        ("hard_swish", Tensor::hard_swish),
        ("mish", Tensor::mish),
        ("log_sigmoid", Tensor::log_sigmoid),
        ("glu", |x| x.glu(0)),
        ("normalize", |x| x.normalize(1)),
        ("cosine", |x| x.cosine_similarity(&x.at((0, .., ..1))?, 1)),
        ("instance_norm", Tensor::instance_norm),
        ("max_pool", |x| {
            MaxPool::new(x, [2, 3]).stride([2]).pad([1]).dilation([2, 1]).ceil(true).apply()
        }),
        ("avg_pool", |x| AvgPool::new(x, [3]).stride([2]).pad([1]).ceil(true).apply()),
        ("bare_avg_pool", |x| AvgPool::new(x, [2; 3]).pad([1]).ceil(true).count_pad(false).apply()),
        ("adaptive_max_pool", |x| x.adaptive_max_pool(&[2, 4])),
        ("adaptive_avg_pool", |x| x.adaptive_avg_pool(&[7, 4])),
        ("nearest", |x| Interpolate::new(x).scale([1.7]).apply()),
        ("nearest_exact", |x| x.interpolate(&[4], Interpolation::NearestExact)),
        ("linear", |x| {
            Interpolate::new(x).size([9]).mode(Interpolation::Linear).align_corners(true).apply()
        }),
        ("bicubic", |x| x.interpolate(&[2, 11], Interpolation::Cubic)),
        ("l1", |x| x.at(0)?.l1_loss(&x.at(1)?)),
        ("huber", |x| x.at(0)?.huber_loss(&x.at(1)?, 2.5)),
        ("kl", |x| KlDivLoss::new(&x.at(0)?, &x.at(1)?.sigmoid()?).batch_mean(true).apply()),
        ("bce", |x| x.at(0)?.sigmoid()?.bce_loss(&x.at(1)?.sigmoid()?)),
        ("nll", |x| x.at(0)?.nll_loss(&targets()?)),
        ("weighted", |x| {
            let weights = Tensor::arange(6)?.cast(x.dtype())?;
            CrossEntropy::new(&x.at(0)?, &targets()?).weights(&weights).smoothing(0.2).apply()
        }),
        ("cosine_embedding", |x| {
            x.at(0)?.cosine_embedding_loss(&x.at(1)?, &Tensor::new([1, -1, -1])?, -0.5)
        }),
    ];
    Device::Reference.scope(|| {
        let x = recorded("functions", "all/given").tensors["x"].cast(DType::F64)?;
        for (case, function) in functions {
            let with_sum = |x: &Tensor| function(x).and_then(|y| Ok((y.sin()?.sum()?, y)));
            let (((_, y), dx), expected) = (
                value_and_grad(&x, with_sum)?,
                recorded("functions", &format!("{case}/result")).tensors,
            );
            assert_close(case, &y, &expected["y"]);
            assert_close(&format!("the gradient of {case}"), &dx, &expected["dx"]);
            assert_eq!(function(&x.cast(DType::BF16)?)?.dtype(), DType::BF16, "{case}");
        }
        Ok(())
    })
}
