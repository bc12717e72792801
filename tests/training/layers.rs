//! The layers against PyTorch's: names, values, gradients and initialisation.

use std::collections::BTreeMap;

use optask::compilations;
use optask::io::Weights;
use optask::mixed_precision;
use optask::nn::*;
use optask::optim::Sgd;
use optask::prelude::*;

use crate::{assert_close, assert_error, assert_within, floats, recorded};

type Given = BTreeMap<String, Tensor>;

/// Loads PyTorch's `state_dict` of `case`, and compares the output, the gradients and the states.
fn compare<M: Module>(
    case: &str,
    layer: M,
    forward: impl Fn(&M, &Given) -> Result<Tensor>,
) -> Result<()> {
    compare_with("layers", case, layer, forward)
}

pub fn compare_with<M: Module>(
    record: &str,
    case: &str,
    layer: M,
    forward: impl Fn(&M, &Given) -> Result<Tensor>,
) -> Result<()> {
    let part = |kind| recorded(record, &format!("{case}/{kind}"));
    part("before").load_into(&layer)?;
    let ((_, y), grads) = value_and_grad(&layer, |layer| {
        let y = forward(layer, &part("given").tensors)?;
        Ok((y.sin()?.sum()?, y))
    })?;
    optask::eval(grads.iter().map(|(_, gradient)| gradient).chain([&y]))?;
    assert_close(case, &y, &part("result").tensors["y"]);
    let expected = part("grad").tensors;
    assert_eq!(layer.parameters().len(), expected.len());
    for (name, param) in layer.parameters() {
        assert_close(&format!("{case}: {name}"), grads.get(&param).unwrap(), &expected[&name]);
    }
    let after = Weights::of(&layer)?.tensors;
    for (name, expected) in part("after").tensors {
        assert_close(&format!("{case}: {name}"), &after[&name], &expected);
    }
    Ok(())
}

#[test]
fn simple_layers_follow_pytorch() -> Result<()> {
    compare("linear", Linear::new(6, 3)?, |layer, given| layer.forward(&given["x"]))?;
    compare("embedding", Embedding::new(5, 3)?, |layer, given| layer.forward(&given["x"]))?;
    let conv = Conv2d::grouped(4, 6, [3, 2], 2)?.stride([2, 1]).pad([1, 2]).dilation([1, 2]);
    compare("conv", conv, |layer, given| layer.forward(&given["x"]))?;
    compare("layer_norm", LayerNorm::new(6)?.eps(0.1), |layer, given| layer.forward(&given["x"]))?;
    compare("rms_norm", RmsNorm::new(6)?, |layer, given| layer.forward(&given["x"]))
}

#[test]
fn batch_norm_follows_pytorch_when_used_twice_and_in_evaluation() -> Result<()> {
    let norm = BatchNorm::new(4)?.momentum(0.3);
    compare("batch_norm", norm.clone(), |norm, given| {
        norm.forward(&norm.forward(&given["x"])?.powf(2.0)?)
    })?;
    norm.set_training(false);
    compare("batch_norm_eval", norm, |norm, given| norm.forward(&given["x"]))
}

#[test]
fn an_empty_batch_leaves_the_running_statistics() -> Result<()> {
    let (x, two) = (Tensor::zeros(&[0, 1, 3])?, Tensor::new([2f32])?);
    let (_, mean, var) = optask::ops::BatchNorm::new(&x, &two, &two, &two, &two).apply()?;
    assert_eq!([floats(&mean), floats(&var)], [[2.0]; 2]);
    Ok(())
}

#[test]
fn attention_follows_pytorch() -> Result<()> {
    let causal = MultiHeadAttention::new(6, 2)?.causal(true);
    compare("causal", causal, |layer, given| layer.forward(&given["x"]))?;
    compare("cross", MultiHeadAttention::with_memory_width(6, 3, 4)?, |layer, given| {
        layer.attend(&given["x"], &given["memory"], Some(&given["mask"]))
    })
}

