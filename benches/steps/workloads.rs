//! What each workload does in one step, and how its result is checked.
//!
//! The reference interpreter is too slow for whole workloads. So each names a corner of its inputs on
//! which a corner of its results alone depends, and that much is compared.

use optask::ops::Attention;
use optask::optim::AdamW;
use optask::prelude::*;
use optask::{Error, eval};

use crate::models::{Cnn, Gpt, Mlp, Model, Recurrent};
use crate::operators::{
    BiasedAttention, CappedAttention, Depthwise, MagnitudeNorm, WindowAttention,
};

pub trait Workload {
    /// Builds the graph, and waits for its result.
    fn step(&mut self) -> Result<()>;

    fn check(&mut self) -> Result<()>;
}

pub type Build = fn() -> Result<Box<dyn Workload>>;

pub const WORKLOADS: [(&str, Build); 16] = [
    ("tiny", || training(|| Mlp::new(&[64, 64, 10]), normal(&[32, 64])?, labels(10, &[32])?, &[2])),
    ("mlp", || {
        training(
            || Mlp::new(&[784, 1024, 1024, 10]),
            normal(&[256, 784])?,
            labels(10, &[256])?,
            &[2],
        )
    }),
    ("cnn", || training(Cnn::new, normal(&[64, 1, 28, 28])?, labels(10, &[64])?, &[1])),
    ("gpt", || gpt(|| Gpt::new(4, 256, 4, 128))),
    ("lstm", || {
        training(Recurrent::new, normal(&[128, 32, 128])?, labels(10, &[128, 32])?, &[3, 1])
    }),
    ("rmsnorm", || both_ways(|x| x[0].rms_norm(&x[1]), &[(&[4096, 1024], &[4]), (&[1024], &[])])),
    ("swiglu", || {
        both_ways(|x| x[0].swi_glu(&x[1]), &[(&[4096, 2048], &[4]), (&[4096, 2048], &[4])])
    }),
    ("xent", || {
        Ok(Box::new(Loss {
            logits: normal(&[2048, 8192])?,
            targets: labels(8192, &[2048])?,
            results: None,
        }))
    }),
    ("attention", || attention(|x| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply())),
    ("matmul", || {
        Ok(Box::new(Product { a: normal(&[1024, 1024])?, b: normal(&[1024, 1024])?, result: None }))
    }),
    ("gpt-deep", || gpt(|| Gpt::new(12, 256, 4, 128))),
    ("user-bias", || attention(|x| BiasedAttention::new(&x[0], &x[1], &x[2]).apply())),
    ("user-cap", || attention(|x| CappedAttention::new(&x[0], &x[1], &x[2], 30.0).apply())),
    ("user-window", || attention(|x| WindowAttention::new(&x[0], &x[1], &x[2], 256).apply())),
    ("user-norm", || {
        let norm = |x: &[Tensor]| MagnitudeNorm::new(&x[0], &x[1]).apply();
        both_ways(norm, &[(&[4096, 1024], &[4]), (&[1024], &[])])
    }),
    ("user-depthwise", || {
        let filter = |x: &[Tensor]| Depthwise::new(&x[0], &x[1]).apply();
        both_ways(filter, &[(&[16, 64, 56, 56], &[1, 2]), (&[64, 3, 3], &[2])])
    }),
];

fn gpt(build: fn() -> Result<Gpt>) -> Result<Box<dyn Workload>> {
    training(build, labels(256, &[8, 128])?, labels(256, &[8, 128])?, &[1, 3])
}

fn attention(function: Function) -> Result<Box<dyn Workload>> {
    both_ways(function, &[(&[2, 8, 1024, 64][..], &[1, 1, 100][..]); 3])
}

fn normal(shape: &[usize]) -> Result<Tensor> {
    let tensor = Tensor::randn(shape)?;
    tensor.eval().map(|()| tensor)
}

fn labels(classes: i64, shape: &[usize]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(Tensor::rand(&[])?.item::<f32>()?.to_bits().into());
    Tensor::from_slice(
        &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.i64(0..classes))),
        shape,
    )
}

/// The first `extents` along the leading axes of `tensor`, on the reference device.
fn corner(tensor: &Tensor, extents: &[usize]) -> Result<Tensor> {
    tensor.eval()?;
    let cut = (0..)
        .zip(extents)
        .try_fold(tensor.clone(), |tensor, (axis, &extent)| tensor.slice(axis, 0..extent))?;
    cut.to_device(Device::Reference)
}

/// Compares the corner of `actual` that `expected` covers.
fn compare(what: &str, actual: &Tensor, expected: &Tensor) -> Result<()> {
    /// A few times one operator's tolerance, for a model is many of them.
    const TOLERANCE: f32 = 1e-4;
    let (actual, expected) =
        (corner(actual, expected.shape())?.to_vec::<f32>()?, expected.to_vec::<f32>()?);
    let typical = expected.iter().map(|value| value.abs()).sum::<f32>() / expected.len() as f32;
    let is_close = |(a, e): &(&f32, &f32)| (*a - *e).abs() <= TOLERANCE * (e.abs() + typical);
    match actual.iter().zip(&expected).find(|pair| !is_close(pair)) {
        Some((actual, expected)) => {
            Err(Error::message(format!("{what} has {actual} where the reference has {expected}")))
        }
        None => Ok(()),
    }
}

fn not_run() -> Error {
    Error::message("no step has run")
}

