//! A user's operators are checked, listed and trained like the standard ones.

use std::process::Command;

use downstream::*;
use optask::nn::Linear;
use optask::optim::AdamW;
use optask::prelude::*;
use optask::testing::check_op;

macro_rules! checked {
    ($($test:ident: $operator:ident,)*) => {
        const NAMES: &[&str] = &[$(stringify!($operator)),*];
        $(
            #[test]
            fn $test() -> Result<()> {
                check_op::<$operator>().map(drop)
            }
        )*
    };
}

checked! {
    bilinear_sample: BilinearSample,
    chamfer: Chamfer,
    conv_transpose: ConvTranspose1d,
    drop_path: DropPath,
    focal_loss: FocalLoss,
    group_norm: GroupNorm,
    message_pass: MessagePass,
    pixel_shuffle: PixelShuffle,
    quantize: Quantize,
    segment_mean: SegmentMean,
    snake: Snake,
    window_attention: WindowAttention,
}

fn floats(elements: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_slice(elements, shape).unwrap()
}

#[test]
fn the_formulas_mean_what_their_names_say() -> Result<()> {
    let values = |y: Result<Tensor>| y?.to_vec::<f32>();
    let square = floats(&[1.0, 2.0, 3.0, 4.0], &[1, 2, 2]);
    let points = floats(&[0.5, 0.5, 1.0, 1.5], &[2, 2]);
    assert_eq!(values(BilinearSample::new(&square, &points).apply())?, [2.5, 2.0]);

    let (x, w) = (floats(&[1.0, 10.0], &[1, 1, 2]), floats(&[1.0, 2.0, 3.0], &[1, 1, 3]));
    assert_eq!(
        values(ConvTranspose1d::new(&x, &w).stride(2).apply())?,
        [1.0, 2.0, 13.0, 20.0, 30.0]
    );

    let nodes = floats(&[1.0, 2.0, 4.0], &[3, 1]);
    let edges = Tensor::from_slice(&[0, 2, 1, 2, 2, 0], &[3, 2])?;
    assert_eq!(values(MessagePass::new(&nodes, &edges).apply())?, [4.0, 0.0, 1.5]);
    let bounds = Tensor::from_slice(&[0, 1, 1, 3], &[4])?;
    assert_eq!(values(SegmentMean::new(&nodes, &bounds).apply())?, [1.0, 0.0, 3.0]);

    let x = floats(&[0.3, -0.6, 2.0], &[3]);
    assert_eq!(values(Quantize::new(&x).apply())?, [0.25, -0.5, 1.0]);
    let (_, dx) = value_and_grad(&x, |x| Quantize::new(x).apply()?.sum())?;
    assert_eq!(dx.to_vec::<f32>()?, [1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn they_are_registered_beside_the_standard_operators() {
    let output = Command::new(env!("CARGO_BIN_EXE_downstream")).arg("ops").output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let listed: Vec<_> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    for name in NAMES.iter().chain(&["Linear", "Attention"]) {
        assert!(listed.contains(name), "{name} is not in\n{listing}");
    }
}

#[derive(Module)]
struct Classifier {
    hidden: Linear,
    alpha: Param,
    head: Linear,
}

#[test]
fn a_model_with_snake_and_focal_loss_learns_exclusive_or() -> Result<()> {
    optask::seed(1);
    let x = floats(&[0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0], &[4, 2]);
    let targets = Tensor::from_slice(&[0i64, 1, 1, 0], &[4])?;
    let alpha = Param::new(Tensor::ones(&[8])?)?;
    let mut model = Classifier { hidden: Linear::new(2, 8)?, alpha, head: Linear::new(8, 2)? };
    let logits = |m: &Classifier| {
        m.head.forward(&Snake::new(&m.hidden.forward(&x)?, &m.alpha.value()).apply()?)
    };
    let mut optimizer = AdamW::new(0.03);
    let mut loss = f32::NAN;
    for _ in 0..150 {
        loss = optimizer
            .step(&mut model, |m| FocalLoss::new(&logits(m)?, &targets).apply())?
            .item()?;
    }
    assert!(loss < 1e-3, "the loss is {loss}");
    assert_eq!(logits(&model)?.argmax(-1)?.to_vec::<i64>()?, [0, 1, 1, 0]);
    assert!(model.alpha.value().to_vec::<f32>()?.iter().any(|alpha| (alpha - 1.0).abs() > 0.1));
    Ok(())
}
