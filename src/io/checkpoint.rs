//! All that a run needs in order to go on exactly where it stopped.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::Weights;
use super::fit::Fit;
use super::weights::VERSION;
use crate::__private::{LossScale, random_state, resume_random_state, stored_tensors};
use crate::distributed::World;
use crate::optim::{Memory, Optimizer};
use crate::{Error, Module, Param, Result, Tensor};

/// What precedes the names of an optimizer's tensors.
pub(super) const OPTIMIZER: &str = "optimizer/";

/// The name, after a parameter's path, of its count of updates.
const UPDATES: &str = "step";

/// Keys of the metadata.
const KIND: &str = "optask.optimizer";
const LOSS_SCALES: &str = "optask.loss_scales";
const PARTS_OF: &str = "optask.parts_of";
const NUMBERS: [&str; 3] = ["optask.step", "optask.random.seed", "optask.random.drawn"];

/// A model, its optimizer's state, the step, any loss scale, and the calling thread's random state.
///
/// Settings, such as sizes and learning rates, stay in your code. Put those that a resumed run must
/// share in the [`metadata`](Weights::metadata) of its weights.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The model's tensors under their paths, and the optimizer's as `optimizer/PATH.NAME`.
    pub weights: Weights,
    optimizer: String,
    step: u64,
    random: (u64, u64),
    loss_scales: LossScales,
}

/// By path, for the parameters that have one: the exponent, and the calm, skipped and futile updates.
type LossScales = BTreeMap<String, (i8, u32, u32, u32)>;

/// Earlier releases wrote no count of futile updates.
fn parse_loss_scales(text: &str) -> serde_json::Result<LossScales> {
    serde_json::from_str(text).or_else(|_| {
        let scales: BTreeMap<String, (i8, u32, u32)> = serde_json::from_str(text)?;
        Ok(scales.into_iter().map(|(path, it)| (path, (it.0, it.1, it.2, 0))).collect())
    })
}

fn memory_name(path: &str, name: &str) -> String {
    format!("{OPTIMIZER}{path}.{name}")
}

/// This rank, as the metadata names the one whose parts of a model it has.
fn own_place() -> Result<String> {
    World::current().map(|world| format!("rank {} of {}", world.rank(), world.size()))
}

/// Each must give a tensor a name that nothing else has, now or in a later version.
fn check_names(names: &[&str]) -> Result<()> {
    for (position, name) in names.iter().enumerate() {
        if *name == UPDATES || name.contains(['.', '/']) || names[..position].contains(name) {
            return Err(Error::message(format!(
                "an optimizer's tensor cannot be saved as `{name}`: the names must differ, hold no `.` or `/`, and not be `{UPDATES}`"
            )));
        }
    }
    Ok(())
}

impl Checkpoint {
    /// The run as it is now. It shares the tensors' memory, and later steps do not change it.
    ///
    /// `model` must hold every parameter that the optimizer has updated. If that is
    /// [sharded](crate::distributed::DataParallel::shard_optimizer), all ranks must call this together,
    /// and each gets the whole of its state.
    #[track_caller]
    pub fn of(
        model: &(impl Module + ?Sized),
        optimizer: &(impl Optimizer + ?Sized),
    ) -> Result<Self> {
        let (mut weights, state) = (Weights::of(model)?, optimizer.state());
        check_names(state.names)?;
        let mut strangers = state.memories.len();
        let mut loss_scales = BTreeMap::new();
        for (path, param) in model.parameters() {
            if let Some(LossScale { exponent, calm, skipped, futile }) = param.loss_scale() {
                loss_scales.insert(path.clone(), (exponent as i8, calm, skipped, futile));
            }
            let Some(memory) = state.memories.get(&param) else { continue };
            let names = state.names.iter().chain([&UPDATES]).map(|name| memory_name(&path, name));
            let mut tensors = Vec::new();
            for kept in memory.tensors.iter().map(Param::stored_value) {
                tensors.push(match &state.owners {
                    Some(owners) => owners.fetch(&param, kept)?,
                    None => kept,
                });
            }
            tensors.push(Tensor::new(memory.updates as i64)?);
            weights.tensors.extend(names.zip(tensors));
            strangers -= 1;
        }
        if model.parameters().iter().any(|(_, param)| param.is_part()) {
            weights.metadata.insert(PARTS_OF.to_owned(), own_place()?);
        }
        if strangers > 0 {
            return Err(Error::message(format!(
                "the optimizer has updated {strangers} parameters that the model does not hold; pass a module that holds them all, such as a tuple"
            )));
        }
        Ok(Self {
            weights,
            optimizer: state.optimizer.to_owned(),
            step: state.steps,
            random: random_state(),
            loss_scales,
        })
    }

