//! What PyTorch's side prepares for a row: the inputs, and the results that they must give.

use std::path::Path;

use optask::io::Weights;
use optask::prelude::*;
use optask::{Error, eval};

pub struct Case(Weights);

impl Case {
    pub fn read(path: &Path) -> Result<Self> {
        Weights::read(path).map(Self)
    }

    /// The tensors `name.0`, `name.1` and so on.
    pub fn list(&self, name: &str) -> Vec<Tensor> {
        (0..).map_while(|index| self.0.tensors.get(&format!("{name}.{index}")).cloned()).collect()
    }

    /// Loads the pretrained weights, if there are any, and those that PyTorch drew at random.
    pub fn load_into(
        &self,
        model: &impl Module,
        own_name: impl FnMut(&str) -> Option<String>,
    ) -> Result<()> {
        let mut weights =
            self.0.clone().rename(|name| Some(name.strip_prefix("weights.")?.into()))?;
        if let Some(folder) = self.0.metadata.get("model") {
            weights.tensors.extend(Weights::read(folder)?.tensors);
        }
        weights.rename(own_name)?.load_into(model)?;
        // No conversion from bf16 may be left for the timed work.
        eval(&Vec::from_iter(model.parameters().iter().map(|(_, param)| param.value())))
    }

    /// Fails unless each of `found` is within `tolerance` of PyTorch's.
    pub fn check(&self, found: &[f32], tolerance: f32) -> Result<()> {
        let expected = self.0.tensors["expected"].to_vec::<f32>()?;
        if found.len() != expected.len() {
            let (found, expected) = (found.len(), expected.len());
            return Err(Error::message(format!("it gave {found} numbers, and PyTorch {expected}")));
        }
        let is_close = |at: usize| (found[at] - expected[at]).abs() <= tolerance;
        (0..found.len()).find(|&at| !is_close(at)).map_or(Ok(()), |at| {
            let (found, expected) = (found[at], expected[at]);
            Err(Error::message(format!("number {at} is {found}, and PyTorch's is {expected}")))
        })
    }
}
