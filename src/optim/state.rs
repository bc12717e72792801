//! What an optimizer remembers, and the update that changes all of it or none.

use rustc_hash::FxHashMap;

use crate::distributed::Owners;
use crate::{Error, Grads, Param, Result, Tensor};

/// The tensors that an optimizer keeps for each parameter, and its count of updates.
///
/// An optimizer of your own holds one, and so gets updates in place, steps that change nothing when
/// they fail, and checkpoints. `docs/training.md` has an example.
#[derive(Debug)]
pub struct OptimizerState {
    pub(crate) optimizer: &'static str,
    pub(crate) names: &'static [&'static str],
    pub(crate) steps: u64,
    pub(crate) memories: FxHashMap<Param, Memory>,
    /// Set if the memories are shared out among ranks.
    pub(crate) owners: Option<Owners>,
}

/// What is kept for one parameter.
#[derive(Debug)]
pub(crate) struct Memory {
    /// In f32, one for each name.
    pub tensors: Vec<Param>,
    /// A parameter that was frozen for a while has had fewer than the others.
    pub updates: u64,
}

/// What a rule has to go on for one parameter.
#[derive(Debug)]
#[non_exhaustive]
pub struct Update<'a> {
    /// The parameter.
    pub param: &'a Param,
    /// Its gradient.
    pub gradient: &'a Tensor,
    /// The same in f32, where it is known that well.
    pub(super) unrounded: &'a Tensor,
    /// The f32 tensors that are kept for it, in the order of their names. They start as zeros.
    pub memory: &'a [Tensor],
    /// Which of its updates this is, from 1.
    pub count: u64,
}

/// How one update goes. Unlike a closure, it passes the user's line on to errors and warnings.
pub(super) trait Recipe {
    /// Comes first. Its failure, too, undoes the forward's changes to states.
    #[track_caller]
    fn prepare(&mut self, _grads: &mut Grads) -> Result<()> {
        Ok(())
    }

    #[track_caller]
    fn apply(&mut self, update: Update<'_>) -> Result<Vec<Tensor>>;
}

impl<F: FnMut(Update<'_>) -> Result<Vec<Tensor>>> Recipe for F {
    fn apply(&mut self, update: Update<'_>) -> Result<Vec<Tensor>> {
        self(update)
    }
}

impl OptimizerState {
    /// The state of the optimizer called `optimizer`, which keeps for each parameter one tensor of
    /// its shape under each of `names`.
    pub fn new(optimizer: &'static str, names: &'static [&'static str]) -> Self {
        Self { optimizer, names, steps: 0, memories: FxHashMap::default(), owners: None }
    }

    /// How many updates have been made, with those that loss scaling has left out.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Updates every parameter of `grads` in one program. `rule` gives the new value of one, followed
    /// by its new [`memory`](Update::memory).
    #[track_caller]
    pub fn update(
        &mut self,
        grads: Grads,
        rule: impl FnMut(Update<'_>) -> Result<Vec<Tensor>>,
    ) -> Result<()> {
        self.follow(grads, rule)
    }

    #[track_caller]
    pub(super) fn follow(&mut self, grads: Grads, mut recipe: impl Recipe) -> Result<()> {
        let mut update = grads.begin_update();
        recipe.prepare(&mut update.grads)?;
        if update.is_unusable() {
            update.skip(self.optimizer)?;
            self.steps = self.steps.saturating_add(1);
            return Ok(());
        }
        let params = Vec::from_iter(update.grads.iter().map(|(param, _)| param.clone()));
        let (mut first_memories, mut values) = (Vec::new(), Vec::new());
        for (param, gradient, unrounded) in update.grads.with_unrounded() {
            let memory = match self.memories.get(param) {
                Some(memory) => memory,
                None => &first_memories.push_mut((param.clone(), self.zeros(gradient)?)).1,
            };
            values.extend(memory.tensors.iter().map(Param::stored_value));
            let new = recipe.apply(Update {
                param,
                gradient,
                unrounded,
                memory: &values,
                count: memory.updates + 1,
            })?;
            if new.len() != 1 + values.len() {
                let message = format!(
                    "its rule must give the parameter and then {:?}, but it gave {} tensors",
                    self.names,
                    new.len()
                );
                return Err(Error::invalid(self.optimizer, message));
            }
            update.values.extend([param].into_iter().chain(&memory.tensors).cloned().zip(new));
            // An old value that is still held could not be updated in place.
            values.clear();
        }
        if let Some(owners) = &self.owners {
            owners.divide(&mut update.values, &update.grads, self.names.len())?;
        }
        update.commit()?;

        self.memories.extend(first_memories);
        for param in params {
            self.memories.entry(param).and_modify(|memory| memory.updates += 1);
        }
        self.steps = self.steps.saturating_add(1);
        Ok(())
    }

    #[track_caller]
    fn zeros(&self, like: &Tensor) -> Result<Memory> {
        let zeros = like.zeros_like()?.cast(like.dtype().precision())?;
        let tensors =
            self.names.iter().map(|_| Param::new(zeros.clone())).collect::<Result<_>>()?;
        Ok(Memory { tensors, updates: 0 })
    }
}
