//! Adam, with weight decay in the gradient or apart from it.

use super::settings::{Limit, Rates, Rule, Settings, standard_optimizer};
use super::{OptimizerState, Update};
use crate::{Result, Tensor, op_task};

/// One Adam or AdamW update of a parameter and its two moments.
///
/// A coefficient of 0 drops its term, which may be infinite. A mean square of 2¹²⁶ or more is kept negated
/// and divided by 2¹³², so that any finite gradient gives a step of the usual size. Where `eps` would not hide
/// one below 2⁻¹²⁶, its root is kept, negated too.
#[op_task(forward {
    let pull[..] = if decay == 0.0 { grad[..] } else { grad[..] + decay * param[..] };
    new_mean[..] = (mean[..] - mean[..] * mean_rate) + pull[..] * mean_rate;

    let fresh[..] = pull[..] * sqrt(square_rate);
    let left[..] = square[..] - square[..] * square_rate;
    let was_huge[..] = left[..] < -1e-12;
    let is_huge[..] = was_huge[..] || left[..] > 8e37 || abs(fresh[..]) > 4e18;
    let is_tiny[..] = keeps_tiny && !was_huge[..] && left[..] < 1e-36 && abs(fresh[..]) < 1e-18;
    // These are 2⁻⁶⁶ and 2⁹⁰, and their reciprocals.
    let down[..] = if is_huge[..] { 1.3552527156068805e-20 } else if is_tiny[..] { 1.2379400392853803e27 } else { 1.0 };
    let up[..] = if is_huge[..] { 7.378697629483821e19 } else if is_tiny[..] { 8.077935669463161e-28 } else { 1.0 };
    let old[..] = if keeps_tiny && left[..] < 0.0 && !was_huge[..] {
        (square[..] * down[..]) * (left[..] * down[..])
    } else if was_huge[..] {
        -left[..]
    } else if left[..] < 0.0 {
        0.0
    } else {
        left[..] * down[..] * down[..]
    };
    let term[..] = if is_tiny[..] { pull[..] * down[..] * sqrt(square_rate) } else { fresh[..] * down[..] };
    let new[..] = old[..] + term[..] * term[..];
    new_square[..] = if is_huge[..] && new[..] >= 0.015625 {
        -new[..]
    } else if is_tiny[..] && new[..] < 1.8014398509481984e16 {
        0.0 - sqrt(new[..]) * up[..]
    } else {
        new[..] * up[..] * up[..]
    };

    let spread[..] = sqrt(new[..]) * root_scale + eps * down[..];
    let pace[..] = if new_mean[..] == 0.0 || step_size == 0.0 { 0.0 } else { new_mean[..] * down[..] / spread[..] };
    new_param[..] = (if keep == 0.0 { 0.0 } else { param[..] * keep }) - step_size * pace[..];
})]
struct AdamUpdate {
    #[weight([..])]
    param: Tensor,
    #[input([..], any)]
    grad: Tensor,
    #[input([..], any)]
    mean: Tensor,
    #[input([..], any)]
    square: Tensor,
    #[output([..])]
    new_param: Tensor,
    #[output([..], any)]
    new_mean: Tensor,
    #[output([..], any)]
    new_square: Tensor,
    /// The learning rate, divided by the first moment's bias correction.
    #[arg(default = 1e-3)]
    step_size: f64,
    /// The share of the parameter that is added to the gradient: Adam's weight decay.
    #[arg(default = 0.0)]
    decay: f64,
    /// The share of the parameter that AdamW's weight decay leaves.
    #[arg(default = 1.0)]
    keep: f64,
    /// One minus the first beta.
    #[arg(default = 0.1)]
    mean_rate: f64,
    /// One minus the second beta.
    #[arg(default = 1e-3)]
    square_rate: f64,
    /// One over the root of the second moment's bias correction.
    #[arg(default = 1.0)]
    root_scale: f64,
    #[arg(default = 1e-8)]
    eps: f64,
    /// Whether mean squares below the range of f32 are kept.
    #[arg(default = false)]
    keeps_tiny: bool,
}

/// Beside this `eps` or a greater one, the root of a mean square that underflows does not matter.
const HIDING_EPS: f64 = 1e-15;

/// PyTorch's names for the running averages of the gradient and of its square.
const MOMENTS: &[&str] = &["exp_avg", "exp_avg_sq"];

#[derive(Debug)]
struct AdamRule {
    betas: [f64; 2],
    eps: f64,
    /// Whether weight decay shrinks the parameter itself, and stays out of the moments.
    decoupled: bool,
}

impl Rule for AdamRule {
    fn limits(&self) -> impl Iterator<Item = Limit> {
        let [first, second] = self.betas;
        [
            ("the first beta", first, 1.0),
            ("the second beta", second, 1.0),
            ("eps", self.eps, f64::INFINITY),
        ]
        .into_iter()
    }

    fn apply(&self, update: Update<'_>, rates: Rates) -> Result<Vec<Tensor>> {
        let Update { param, unrounded, memory, count, .. } = update;
        let gradient = &unrounded.cast(memory[0].dtype())?;
        let Rates { learning_rate, weight_decay } = rates;
        let [first, second] = self.betas;
        let correction = |beta: f64| 1.0 - beta.powf(count as f64);
        let (decay, keep) = match self.decoupled {
            true => (0.0, 1.0 - learning_rate * weight_decay),
            false => (weight_decay, 1.0),
        };
        let new = AdamUpdate::new(&param.stored_value(), gradient, &memory[0], &memory[1])
            .step_size(learning_rate / correction(first))
            .decay(decay)
            .keep(keep)
            .mean_rate(1.0 - first)
            .square_rate(1.0 - second)
            .root_scale(correction(second).sqrt().recip())
            .eps(self.eps)
            .keeps_tiny(self.eps < HIDING_EPS)
            .apply()?;
        Ok(vec![new.0, new.1, new.2])
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident { weight_decay: $decay:expr, decoupled: $decoupled:expr }) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            settings: Settings,
            state: OptimizerState,
            rule: AdamRule,
        }

        standard_optimizer!($name);

        impl $name {
            /// An optimizer with this learning rate.
            pub fn new(learning_rate: f64) -> Self {
                Self {
                    settings: Settings::new(learning_rate, $decay),
                    state: OptimizerState::new(stringify!($name), MOMENTS),
                    rule: AdamRule { betas: [0.9, 0.999], eps: 1e-8, decoupled: $decoupled },
                }
            }

            /// How slowly the two moments forget. The default is 0.9 and 0.999.
            pub fn betas(mut self, first: f64, second: f64) -> Self {
                self.rule.betas = [first, second];
                self
            }

            /// What is added to the denominator. The default is 1e-8.
            pub fn eps(mut self, eps: f64) -> Self {
                self.rule.eps = eps;
                self
            }
        }
    };
}

adam! {
    /// Adam. Weight decay is added to the gradient, and is 0 by default.
    Adam { weight_decay: 0.0, decoupled: false }
}

adam! {
    /// Adam with decoupled weight decay, which is 0.01 by default: each update shrinks a parameter
    /// by that times the learning rate.
    AdamW { weight_decay: 0.01, decoupled: true }
}
