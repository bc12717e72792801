//! The settings that all standard optimizers have: rates, groups, a schedule and clipping.

use std::collections::HashMap;

use super::state::Recipe;
use super::{OptimizerState, Schedule, Update};
use crate::{Error, Grads, Module, Param, Result, Tensor};

/// Some parameters, with settings that overrule their optimizer's.
#[derive(Clone, Debug)]
pub struct Group {
    params: Vec<Param>,
    learning_rate: Option<f64>,
    weight_decay: Option<f64>,
}

impl Group {
    /// The parameters of a module, which may be a `Vec<Param>`.
    pub fn of(module: &(impl Module + ?Sized)) -> Self {
        Self::matching(module, |_, _| true)
    }

    /// Those parameters of `module` whose path and value pass `test`.
    pub fn matching(
        module: &(impl Module + ?Sized),
        mut test: impl FnMut(&str, &Tensor) -> bool,
    ) -> Self {
        let mut params = module.parameters();
        params.retain(|(path, param)| test(path, &param.stored_value()));
        let params = params.into_iter().map(|(_, param)| param).collect();
        Self { params, learning_rate: None, weight_decay: None }
    }

    /// Gives them a learning rate of their own, which the schedule scales too.
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate: Some(learning_rate), ..self }
    }

    /// Gives them a weight decay of their own.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }
}

/// The settings of one parameter in one update.
#[derive(Clone, Copy)]
pub(super) struct Rates {
    pub learning_rate: f64,
    pub weight_decay: f64,
}

/// A setting's name and value, and what it must stay below.
pub(super) type Limit = (&'static str, f64, f64);

/// What sets one standard optimizer apart.
pub(super) trait Rule {
    fn limits(&self) -> impl Iterator<Item = Limit>;

    /// The new value of a parameter, and then its new memory.
    #[track_caller]
    fn apply(&self, update: Update<'_>, rates: Rates) -> Result<Vec<Tensor>>;
}

#[derive(Debug)]
pub(super) struct Settings {
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub schedule: Schedule,
    pub norm_limit: Option<f32>,
    groups: Vec<Group>,
    group_of: HashMap<Param, usize>,
    /// Two groups that share a parameter. A builder cannot fail, so the next update reports it.
    overlap: Option<(usize, usize)>,
}

impl Settings {
    pub fn new(learning_rate: f64, weight_decay: f64) -> Self {
        Self {
            learning_rate,
            weight_decay,
            schedule: Schedule::constant(),
            norm_limit: None,
            groups: Vec::new(),
            group_of: HashMap::new(),
            overlap: None,
        }
    }

    pub fn add_group(&mut self, group: Group) {
        let position = self.groups.len();
        for param in &group.params {
            let earlier = self.group_of.insert(param.clone(), position);
            self.overlap = self.overlap.or(earlier.map(|earlier| (earlier, position)));
        }
        self.groups.push(group);
    }

    fn rates(&self, group: Option<&Group>, factor: f64) -> Rates {
        let learning_rate = group.and_then(|group| group.learning_rate);
        let weight_decay = group.and_then(|group| group.weight_decay);
        Rates {
            learning_rate: factor * learning_rate.unwrap_or(self.learning_rate),
            weight_decay: weight_decay.unwrap_or(self.weight_decay),
        }
    }

    /// What is wrong with these settings or with a rule's own `limits`, if anything.
    fn fault(&self, factor: f64, limits: impl Iterator<Item = Limit>) -> Option<String> {
        if let Some((first, second)) = self.overlap {
            return Some(format!("groups {first} and {second} share a parameter"));
        }
        let groups = self.groups.iter().map(Some).chain([None]);
        let rates = groups.map(|group| self.rates(group, 1.0)).flat_map(|rates| {
            [("the learning rate", rates.learning_rate), ("the weight decay", rates.weight_decay)]
        });
        let unbounded = rates.chain([("the schedule's factor", factor)]);
        let (name, value, limit) = unbounded
            .map(|(name, value)| (name, value, f64::INFINITY))
            .chain(limits)
            .find(|(_, value, limit)| !(0.0..*limit).contains(value))?;
        Some(format!("{name} must be at least 0 and below {limit}, but it is {value}"))
    }

    #[track_caller]
    pub fn update(&self, state: &mut OptimizerState, grads: Grads, rule: &impl Rule) -> Result<()> {
        let (optimizer, factor) = (state.optimizer, self.schedule.factor(state.steps));
        state.follow(grads, Standard { optimizer, settings: self, factor, rule })
    }
}

/// One update of a standard optimizer: it checks the settings, clips, and finds each parameter's rates.
struct Standard<'a, R> {
    optimizer: &'static str,
    settings: &'a Settings,
    factor: f64,
    rule: &'a R,
}

impl<R: Rule> Recipe for Standard<'_, R> {
    fn prepare(&mut self, grads: &mut Grads) -> Result<()> {
        if let Some(fault) = self.settings.fault(self.factor, self.rule.limits()) {
            return Err(Error::invalid(self.optimizer, fault));
        }
        if let Some(limit) = self.settings.norm_limit {
            grads.clip_norm(limit)?;
        }
        Ok(())
    }

    fn apply(&mut self, update: Update<'_>) -> Result<Vec<Tensor>> {
        let Settings { groups, group_of, .. } = self.settings;
        let group = group_of.get(update.param).map(|&position| &groups[position]);
        self.rule.apply(update, self.settings.rates(group, self.factor))
    }
}

/// Makes an `Optimizer` of a struct with the fields `settings`, `state` and `rule`, and gives it the
/// methods that all standard optimizers have.
macro_rules! standard_optimizer {
    ($optimizer:ty) => {
        impl $optimizer {
            /// Sets the weight decay of the parameters whose group gives none.
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.settings.weight_decay = weight_decay;
                self
            }

            /// Gives some parameters settings of their own. A parameter may be in one group only.
            pub fn group(mut self, group: $crate::optim::Group) -> Self {
                self.settings.add_group(group);
                self
            }

            /// Scales the learning rates by a factor that depends on the number of updates so far.
            pub fn schedule(mut self, schedule: $crate::optim::Schedule) -> Self {
                self.settings.schedule = schedule;
                self
            }

            /// Starts each update with [`Grads::clip_norm`](crate::Grads::clip_norm).
            pub fn clip_norm(mut self, limit: f32) -> Self {
                self.settings.norm_limit = Some(limit);
                self
            }

            /// The rate of the next update, schedule included, where no group gives another.
            pub fn learning_rate(&self) -> f64 {
                self.settings.learning_rate * self.settings.schedule.factor(self.state.steps())
            }

            /// Replaces the rate that was given to [`new`](Self::new). That compiles nothing.
            pub fn set_learning_rate(&mut self, learning_rate: f64) {
                self.settings.learning_rate = learning_rate;
            }
        }

        impl $crate::optim::Optimizer for $optimizer {
            fn update(&mut self, grads: $crate::Grads) -> $crate::Result<()> {
                self.settings.update(&mut self.state, grads, &self.rule)
            }

            fn state(&self) -> &$crate::optim::OptimizerState {
                &self.state
            }

            fn state_mut(&mut self) -> &mut $crate::optim::OptimizerState {
                &mut self.state
            }
        }
    };
}
pub(super) use standard_optimizer;