#[test]
fn cached_attention_follows_pytorch_and_compiles_nothing_for_a_later_position() -> Result<()> {
    let part = |prefix| recorded("layers", prefix);
    let (layer, mut cache) = (MultiHeadAttention::new(6, 2)?.causal(true), KeyValueCache::new(6));
    part("causal/before").load_into(&layer)?;
    let (x, y) = (&part("causal/given").tensors["x"], &part("causal/result").tensors["y"]);
    let mut compiled = Vec::new();
    for next in [0..2, 2..3, 3..4, 4..5] {
        let window = |all: &Tensor| all.slice_at(1, next.start, next.len());
        assert_close("a step", &layer.forward_cached(&window(x)?, &mut cache)?, &window(y)?);
        compiled.push(compilations().programs_on_this_thread);
    }
    assert_eq!(compiled[1], compiled[3]);
    assert_error(layer.forward_cached(x, &mut cache), "holds 5 of 6 positions, and cannot take 5");
    assert_error(layer.forward_cached(&x.at((..1, ..1))?, &mut cache), "[1, 2, 1, 3]");
    assert_eq!(cache.len(), 5);

    let (layer, given) =
        (MultiHeadAttention::with_memory_width(6, 3, 4)?, part("cross/given").tensors);
    part("cross/before").load_into(&layer)?;
    let y =
        layer.attend_cached(&given["x"], &layer.cache(&given["memory"])?, Some(&given["mask"]))?;
    assert_close("cross", &y, &part("cross/result").tensors["y"]);
    Ok(())
}

#[test]
fn lstms_follow_pytorch() -> Result<()> {
    let joined = |(y, [hidden, cell]): (Tensor, [Tensor; 2])| {
        Tensor::concat(&[y.flatten(0)?, hidden.flatten(0)?, cell.flatten(0)?], 0)
    };
    compare("lstm", Lstm::new(6, 3)?, |lstm, given| joined(lstm.forward(&given["x"])?))?;
    compare("deep_lstm", Lstm::bidirectional(6, 3, 2)?.batch_first(true), |lstm, given| {
        joined(lstm.forward_from(&given["x"], &[given["h"].clone(), given["c"].clone()])?)
    })?;
    let (lstm, x) = (Lstm::new(6, 3)?, Tensor::ones(&[2, 5, 6])?);
    assert_error(lstm.forward(&x.at(0)?), "it must be [time, batch, 6]");
    assert_error(lstm.forward_from(&x, &[x.clone(), x.clone()]), "it must be [1, 5, 3]");
    Ok(())
}

#[test]
fn random_weights_fill_pytorchs_bounds() -> Result<()> {
    let fills = |param: &Param, bound: f32| {
        let values = floats(&param.value());
        let reach = |sign: f32| values.iter().fold(0f32, |most, x| most.max(sign * x)) / bound;
        assert!(
            [reach(1.0), reach(-1.0)].iter().all(|reach| (0.9..=1.0).contains(reach)),
            "{param:?}"
        );
    };
    optask::seed(0);
    let conv = Conv2d::grouped(8, 200, [2, 2], 2)?;
    fills(&conv.weight, 0.25);
    fills(&conv.bias.unwrap(), 0.25);
    let attention = MultiHeadAttention::new(24, 2)?;
    assert_eq!(attention.parameters()[0].0, "in_proj_weight");
    fills(&attention.parameters()[0].1, 0.25);
    fills(&attention.out_proj.weight, 24f32.powf(-0.5));
    assert_eq!(floats(&attention.in_proj_bias.unwrap().value()), [0.0; 72]);
    assert_eq!(floats(&attention.out_proj.bias.unwrap().value()), [0.0; 24]);
    let (name, keys) = &MultiHeadAttention::with_memory_width(8, 2, 88)?.parameters()[1];
    assert_eq!(name, "k_proj_weight");
    fills(keys, 0.25);
    Ok(())
}

#[test]
fn dropout_acts_in_training_only() -> Result<()> {
    let (model, x) = (vec![Dropout::new(0.75)?], Tensor::ones(&[400])?);
    let kept = floats(&model[0].forward(&x)?).into_iter().filter(|&y| y == 4.0).count();
    assert!((60..140).contains(&kept), "{kept}");
    model.set_training(false);
    assert_eq!(floats(&model[0].forward(&x)?), [1.0; 400]);
    Ok(())
}

