//! Stochastic gradient descent.

use super::settings::{Limit, Rates, Rule, Settings, standard_optimizer};
use super::{OptimizerState, Update};
use crate::{Result, Tensor, op_task};

/// One step of a parameter down its gradient.
///
/// A coefficient of 0 drops its term, which may be infinite.
#[op_task(forward {
    let pull[..] = if decay == 0.0 { grad[..] } else { grad[..] + decay * param[..] };
    new_param[..] = if rate == 0.0 { param[..] } else { param[..] - rate * pull[..] };
})]
struct SgdUpdate {
    #[weight([..])]
    param: Tensor,
    #[input([..], any)]
    grad: Tensor,
    #[output([..])]
    new_param: Tensor,
    /// The learning rate.
    #[arg(default = 1e-3)]
    rate: f64,
    /// The weight decay.
    #[arg(default = 0.0)]
    decay: f64,
}

/// One step of a parameter and of its velocity.
#[op_task(forward {
    let pull[..] = if decay == 0.0 { grad[..] } else { grad[..] + decay * param[..] };
    new_velocity[..] = momentum * velocity[..] + pull[..];
    let ahead[..] = if nesterov { pull[..] + momentum * new_velocity[..] } else { new_velocity[..] };
    new_param[..] = if rate == 0.0 { param[..] } else { param[..] - rate * ahead[..] };
})]
struct MomentumUpdate {
    #[weight([..])]
    param: Tensor,
    #[input([..], any)]
    grad: Tensor,
    #[input([..], any)]
    velocity: Tensor,
    #[output([..])]
    new_param: Tensor,
    #[output([..], any)]
    new_velocity: Tensor,
    /// The learning rate.
    #[arg(default = 1e-3)]
    rate: f64,
    /// The weight decay.
    #[arg(default = 0.0)]
    decay: f64,
    /// The share of the velocity that is kept.
    #[arg(default = 0.9)]
    momentum: f64,
    /// Whether the step looks ahead along the velocity.
    #[arg(default = false)]
    nesterov: bool,
}

#[derive(Debug, Default)]
struct SgdRule {
    momentum: f64,
    nesterov: bool,
}

impl Rule for SgdRule {
    fn limits(&self) -> impl Iterator<Item = Limit> {
        std::iter::once(("the momentum", self.momentum, f64::INFINITY))
    }

    fn apply(&self, update: Update<'_>, rates: Rates) -> Result<Vec<Tensor>> {
        let param = update.param.stored_value();
        let grad = &update.unrounded.cast(param.dtype().precision())?;
        let (rate, decay) = (rates.learning_rate, rates.weight_decay);
        let [velocity] = update.memory else {
            return Ok(vec![SgdUpdate::new(&param, grad).rate(rate).decay(decay).apply()?]);
        };
        let new = MomentumUpdate::new(&param, grad, velocity)
            .rate(rate)
            .decay(decay)
            .momentum(self.momentum)
            .nesterov(self.nesterov)
            .apply()?;
        Ok(vec![new.0, new.1])
    }
}

/// Stochastic gradient descent, with momentum if it is asked for.
///
/// Weight decay is added to the gradient, and is 0 by default.
#[derive(Debug)]
pub struct Sgd {
    settings: Settings,
    state: OptimizerState,
    rule: SgdRule,
}

standard_optimizer!(Sgd);

impl Sgd {
    /// An optimizer with this learning rate, and no momentum.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            settings: Settings::new(learning_rate, 0.0),
            state: OptimizerState::new("Sgd", &[]),
            rule: SgdRule::default(),
        }
    }

    /// Follows a velocity, of which each update keeps this share.
    pub fn momentum(mut self, momentum: f64) -> Self {
        let names: &[_] = if momentum == 0.0 { &[] } else { &["momentum_buffer"] };
        if names != self.state.names {
            self.state.names = names;
            self.state.memories.clear();
        }
        self.rule.momentum = momentum;
        self
    }

    /// Whether the momentum is Nesterov's. By default it is not.
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }
}
