//! Trains a convolutional network on Fashion-MNIST.
//!
//! ```text
//! apt install dataset-fashion-mnist
//! cargo run --example fashion -- --epochs 3
//! ```

#[path = "../support/command.rs"]
mod command;
mod idx;
#[path = "../support/progress.rs"]
mod progress;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use command::{at_least_one, print};
use idx::{CLASSES, SIDE};
use optask::Batches;
use optask::nn::{Conv2d, Linear};
use optask::optim::{AdamW, Schedule};
use optask::prelude::*;
use progress::Progress;

#[derive(Module)]
struct Cnn {
    convolutions: [Conv2d; 2],
    hidden: Linear,
    head: Linear,
}

impl Cnn {
    fn new() -> Result<Self> {
        let convolution =
            |inputs, outputs| Conv2d::new(inputs, outputs, [3, 3]).map(|layer| layer.pad([1, 1]));
        Ok(Self {
            convolutions: [convolution(1, 32)?, convolution(32, 64)?],
            hidden: Linear::new(64 * (SIDE / 4).pow(2), 128)?,
            head: Linear::new(128, CLASSES)?,
        })
    }

    /// Scores for each class, from bytes of shape `[batch, SIDE, SIDE]`.
    fn logits(&self, images: &Tensor) -> Result<Tensor> {
        let mut x = (images.unsqueeze(1)?.cast(DType::F32)? / 255.0)?;
        for convolution in &self.convolutions {
            x = convolution.forward(&x)?.relu()?.max_pool2d([2, 2], [2, 2])?;
        }
        self.head.forward(&self.hidden.forward(&x.flatten(1)?)?.relu()?)
    }

    fn accuracy(&self, data: &Batches<2>) -> Result<f64> {
        let (mut right, mut all) = (0, 0);
        for batch in data.in_order() {
            let [images, labels] = batch?;
            let guesses = self.logits(&images)?.argmax(-1)?;
            right += guesses.equal(&labels.cast(DType::I64)?)?.sum()?.item::<i64>()?;
            all += labels.elements();
        }
        Ok(right as f64 / all as f64)
    }
}

/// Trains a convolutional network on Fashion-MNIST, and prints its accuracy on the test images.
#[derive(Parser)]
struct Options {
    /// A folder with the four IDX files, gzipped or not
    #[arg(long, value_name = "DIR", default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// Passes over the training images
    #[arg(long, value_name = "N", default_value_t = 3)]
    epochs: u32,
    /// Images in one step
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = at_least_one)]
    batch: usize,
    /// AdamW's learning rate at the start, from which it falls along a cosine
    #[arg(long, value_name = "RATE", default_value_t = 2e-3)]
    lr: f64,
    /// Decides the initial weights and the order of the images
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// cpu, cuda, cuda:N or reference [default: cuda if it works, else cpu]
    #[arg(long, value_name = "D")]
    device: Option<Device>,
}

fn train(options: &Options) -> Result<()> {
    options.device.map_or(Ok(()), Device::set_default)?;
    let (training, test) = (idx::read(&options.data, "train")?, idx::read(&options.data, "t10k")?);
    let summary = format!("{} images and {} held out", training[1].elements(), test[1].elements());
    let (training, test) =
        (Batches::new(training, options.batch)?, Batches::new(test, options.batch)?);

    optask::seed(options.seed);
    let mut model = Cnn::new()?;
    let steps = u64::from(options.epochs) * training.in_order().len() as u64;
    let mut optimizer = AdamW::new(options.lr).schedule(Schedule::cosine(steps, 0.0));
    let mut progress = Progress::start(&model, &summary, 0..steps, "images")?;
    for batch in (0..options.epochs).flat_map(|_| training.shuffled()) {
        let [images, labels] = batch?;
        let loss =
            optimizer.step(&mut model, |model| model.logits(&images)?.cross_entropy(&labels))?;
        progress.step(loss.item()?, labels.elements())?;
    }
    progress.finish();
    print(format!("test accuracy {:.3}", model.accuracy(&test)?))
}

fn main() -> ExitCode {
    command::exit(train(&Options::parse()))
}