#[test]
fn attention_drops_weights_after_the_softmax_and_the_same_ones_in_the_backward() -> Result<()> {
    // With equal scores and the identity for values, the output is the weights.
    let (q, v) = (Tensor::zeros(&[1, 2, 20, 4])?, Tensor::eye(20)?.broadcast(&[1, 1, 20, 20])?);
    let ((_, y), dv) = value_and_grad(&v, |v| {
        let y = optask::ops::Attention::new(&q, &q.at((.., ..1))?, v).dropout(0.75).apply()?;
        Ok((y.sum()?, y))
    })?;
    let count = |weight: f32| floats(&y).iter().filter(|y| (*y - weight).abs() < 1e-6).count();
    assert!((150..250).contains(&count(0.2)) && count(0.2) + count(0.0) == 800, "{y}");
    assert_close("dv", &dv.at((0, 0, .., 0))?, &y.sum_over(&[0, 1, 2])?);
    Ok(())
}

#[test]
fn sequence_layers_drop_in_training_only() -> Result<()> {
    let (attention, lstm) = (MultiHeadAttention::new(4, 2)?, Lstm::stacked(4, 3, 2)?);
    let x = Tensor::randn(&[2, 3, 4])?;
    let (attended, (features, [hidden, _])) = (attention.forward(&x)?, lstm.forward(&x)?);
    let (attention, lstm) = (attention.dropout(1.0)?, lstm.dropout(1.0)?);
    assert_eq!(floats(&attention.forward(&x)?), [0.0; 24]);
    // The first layer sees all of `x`, and the second nothing of it.
    let (blind, [first, _]) = lstm.forward(&x)?;
    assert_close("the first layer", &first.at(0)?, &hidden.at(0)?);
    assert_close("the second layer", &blind.at((.., 0))?, &blind.at((.., 1))?);
    assert!(floats(&blind).iter().all(|&feature| feature != 0.0));

    (&attention, &lstm).set_training(false);
    assert_close("attention", &attention.forward(&x)?, &attended);
    assert_close("lstm", &lstm.forward(&x)?.0, &features);
    assert_error(lstm.dropout(-0.1), "between 0 and 1");
    Ok(())
}

#[test]
fn a_mask_of_three_axes_is_pytorchs_and_never_broadcasts_by_luck() -> Result<()> {
    let (layer, x) = (MultiHeadAttention::new(4, 2)?, Tensor::randn(&[2, 3, 4])?);
    let mask = Tensor::randn(&[2, 2, 3, 3])?;
    let attend = |mask: &Tensor| layer.attend(&x, &x, Some(mask));
    assert_close("the result", &attend(&mask.reshape(&[4, 3, 3])?)?, &attend(&mask)?);
    assert_error(attend(&mask.at((.., 0))?), "a mask for each sequence is [batch, 1, _, _]");
    Ok(())
}

#[test]
fn impossible_layers_and_inputs_are_named() -> Result<()> {
    assert_error(Conv2d::grouped(4, 6, [1, 1], 4), "4 groups do not divide 4 inputs and 6 outputs");
    assert_error(MultiHeadAttention::new(6, 4), "4 heads do not divide a width of 6");
    assert_error(Dropout::new(1.5), "between 0 and 1");
    let (attention, row) = (MultiHeadAttention::new(6, 2)?, Tensor::ones(&[1, 6])?);
    assert_error(attention.forward(&row), "it must be [batch, positions, width]");
    assert_error(attention.forward(&Tensor::ones(&[1, 2, 5])?), file!());
    assert_error(BatchNorm::new(6)?.forward(&row), "more than one value for each channel");
    Ok(())
}