    /// Reads what [`write`](Self::write) wrote, onto the current device.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let weights = Weights::read(&path)?;
        let lacks = |key| {
            Error::message(format!(
                "`{}` holds weights, but is not a checkpoint: its metadata has no valid `{key}`",
                path.as_ref().display()
            ))
        };
        let number = |key| {
            weights.metadata.get(key).and_then(|text| text.parse().ok()).ok_or_else(|| lacks(key))
        };
        let [step, seed, drawn] = NUMBERS.map(number);
        let (step, random) = (step?, (seed?, drawn?));
        let optimizer = weights.metadata.get(KIND).ok_or_else(|| lacks(KIND))?.clone();
        let loss_scales = weights.metadata.get(LOSS_SCALES).map_or("{}", String::as_str);
        let loss_scales = parse_loss_scales(loss_scales).map_err(|_| lacks(LOSS_SCALES))?;
        Ok(Self { weights, optimizer, step, random, loss_scales })
    }

    /// Writes one safetensors file, as [`Weights::write`] does.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut weights = self.weights.clone();
        let numbers = [self.step, self.random.0, self.random.1].map(|number| number.to_string());
        weights.metadata.extend(NUMBERS.map(str::to_owned).into_iter().zip(numbers));
        weights.metadata.insert(KIND.to_owned(), self.optimizer.clone());
        if !self.loss_scales.is_empty() {
            let scales = serde_json::json!(self.loss_scales);
            weights.metadata.insert(LOSS_SCALES.to_owned(), scales.to_string());
        }
        weights.metadata.insert(VERSION.0.to_owned(), VERSION.1.to_owned());
        weights.write(path)
    }

    /// How many updates had been made.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// Puts the model, the optimizer and the calling thread's random numbers back as they were.
    ///
    /// The error lists every missing, unexpected and misshapen tensor, and nothing has changed.
    pub fn restore(
        self,
        model: &(impl Module + ?Sized),
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<()> {
        let state = optimizer.state_mut();
        if self.optimizer != state.optimizer {
            let (saved, given) = (self.optimizer, state.optimizer);
            return Err(Error::message(format!("the checkpoint is of {saved}, not of {given}")));
        }
        if let Some(saved) = self.weights.metadata.get(PARTS_OF)
            && let own = own_place()?
            && own != *saved
        {
            return Err(Error::message(format!(
                "the checkpoint has the parts of a model that {saved} held, and this is {own}; each rank must save and restore a file of its own"
            )));
        }
        let mut fit = Fit::new(self.weights.tensors);
        fit.model(&stored_tensors(model)?)?;
        #[expect(clippy::mutable_key_type, reason = "a parameter hashes by its identity")]
        let mut memories = HashMap::default();
        for (path, param) in model.parameters() {
            let memory = claim_memory(&mut fit, &path, &param, state.names)?;
            memories.extend(memory.map(|memory| (param, memory)));
        }
        if let Some(owners) = &state.owners {
            owners.drop_others(&mut memories)?;
        }
        fit.commit("the checkpoint does not fit the model and the optimizer")?;
        for (path, param) in model.parameters() {
            let scale = |&(exponent, calm, skipped, futile)| LossScale {
                exponent: i32::from(exponent),
                calm,
                skipped,
                futile,
            };
            param.set_loss_scale(self.loss_scales.get(&path).map(scale));
        }
        (state.memories, state.steps) = (memories, self.step);
        resume_random_state(self.random);
        Ok(())
    }
}

/// What the optimizer kept for `param`, if it had been updated. Faults are left with `fit`.
fn claim_memory(
    fit: &mut Fit,
    path: &str,
    param: &Param,
    names: &[&str],
) -> Result<Option<Memory>> {
    if !names.iter().chain([&UPDATES]).any(|name| fit.has(&memory_name(path, name))) {
        return Ok(None);
    }
    let value = param.stored_value();
    let like = value.cast(value.dtype().precision())?;
    let mut tensors = Vec::new();
    for name in names {
        tensors.extend(fit.claim(&memory_name(path, name), &like)?.map(Param::new).transpose()?);
    }
    let Some(updates) = fit.claim(&memory_name(path, UPDATES), &Tensor::full(&[], 0i64)?)? else {
        return Ok(None);
    };
    let updates = u64::try_from(updates.item::<i64>()?)
        .map_err(|_| Error::message(format!("the checkpoint gives `{path}` a negative step")))?;
    Ok(Some(Memory { tensors, updates }))
}
