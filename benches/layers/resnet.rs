//! ResNet-18 on images of 224 by 224.

use std::time::Instant;

use optask::io::Weights;
use optask::nn::{BatchNorm, Conv2d, Linear};
use optask::ops::MaxPool;
use optask::optim::Sgd;
use optask::prelude::*;
use optask_gallery::timing::Timed;

/// Each row's name, its batch, and whether it trains.
pub const ROWS: [(&str, usize, bool); 3] = [
    ("resnet18/batch-1", 1, false),
    ("resnet18/batch-16", 16, false),
    ("resnet18/training", 8, true),
];

const CLASSES: usize = 1000;

fn conv(inputs: usize, outputs: usize, size: usize, stride: usize) -> Result<Conv2d> {
    Ok(Conv2d::new(inputs, outputs, [size; 2])?
        .stride([stride; 2])
        .pad([size / 2; 2])
        .without_bias())
}

#[derive(Module)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

impl Block {
    fn new(inputs: usize, outputs: usize) -> Result<Self> {
        let stride = outputs / inputs;
        let downsample = || Ok((conv(inputs, outputs, 1, stride)?, BatchNorm::new(outputs)?));
        Ok(Self {
            conv1: conv(inputs, outputs, 3, stride)?,
            bn1: BatchNorm::new(outputs)?,
            conv2: conv(outputs, outputs, 3, 1)?,
            bn2: BatchNorm::new(outputs)?,
            downsample: if stride > 1 { Some(downsample()?) } else { None },
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.bn1.forward(&self.conv1.forward(x)?)?.relu()?;
        let y = self.bn2.forward(&self.conv2.forward(&y)?)?;
        match &self.downsample {
            Some((conv, norm)) => (y + norm.forward(&conv.forward(x)?)?)?.relu(),
            None => (y + x)?.relu(),
        }
    }
}

#[derive(Module)]
struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    blocks: Vec<Block>,
    fc: Linear,
}

impl ResNet {
    fn new() -> Result<Self> {
        let widths = [64, 64, 64, 128, 128, 256, 256, 512, 512];
        let blocks =
            widths.windows(2).map(|pair| Block::new(pair[0], pair[1])).collect::<Result<_>>()?;
        Ok(Self {
            conv1: conv(3, 64, 7, 2)?,
            bn1: BatchNorm::new(64)?,
            blocks,
            fc: Linear::new(512, CLASSES)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.bn1.forward(&self.conv1.forward(x)?)?.relu()?;
        let x = MaxPool::new(&x, [3, 3]).stride([2]).pad([1]).apply()?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.forward(&x))?;
        self.fc.forward(&x.adaptive_avg_pool(&[1, 1])?.flatten(1)?)
    }
}

pub struct Run {
    model: ResNet,
    optimizer: Option<Sgd>,
    images: Tensor,
    labels: Tensor,
}

impl Run {
    pub fn new(batch: usize, trains: bool) -> Result<Self> {
        optask::seed(0);
        let (model, images) = (ResNet::new()?, Tensor::randn(&[batch, 3, 224, 224])?);
        let labels = Tensor::randint(&[batch], 0..CLASSES as i64)?;
        model.set_training(trains);
        optask::eval(Weights::of(&model)?.tensors.values().chain([&images, &labels]))?;
        Ok(Self { model, optimizer: trains.then(|| Sgd::new(1e-3).momentum(0.9)), images, labels })
    }

    /// Writes the model's tensors and the batch, by name.
    pub fn write_inputs(&self, path: &str) -> Result<()> {
        let mut file = Weights::of(&self.model)?;
        file.tensors.extend([
            ("images".into(), self.images.clone()),
            ("labels".into(), self.labels.clone()),
        ]);
        file.write(path)
    }

    /// Gives the logits, or the loss before a step of training.
    pub fn step(&mut self) -> Result<Timed> {
        let (start, Self { model, optimizer, images, labels }) = (Instant::now(), self);
        let result = match optimizer {
            Some(optimizer) => {
                optimizer.step(model, |model| model.forward(images)?.cross_entropy(labels))?
            }
            None => model.forward(images)?,
        };
        result.eval()?;
        Ok((vec![result], [start.elapsed().as_secs_f64(); 2]))
    }
}