struct Training<M> {
    build: fn() -> Result<M>,
    model: M,
    optimizer: AdamW,
    x: Tensor,
    y: Tensor,
    corner: &'static [usize],
    first_loss: Option<f32>,
}

fn training<M: Model + 'static>(
    build: fn() -> Result<M>,
    x: Tensor,
    y: Tensor,
    corner: &'static [usize],
) -> Result<Box<dyn Workload>> {
    let model = build()?;
    eval(&Vec::from_iter(model.parameters().iter().map(|(_, param)| param.value())))?;
    Ok(Box::new(Training {
        build,
        model,
        optimizer: AdamW::new(1e-4),
        x,
        y,
        corner,
        first_loss: None,
    }))
}

impl<M: Model> Workload for Training<M> {
    fn step(&mut self) -> Result<()> {
        let loss = self
            .optimizer
            .step(&mut self.model, |model| model.logits(&self.x)?.cross_entropy(&self.y))?
            .item()?;
        self.first_loss.get_or_insert(loss);
        Ok(())
    }

    /// The trained model must have learned, and agree with the reference.
    fn check(&mut self) -> Result<()> {
        /// A slow machine may have timed fewer steps than it takes to tell.
        const MOST_STEPS: u64 = 100;
        let first = self.first_loss.ok_or_else(not_run)?;
        while let last = self.model.logits(&self.x)?.cross_entropy(&self.y)?.item::<f32>()?
            && (last >= 0.99 * first || last.is_nan())
        {
            if self.optimizer.state().steps() >= MOST_STEPS {
                return Err(Error::message(format!("the loss went from {first} to {last}")));
            }
            self.step()?;
        }
        let twin = Device::Reference.scope(self.build)?;
        for ((_, own), (_, copy)) in self.model.parameters().iter().zip(twin.parameters()) {
            copy.set(own.value().to_device(Device::Reference)?)?;
        }
        let logits = self.model.logits(&self.x)?;
        compare("the logits", &logits, &twin.logits(&corner(&self.x, self.corner)?)?)
    }
}

type Function = fn(&[Tensor]) -> Result<Tensor>;

/// The output is computed first, and then the gradients, as when other layers come between.
fn output_then_gradients(
    function: Function,
    inputs: &Vec<Tensor>,
    output_gradient: &Tensor,
) -> Result<(Tensor, Vec<Tensor>)> {
    let ((_, output), gradients) = value_and_grad(inputs, |inputs| {
        let output = function(inputs)?;
        output.eval()?;
        Ok(((&output * output_gradient)?.sum()?, output))
    })?;
    eval(&gradients).map(|()| (output, gradients))
}

struct BothWays {
    function: Function,
    inputs: Vec<Tensor>,
    corners: Vec<&'static [usize]>,
    output_gradient: Tensor,
    results: Option<(Tensor, Vec<Tensor>)>,
}

/// `inputs` has the shape and corner of each input. The output has those of the first.
fn both_ways(
    function: Function,
    inputs: &[(&[usize], &'static [usize])],
) -> Result<Box<dyn Workload>> {
    Ok(Box::new(BothWays {
        function,
        inputs: inputs.iter().map(|(shape, _)| normal(shape)).collect::<Result<_>>()?,
        corners: inputs.iter().map(|&(_, corner)| corner).collect(),
        output_gradient: normal(inputs[0].0)?,
        results: None,
    }))
}

impl Workload for BothWays {
    fn step(&mut self) -> Result<()> {
        self.results = None;
        self.results =
            Some(output_then_gradients(self.function, &self.inputs, &self.output_gradient)?);
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (output, gradients) = self.results.as_ref().ok_or_else(not_run)?;
        let inputs = self
            .inputs
            .iter()
            .zip(&self.corners)
            .map(|(input, extents)| corner(input, extents))
            .collect::<Result<_>>()?;
        let expected = output_then_gradients(
            self.function,
            &inputs,
            &corner(&self.output_gradient, self.corners[0])?,
        )?;
        compare("the output", output, &expected.0)?;
        compare("the first gradient", &gradients[0], &expected.1[0])
    }
}

struct Loss {
    logits: Tensor,
    targets: Tensor,
    results: Option<(Tensor, Tensor)>,
}

impl Workload for Loss {
    fn step(&mut self) -> Result<()> {
        self.results = None;
        let (loss, gradient) = self
            .results
            .insert(value_and_grad(&self.logits, |logits| logits.cross_entropy(&self.targets))?);
        eval([&*loss, gradient])
    }

    fn check(&mut self) -> Result<()> {
        const ROWS: usize = 4;
        let (_, gradient) = self.results.as_ref().ok_or_else(not_run)?;
        let (targets, share) =
            (corner(&self.targets, &[ROWS])?, ROWS as f32 / self.targets.elements() as f32);
        let (_, expected) = value_and_grad(&corner(&self.logits, &[ROWS])?, |logits| {
            logits.cross_entropy(&targets)? * share
        })?;
        compare("the gradient", gradient, &expected)
    }
}

struct Product {
    a: Tensor,
    b: Tensor,
    result: Option<Tensor>,
}

impl Workload for Product {
    fn step(&mut self) -> Result<()> {
        self.result = None;
        self.result.insert(self.a.matmul(&self.b)?).eval()
    }

    fn check(&mut self) -> Result<()> {
        let expected = corner(&self.a, &[7])?.matmul(&corner(&self.b, &[])?)?;
        compare("the product", self.result.as_ref().ok_or_else(not_run)?, &expected)
    }
}
