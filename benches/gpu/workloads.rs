//! What each workload does in one step, and how its result is checked.

use optask::ops::Attention;
use optask::optim::AdamW;
use optask::prelude::*;
use optask::{Error, eval, mixed_precision};

use crate::models::{Gpt, Model};

pub trait Workload {
    /// Queues the work of one step.
    fn step(&mut self) -> Result<()>;

    fn check(&self) -> Result<()>;
}

pub struct Entry {
    pub name: &'static str,
    pub sizes: &'static [usize],
    pub small: &'static [usize],
    pub build: fn(&[usize]) -> Result<Box<dyn Workload>>,
}

pub const WORKLOADS: [Entry; 6] = [
    Entry {
        name: "rmsnorm",
        sizes: &[32768, 4096],
        small: &[64, 256],
        build: |sizes| {
            both_ways(|x| x[0].rms_norm(&x[1]), vec![normal(sizes)?], vec![normal(&sizes[1..])?])
        },
    },
    Entry {
        name: "swiglu",
        sizes: &[16384, 8192],
        small: &[64, 256],
        build: |sizes| {
            both_ways(|x| x[0].swi_glu(&x[1]), vec![normal(sizes)?, normal(sizes)?], Vec::new())
        },
    },
    Entry {
        name: "xent",
        sizes: &[8192, 50304],
        small: &[16, 1000],
        build: |sizes| {
            // As a sum, each row's gradient does not depend on the number of rows.
            let loss = |x: &[Tensor]| x[0].cross_entropy(&x[1])? * x[1].elements() as f32;
            both_ways(loss, vec![normal(sizes)?, labels(sizes[1], &sizes[..1])?], Vec::new())
        },
    },
    Entry {
        name: "attention",
        sizes: &[8, 16, 2048, 64],
        small: &[2, 1, 192, 16],
        build: |sizes| {
            let attend = |x: &[Tensor]| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply();
            both_ways(attend, vec![normal(sizes)?, normal(sizes)?, normal(sizes)?], Vec::new())
        },
    },
    Entry {
        name: "matmul",
        sizes: &[8192, 8192],
        small: &[64, 64],
        build: |sizes| {
            both_ways(|x| x[0].matmul(&x[1]), vec![normal(sizes)?], vec![normal(sizes)?])
        },
    },
    // Layers, width, heads, context and batch.
    Entry {
        name: "gpt",
        sizes: &[12, 768, 12, 1024, 8],
        small: &[1, 32, 2, 16, 2],
        build: training,
    },
];

fn normal(shape: &[usize]) -> Result<Tensor> {
    let tensor = Tensor::randn(shape)?.cast(DType::BF16)?;
    tensor.eval().map(|()| tensor)
}

fn labels(classes: usize, shape: &[usize]) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(0);
    let ids = (0..shape.iter().product()).map(|_: usize| rng.i64(0..classes as i64));
    Tensor::from_slice(&Vec::from_iter(ids), shape)
}

type Function = fn(&[Tensor]) -> Result<Tensor>;

/// The output is computed first, and then the gradients, as when other layers come between.
struct BothWays {
    function: Function,
    /// Inputs with one row for each row of the result, and then those that all rows share.
    rows: Vec<Tensor>,
    weights: Vec<Tensor>,
    output_gradient: Tensor,
}

fn both_ways(
    function: Function,
    rows: Vec<Tensor>,
    weights: Vec<Tensor>,
) -> Result<Box<dyn Workload>> {
    let output_gradient = normal(function(&[&rows[..], &weights].concat())?.shape())?;
    Ok(Box::new(BothWays { function, rows, weights, output_gradient }))
}

impl BothWays {
    fn gradients(&self) -> Result<Vec<Tensor>> {
        let (floats, ids): (Vec<_>, Vec<_>) =
            self.rows.iter().chain(&self.weights).cloned().partition(|x| x.dtype().is_float());
        let (_, gradients) = value_and_grad(&floats, |floats| {
            let output = (self.function)(&[&floats[..], &ids].concat())?;
            output.eval()?;
            (&output * &self.output_gradient)?.sum()
        })?;
        eval(&gradients).map(|()| gradients)
    }
}

impl Workload for BothWays {
    fn step(&mut self) -> Result<()> {
        self.gradients().map(drop)
    }

    /// The first row of the first gradient must be what the CPU gets from the first rows alone.
    fn check(&self) -> Result<()> {
        const TOLERANCE: f32 = 3e-2;
        let first_row = |x: &Tensor| match x.rank() {
            0 => x.to_device(Device::Cpu),
            _ => x.slice(0, 0..1)?.to_device(Device::Cpu),
        };
        let twin = Self {
            function: self.function,
            rows: self.rows.iter().map(first_row).collect::<Result<_>>()?,
            weights: self
                .weights
                .iter()
                .map(|x| x.to_device(Device::Cpu))
                .collect::<Result<_>>()?,
            output_gradient: first_row(&self.output_gradient)?,
        };
        let values =
            |own: &Self| first_row(&own.gradients()?[0])?.cast(DType::F32)?.to_vec::<f32>();
        let (actual, expected) = (values(self)?, Device::Cpu.scope(|| values(&twin))?);
        let typical = (expected.iter().map(|x| x * x).sum::<f32>() / expected.len() as f32).sqrt();
        let is_close = |(a, e): &(&f32, &f32)| (*a - *e).abs() <= TOLERANCE * (e.abs() + typical);
        match actual.iter().zip(&expected).find(|pair| !is_close(pair)) {
            Some((a, e)) => {
                Err(Error::message(format!("the gradient has {a} where the CPU has {e}")))
            }
            None => Ok(()),
        }
    }
}

struct Training {
    model: Gpt,
    optimizer: AdamW,
    ids: Tensor,
    targets: Tensor,
    /// Of the first step and of the latest.
    losses: Option<[f32; 2]>,
}

fn training(sizes: &[usize]) -> Result<Box<dyn Workload>> {
    let model = Gpt::new(sizes[0], sizes[1], sizes[2], sizes[3])?;
    let ids = labels(256, &[sizes[4], sizes[3]])?;
    let targets = ids.flip(&[1])?;
    targets.eval()?;
    Ok(Box::new(Training { model, optimizer: AdamW::new(1e-4), ids, targets, losses: None }))
}

impl Workload for Training {
    fn step(&mut self) -> Result<()> {
        let loss = self.optimizer.step(&mut self.model, |model| {
            let logits = mixed_precision(DType::BF16, || model.logits(&self.ids))?;
            logits.cast(DType::F32)?.cross_entropy(&self.targets)
        })?;
        let loss = loss.item()?;
        self.losses.get_or_insert([loss; 2])[1] = loss;
        Ok(())
    }

    fn check(&self) -> Result<()> {
        match self.losses {
            Some([first, last]) if last < 0.99 * first => Ok(()),
            losses => Err(Error::message(format!("the model did not learn: {losses:?}"))),
        }
    }
}