#[test]
fn mixed_precision_computes_in_bf16_and_keeps_f32() -> Result<()> {
    optask::seed(1);
    let model =
        (Conv2d::new(2, 4, [3, 3])?.without_bias(), BatchNorm::new(4)?, Linear::new(36, 3)?);
    let (x, targets) = (Tensor::randn(&[4, 2, 5, 5])?, Tensor::new([0, 2, 1, 2])?);
    let gradients = |dtype| {
        value_and_grad(&model, |(conv, norm, head)| {
            let logits = mixed_precision(dtype, || {
                head.forward(&norm.forward(&conv.forward(&x)?)?.flatten(1)?)
            })?;
            assert_eq!(logits.dtype(), dtype);
            logits.cast(DType::F32)?.cross_entropy(&targets)
        })
    };
    let ((_, exact), (_, mixed)) = (gradients(DType::F32)?, gradients(DType::BF16)?);
    optask::eval(exact.iter().chain(mixed.iter()).map(|(_, gradient)| gradient))?;
    for (name, param) in model.parameters() {
        let (mixed, exact) = (mixed.get(&param).unwrap(), exact.get(&param).unwrap());
        assert_eq!(mixed.dtype(), DType::F32);
        assert_within(3e-2, &name, mixed, exact);
        assert_ne!(floats(mixed), floats(exact));
    }
    Ok(())
}

#[test]
fn sequence_layers_take_f32_inputs_in_mixed_precision() -> Result<()> {
    optask::seed(2);
    let (lstm, norm, attention) =
        (Lstm::new(6, 4)?, RmsNorm::new(4)?, MultiHeadAttention::new(4, 2)?);
    let (x, mask) = (Tensor::randn(&[3, 2, 6])?, Tensor::new([0.5f32, -1.0])?);
    let forward = || {
        let x = norm.forward(&lstm.forward(&x)?.0)?;
        attention.attend_cached(&x, &attention.cache(&x.cast(DType::F32)?)?, Some(&mask))
    };
    let mixed = mixed_precision(DType::BF16, forward)?;
    assert_eq!(mixed.dtype(), DType::BF16);
    assert_within(3e-2, "the result", &mixed, &forward()?);
    Ok(())
}

#[test]
fn mixed_precision_keeps_updates_too_small_for_bf16_even_around_the_whole_step() -> Result<()> {
    let (mut weight, mut optimizer) = (Param::new(Tensor::new(1f32)?)?, Sgd::new(1.0 / 4096.0));
    mixed_precision(DType::BF16, || optimizer.step(&mut weight, |weight| weight.value() * 1.0))?;
    assert_eq!(weight.value().item::<f32>()?, 1.0 - 1.0 / 4096.0);
    assert_error(mixed_precision(DType::I32, || Ok(())), "i32 is not a float type");
    Ok(())
}

#[test]
fn pooling_and_upsampling_layers_pass_on_each_setting() -> Result<()> {
    use optask::nn::{AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool, Upsample};
    use optask::ops::Interpolation::{Linear, Nearest};

    Device::Reference.scope(|| {
        let x = Tensor::new([[[4f32, 2.0, 6.0, 0.0, 8.0]]])?;
        let mean = AvgPool::new([2]).stride([3]).pad([1]);
        let cases: [(_, &[f32]); 9] = [
            (MaxPool::new([2]).ceil(true).forward(&x), &[4.0, 6.0, 8.0]),
            (MaxPool::new([2]).stride([1]).dilation([2]).forward(&x), &[6.0, 2.0, 8.0]),
            (mean.forward(&x), &[2.0, 3.0]),
            (mean.count_pad(false).forward(&x), &[4.0, 3.0]),
            (AdaptiveAvgPool::new([1]).forward(&x), &[4.0]),
            (AdaptiveMaxPool::new([2]).forward(&x), &[6.0, 8.0]),
            (Upsample::by([0.5], Nearest).forward(&x), &[4.0, 6.0]),
            (Upsample::to([2], Linear).forward(&x), &[2.5, 2.0]),
            (Upsample::to([3], Linear).align_corners(true).forward(&x), &[4.0, 6.0, 8.0]),
        ];
        for (case, (actual, expected)) in cases.into_iter().enumerate() {
            assert_eq!(actual?.to_vec::<f32>()?, expected, "case {case}");
        }
        Ok(())
    })
}
