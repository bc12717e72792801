//! The folder of a LoRA adapter, as `peft` keeps it.

use std::fs;
use std::path::Path;

use optask::io::Weights;
use optask::{Error, Result};
use serde_json::{Value, json};

use crate::folder::{CONFIG, Folder, fault, is_tuned};
use crate::model::Llama;
use crate::model::config::Settings;

pub const ADAPTER_CONFIG: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// What `peft` puts before a model's own names.
const PREFIX: &str = "base_model.model.";

/// What it adapts in a Llama, unless it is told otherwise.
const TARGETS: [&str; 2] = ["q_proj", "v_proj"];

/// Settings that change what a trained adapter computes, or which weights it needs, unless they are off.
const VARIANTS: [&str; 13] = [
    "use_dora",
    "use_qalora",
    "fan_in_fan_out",
    "lora_bias",
    "rank_pattern",
    "alpha_pattern",
    "modules_to_save",
    "layer_replication",
    "trainable_token_indices",
    "target_parameters",
    "alora_invocation_tokens",
    "arrow_config",
    "use_bdlora",
];

pub struct Lora {
    rank: usize,
    /// The product of an adapter's matrices is multiplied by this over the rank.
    alpha: f64,
}

impl Lora {
    /// Gives `model` new adapters.
    pub fn start(model: &mut Llama, rank: usize) -> Result<Self> {
        let is_target = |path: &str| TARGETS.iter().any(|name| path.ends_with(name));
        model.adapt(rank, 2.0, is_target).map(|()| Self { rank, alpha: 2.0 * rank as f64 })
    }

    /// Gives `model` the adapters in `folder`.
    pub fn load(model: &mut Llama, folder: &Folder) -> Result<Self> {
        let json = folder.parse(ADAPTER_CONFIG, |text| serde_json::from_slice(text))?;
        let lora = Self::parse(&json).map_err(|why| fault(&folder.0.join(ADAPTER_CONFIG), why))?;
        let own_name = |name: &str| Some(name.strip_prefix(PREFIX).unwrap_or(name).to_owned());
        let weights = Weights::read(folder.0.join(ADAPTER_WEIGHTS))?.rename(own_name)?;
        let is_target = |path: &str| weights.tensors.contains_key(&format!("{path}.lora_A.weight"));
        model.adapt(lora.rank, lora.alpha / lora.rank as f64, is_target)?;
        if weights.tensors.is_empty() {
            return Err(fault(&folder.0.join(ADAPTER_WEIGHTS), "holds no weights"));
        }
        let blame = |error| Error::message(format!("in {}, {error}", folder.0.display()));
        weights.load_into(&model.adapters()).map_err(blame).map(|()| lora)
    }

    fn parse(json: &Value) -> Result<Self, String> {
        let file = Settings(json);
        file.only("peft_type", |kind| kind == "LORA")?;
        file.only("bias", |trained| trained == "none")?;
        // Other starts, such as PiSSA's, change the frozen weights too.
        file.only("init_lora_weights", |start| start.is_boolean() || start == "gaussian")?;
        for key in VARIANTS {
            file.only(key, |value| [json!(false), json!({}), json!([])].contains(value))?;
        }
        let (rank, alpha) = (file.size("r", None)?, file.number("lora_alpha", None)?);
        let boost = if file.flag("use_rslora")? { (rank as f64).sqrt() } else { 1.0 };
        Ok(Self { rank, alpha: alpha * boost })
    }

    /// Makes the folder to save in. `transformers` would take an adapter beside a model for a part of that.
    pub fn make_output(path: &Path) -> Result<Folder> {
        let is_own = is_tuned(&path.join(ADAPTER_WEIGHTS));
        let names = [CONFIG, ADAPTER_CONFIG, ADAPTER_WEIGHTS];
        Folder::for_output(path, &names, |name, path| {
            name == CONFIG || !is_own || path.is_symlink()
        })
    }

    /// Saves the adapters of `model`, whose own name or folder is `base`.
    pub fn save(&self, model: &mut Llama, base: &str, output: &Folder) -> Result<()> {
        let adapters = model.adapters();
        let weights = Weights::of(&adapters)?.rename(|name| Some(format!("{PREFIX}{name}")))?;
        output.write_tuned(ADAPTER_WEIGHTS, weights)?;
        let folder = Path::new(base).canonicalize().map(|path| path.display().to_string());
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": folder.as_deref().unwrap_or(base),
            "r": self.rank,
            "lora_alpha": if self.alpha.fract() == 0.0 { json!(self.alpha as u64) } else { json!(self.alpha) },
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": Vec::from_iter(adapters.keys()),
        });
        let path = &output.0.join(ADAPTER_CONFIG);
        fs::write(path, format!("{config:#}\n"))
            .map_err(|error| fault(path, format!("cannot be written: {error}")))
    }
}
