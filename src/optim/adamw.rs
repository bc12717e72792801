//! Adam with decoupled weight decay.

use std::collections::HashMap;

use super::Optimizer;
use crate::{DType, Error, Grads, Param, Result, Tensor, op_task};

/// One AdamW update of a parameter and its two moments.
#[op_task(forward {
    new_mean[..] = mean[..] + (grad[..] - mean[..]) * mean_rate;
    new_square[..] = square[..] + (grad[..] * grad[..] - square[..]) * square_rate;
    let spread[..] = sqrt(new_square[..] * square_scale) + eps;
    new_param[..] = param[..] * keep - step_size * new_mean[..] / spread[..];
})]
struct AdamWUpdate {
    #[weight([..])]
    param: Tensor,
    #[input([..])]
    grad: Tensor,
    #[input([..], f32)]
    mean: Tensor,
    #[input([..], f32)]
    square: Tensor,
    #[output([..])]
    new_param: Tensor,
    #[output([..], f32)]
    new_mean: Tensor,
    #[output([..], f32)]
    new_square: Tensor,
    /// The learning rate, divided by the first moment's bias correction.
    #[arg(default = 1e-3)]
    step_size: f32,
    /// The share of the parameter that weight decay leaves.
    #[arg(default = 1.0)]
    keep: f32,
    /// One minus the first beta.
    #[arg(default = 0.1)]
    mean_rate: f32,
    /// One minus the second beta.
    #[arg(default = 1e-3)]
    square_rate: f32,
    /// One over the second moment's bias correction.
    #[arg(default = 1.0)]
    square_scale: f32,
    #[arg(default = 1e-8)]
    eps: f32,
}

/// Adam with decoupled weight decay, with PyTorch's formulas and defaults.
#[derive(Debug)]
pub struct AdamW {
    learning_rate: f64,
    betas: (f64, f64),
    eps: f64,
    weight_decay: f64,
    moments: HashMap<Param, Moments>,
}

/// Running averages of one parameter's gradient and of its square, in f32.
#[derive(Debug)]
struct Moments {
    mean: Param,
    square: Param,
    steps: u64,
}

impl Moments {
    #[track_caller]
    fn zeros(like: &Tensor) -> Result<Self> {
        let zeros = like.zeros_like()?.cast(DType::F32)?;
        Ok(Self { mean: Param::new(zeros.clone())?, square: Param::new(zeros)?, steps: 0 })
    }
}

impl AdamW {
    /// An optimizer with this learning rate.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            learning_rate,
            betas: (0.9, 0.999),
            eps: 1e-8,
            weight_decay: 0.01,
            moments: HashMap::new(),
        }
    }

    /// How slowly the two moments forget. The default is 0.9 and 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: (first, second), ..self }
    }

    /// What is added to the denominator. The default is 1e-8.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Each step shrinks a parameter by this times the learning rate. The default is 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Changes the learning rate for later steps. That compiles nothing.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.learning_rate = learning_rate;
    }

    #[track_caller]
    fn check_settings(&self) -> Result<()> {
        let settings = [
            ("the learning rate", self.learning_rate, f64::INFINITY),
            ("the first beta", self.betas.0, 1.0),
            ("the second beta", self.betas.1, 1.0),
            ("eps", self.eps, f64::INFINITY),
            ("the weight decay", self.weight_decay, f64::INFINITY),
        ];
        match settings.into_iter().find(|(_, value, limit)| !(0.0..*limit).contains(value)) {
            Some((name, value, limit)) => Err(Error::invalid(
                "AdamW",
                format!("{name} must be at least 0 and below {limit}, but it is {value}"),
            )),
            None => Ok(()),
        }
    }
}

impl Optimizer for AdamW {
    fn update(&mut self, grads: Grads) -> Result<()> {
        self.check_settings()?;
        let params = Vec::from_iter(grads.iter().map(|(param, _)| param.clone()));
        let mut updates = Vec::with_capacity(3 * params.len());
        for (param, gradient) in grads.iter() {
            if !self.moments.contains_key(param) {
                self.moments.insert(param.clone(), Moments::zeros(gradient)?);
            }
            let Moments { mean, square, steps } = &self.moments[param];
            let correction = |beta: f64| 1.0 - beta.powf((steps + 1) as f64);
            let (new_param, new_mean, new_square) =
                AdamWUpdate::new(&param.value(), gradient, &mean.value(), &square.value())
                    .step_size((self.learning_rate / correction(self.betas.0)) as f32)
                    .keep((1.0 - self.learning_rate * self.weight_decay) as f32)
                    .mean_rate((1.0 - self.betas.0) as f32)
                    .square_rate((1.0 - self.betas.1) as f32)
                    .square_scale(correction(self.betas.1).recip() as f32)
                    .eps(self.eps as f32)
                    .apply()?;
            updates.extend([
                (param.clone(), new_param),
                (mean.clone(), new_mean),
                (square.clone(), new_square),
            ]);
        }
        grads.apply(|_| Ok(updates))?;
        for param in &params {
            self.moments.entry(param.clone()).and_modify(|moments| moments.steps += 1);
        }
        Ok(())
    }
}
