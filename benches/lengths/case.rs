//! What PyTorch's side prepares for a row: the inputs, and the results that they must give.

use std::path::Path;

use optask::Error;
use optask::io::Weights;
use optask::prelude::*;

use crate::llama::{Config, Llama, Precision};

pub struct Case(Weights);

impl Case {
    pub fn read(path: &Path) -> Result<Self> {
        Weights::read(path).map(Self)
    }

    /// The tensors `name.0`, `name.1` and so on.
    pub fn list(&self, name: &str) -> Vec<Tensor> {
        (0..).map_while(|index| self.0.tensors.get(&format!("{name}.{index}")).cloned()).collect()
    }

    /// The Llama whose folder it names.
    pub fn llama(&self, precision: Precision) -> Result<Llama> {
        let folder = Path::new(&self.0.metadata["model"]);
        let text = std::fs::read(folder.join("config.json")).map_err(Error::message)?;
        let config = Config::parse(&serde_json::from_slice(&text).map_err(Error::message)?);
        Llama::load(&config.map_err(Error::message)?, folder, precision)
    }

    /// The weights that PyTorch drew at random.
    pub fn drawn(&self) -> Result<Weights> {
        self.0.clone().rename(|name| Some(name.strip_prefix("weights.")?.into()))
    }

    /// Loads the pretrained weights, if there are any, and those that PyTorch drew at random.
    pub fn load_into(
        &self,
        model: &impl Module,
        own_name: impl FnMut(&str) -> Option<String>,
    ) -> Result<()> {
        let mut weights = self.drawn()?;
        if let Some(folder) = self.0.metadata.get("model") {
            weights.tensors.extend(Weights::read(folder)?.tensors);
        }
        weights.rename(own_name)?.load_into(model)
    }

    pub fn expected(&self) -> Result<Vec<f32>> {
        self.0.tensors["expected"].to_vec()
    }

    /// Fails unless each of `found` is within `tolerance` of PyTorch's.
    pub fn check(&self, found: &[f32], tolerance: f32) -> Result<()> {
        let expected = self.expected()?;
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
