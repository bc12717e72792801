//! Matches the tensors of a file with those of a model, before anything is changed.

use std::collections::BTreeMap;

use super::convert::loss_in_cast;
use crate::__private::{assign_all, have_same_bytes};
use crate::{DType, Error, Param, Result, Tensor};

/// A load in preparation, which gathers every fault so that they can be reported together.
pub struct Fit {
    /// What nothing has asked for yet.
    unclaimed: BTreeMap<String, Tensor>,
    values: Vec<(Param, Tensor)>,
    faults: Vec<String>,
    /// Whether floats stay in the type that they come in.
    keeps_types: bool,
}

fn type_of(tensor: &Tensor) -> String {
    format!("{}{:?}", tensor.dtype(), tensor.shape())
}

impl Fit {
    pub fn new(tensors: BTreeMap<String, Tensor>) -> Self {
        Self { unclaimed: tensors, values: Vec::new(), faults: Vec::new(), keeps_types: false }
    }

    pub fn keeping_types(self, keeps_types: bool) -> Self {
        Self { keeps_types, ..self }
    }

    pub fn has(&self, name: &str) -> bool {
        self.unclaimed.contains_key(name)
    }

    /// Takes the tensor called `name`, with the device and type of `like`, or notes why it cannot.
    pub fn claim(&mut self, name: &str, like: &Tensor) -> Result<Option<Tensor>> {
        let Some(tensor) = self.unclaimed.remove(name) else {
            self.faults.push(format!("missing: `{name}`, {}", type_of(like)));
            return Ok(None);
        };
        let (from, to) = (tensor.dtype(), like.dtype());
        let widens = !from.is_float() && to == DType::I64 || (from, to) == (DType::I8, DType::I32);
        let converts = from == to || from.is_float() && to.is_float() || widens;
        if tensor.shape() != like.shape() || !converts {
            let (found, needed) = (type_of(&tensor), type_of(like));
            self.faults.push(format!("misshapen: `{name}` is {found}, but must be {needed}"));
            return Ok(None);
        }
        let tensor = tensor.to_device(like.device())?;
        if let Some(loss) = loss_in_cast(&tensor, to)? {
            self.faults.push(format!("out of range: `{name}` {loss}"));
            return Ok(None);
        }
        let value = tensor.cast(to)?;
        // Converting each now lets go of its original, so the weights are never held in both types.
        if from != to {
            value.eval()?;
            drop(tensor);
            value.device().release_memory()?;
        }
        Ok(Some(value))
    }

    /// Claims a value for each of a model's tensors, under any of its paths.
    pub fn model(&mut self, tensors: &[(Vec<String>, Param)]) -> Result<()> {
        for (paths, param) in tensors {
            let mut like = param.stored_value();
            let given = Vec::from_iter(paths.iter().filter(|path| self.has(path)));
            let first = given.first().copied().unwrap_or(&paths[0]);
            if let Some(stored) = self.unclaimed.get(first).map(Tensor::dtype)
                && self.keeps_types
                && stored.is_float()
                && like.dtype().is_float()
            {
                like = like.cast(stored)?;
            }
            let value = self.claim(first, &like)?;
            for other in given.iter().skip(1) {
                if let (Some(value), Some(twin)) = (&value, self.claim(other, &like)?)
                    && !have_same_bytes(value, &twin)?
                {
                    self.faults
                        .push(format!("different: `{first}` and `{other}`, which the model ties"));
                }
            }
            self.values.extend(value.map(|value| (param.clone(), value)));
        }
        Ok(())
    }

    /// Changes the model, unless there was any fault. `headline` starts the error.
    pub fn commit(mut self, headline: &str) -> Result<()> {
        let unexpected = |(name, tensor)| format!("unexpected: `{name}`, {}", type_of(tensor));
        self.faults.extend(self.unclaimed.iter().map(unexpected));
        if !self.faults.is_empty() {
            return Err(Error::message(format!("{headline}:\n  {}", self.faults.join("\n  "))));
        }
        if !self.keeps_types {
            return assign_all(&self.values, &[]);
        }
        crate::eval(self.values.iter().map(|(_, value)| value))?;
        self.values.iter().try_for_each(|(param, value)| param.adopt(value))
    }
}
