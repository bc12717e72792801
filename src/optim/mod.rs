//! Optimizers, with PyTorch's formulas and defaults. The guide is `docs/training.md`.

mod adam;
mod schedule;
mod settings;
mod sgd;
mod state;

pub use adam::{Adam, AdamW};
pub use schedule::Schedule;
pub use settings::Group;
pub use sgd::Sgd;
pub(crate) use state::Memory;
pub use state::{OptimizerState, Update};

use crate::{Grads, Loss, Module, Result, value_and_grad};

/// A rule that moves parameters along their gradients.
pub trait Optimizer {
    /// Updates the parameters that `grads` has gradients for. This is where the pending forward and
    /// backward run, in one program with the update.
    ///
    /// If it fails, the model and the optimizer are as they were.
    #[track_caller]
    fn update(&mut self, grads: Grads) -> Result<()>;

    /// What it has gathered from its updates, which is what a checkpoint saves.
    fn state(&self) -> &OptimizerState;

    /// The same, for a checkpoint to restore.
    fn state_mut(&mut self) -> &mut OptimizerState;

    /// One training step: [`value_and_grad`], then [`update`](Self::update). Returns what `loss`
    /// returned, already computed.
    #[track_caller]
    fn step<M: Module + ?Sized, L: Loss>(
        &mut self,
        model: &mut M,
        loss: impl FnOnce(&M) -> Result<L>,
    ) -> Result<L>
    where
        Self: Sized,
    {
        let (result, grads) = value_and_grad(&*model, loss)?;
        self.update(grads)?;
        Ok(result)
    }
}

/// A `Box<dyn Optimizer>` lets a program choose its optimizer as it runs.
impl<O: Optimizer + ?Sized> Optimizer for Box<O> {
    fn update(&mut self, grads: Grads) -> Result<()> {
        (**self).update(grads)
    }

    fn state(&self) -> &OptimizerState {
        (**self).state()
    }

    fn state_mut(&mut self) -> &mut OptimizerState {
        (**self).state_mut()
    }
}
