//! What `config.json` says. Each setting that changes what `transformers` computes is followed, or refused by name.

use std::f64::consts::TAU;

use serde_json::Value;

pub struct Config {
    pub vocabulary: usize,
    pub positions: usize,
    pub layers: usize,
    pub width: usize,
    pub inner_width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub eps: f32,
    pub dropout: f32,
    pub rope_base: f64,
    pub rope_stretch: Vec<f64>,
    pub is_tied: bool,
    /// Whether there are biases: of queries, keys and values, of attention's result, and in the MLP.
    pub biases: [bool; 3],
}

/// A JSON object, in which `null` counts as absent.
#[derive(Clone, Copy)]
pub struct Settings<'a>(pub &'a Value);

impl<'a> Settings<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn read<T>(
        self,
        key: &str,
        default: Option<T>,
        (kind, convert): (&str, fn(&Value) -> Option<T>),
    ) -> Result<T, String> {
        let Some(value) = self.get(key) else {
            return default.ok_or_else(|| format!("has no `{key}`"));
        };
        convert(value).ok_or_else(|| format!("has `{key}` {value}, which must be {kind}"))
    }

    pub fn size(self, key: &str, default: Option<usize>) -> Result<usize, String> {
        let convert = |value: &Value| {
            value.as_u64().filter(|size| (1..=1 << 24).contains(size)).map(|size| size as usize)
        };
        self.read(key, default, ("a whole number from 1 to 16777216", convert))
    }

    pub fn number(self, key: &str, default: Option<f64>) -> Result<f64, String> {
        let convert = |value: &Value| value.as_f64().filter(|&number| number >= 0.0);
        self.read(key, default, ("a number of at least 0", convert))
    }

    pub fn flag(self, key: &str) -> Result<bool, String> {
        self.read(key, Some(false), ("true or false", Value::as_bool))
    }

    /// Refuses the setting if it is there, unless it `is_supported`.
    pub fn only(self, key: &str, is_supported: impl Fn(&Value) -> bool) -> Result<(), String> {
        match self.get(key) {
            Some(value) if !is_supported(value) => Err(unsupported(key, value)),
            _ => Ok(()),
        }
    }
}

fn unsupported(key: &str, value: &Value) -> String {
    format!("has `{key}` {value}, which this example does not support")
}

/// Whether `value` is a list of texts that all pass `test`.
fn all(value: &Value, test: fn(&str) -> bool) -> bool {
    value.as_array().is_some_and(|list| list.iter().all(|item| item.as_str().is_some_and(test)))
}

impl Config {
    /// The error says why this is not a model that the example computes.
    pub fn parse(json: &Value) -> Result<Self, String> {
        let file = Settings(json);
        let family = file.get("model_type").ok_or("has no `model_type`")?;
        // What a file leaves out is as in `transformers`: the heads of keys, the positions and the window.
        let (key_heads, positions, has_window) = match family.as_str() {
            Some("llama") => (None, 2048, file.get("sliding_window").is_some()),
            Some("mistral") => (Some(8), 131_072, json.get("sliding_window") != Some(&Value::Null)),
            Some("qwen2") => (Some(32), 32_768, file.flag("use_sliding_window")?),
            _ => {
                return Err(unsupported("model_type", family) + "; it has llama, mistral and qwen2");
            }
        };
        file.only("architectures", |names| all(names, |name| name.ends_with("ForCausalLM")))?;
        file.only("hidden_act", |name| name == "silu" || name == "swish")?;
        file.only("layer_types", |types| all(types, |name| name == "full_attention"))?;
        file.only("rope_interleaved", |is_on| is_on == false)?;
        file.only("is_causal", |is_on| is_on == true)?;
        for key in ["quantization_config", "auto_map", "attention_chunk_size"] {
            file.only(key, |_| false)?;
        }
        let positions = file.size("max_position_embeddings", Some(positions))?;
        if has_window
            && let window = file.size("sliding_window", Some(4096))?
            && window < positions
        {
            return Err(unsupported("sliding_window", &window.into()));
        }

        let (width, heads) =
            (file.size("hidden_size", None)?, file.size("num_attention_heads", None)?);
        let is_unset = json.get("num_key_value_heads").is_none();
        let key_heads =
            file.size("num_key_value_heads", key_heads.filter(|_| is_unset).or(Some(heads)))?;
        let head_width = file.size("head_dim", Some(width / heads))?;
        if !heads.is_multiple_of(key_heads) {
            return Err(format!(
                "has {key_heads} `num_key_value_heads`, which do not divide its {heads} heads"
            ));
        } else if head_width == 0 || head_width % 2 == 1 {
            return Err(format!(
                "has a `head_dim` of {head_width}, which must be even and above 0"
            ));
        }
        file.only("num_hidden_layers", |count| count.as_u64().is_none_or(|count| count <= 1000))?;
        file.only("attention_dropout", |p| p.as_f64().is_some_and(|p| p <= 1.0))?;
        let (rope_base, rope_stretch) = rotary(file, head_width / 2)?;
        let has_bias = file.flag("attention_bias")?;
        Ok(Self {
            vocabulary: file.size("vocab_size", None)?,
            positions,
            layers: file.size("num_hidden_layers", None)?,
            width,
            inner_width: file.size("intermediate_size", None)?,
            heads,
            key_heads,
            head_width,
            eps: file.number("rms_norm_eps", Some(1e-6))? as f32,
            dropout: file.number("attention_dropout", Some(0.0))? as f32,
            rope_base,
            rope_stretch,
            is_tied: file.flag("tie_word_embeddings")?,
            biases: match family.as_str() {
                Some("llama") => [has_bias, has_bias, file.flag("mlp_bias")?],
                other => [other == Some("qwen2"), false, false],
            },
        })
    }
}

/// The base of the rotary positions, and how much each of the `pairs` is slowed.
fn rotary(file: Settings<'_>, pairs: usize) -> Result<(f64, Vec<f64>), String> {
    // The first is the name that older files have.
    let key = if file.get("rope_scaling").is_some() { "rope_scaling" } else { "rope_parameters" };
    file.only(key, |all| all.as_object().is_some_and(|all| !all.values().any(Value::is_object)))?;
    let rope = Settings(&file.0[key]);
    for settings in [file, rope] {
        settings.only("partial_rotary_factor", |share| share.as_f64() == Some(1.0))?;
        for key in ["rope_theta", "factor", "low_freq_factor", "high_freq_factor"] {
            settings.only(key, |number| number.as_f64() != Some(0.0))?;
        }
    }
    let base = rope.number("rope_theta", Some(file.number("rope_theta", Some(10000.0))?))?;
    let kind = rope.get("rope_type").or(rope.get("type"));
    let stretch = match kind.map(|kind| kind.as_str().unwrap_or_default()) {
        None | Some("default") if rope.get("factor").is_none() => vec![1.0; pairs],
        Some("linear") => vec![rope.number("factor", None)?; pairs],
        Some("llama3") => {
            let (factor, context) = (
                rope.number("factor", None)?,
                rope.number("original_max_position_embeddings", None)?,
            );
            let (low, high) =
                (rope.number("low_freq_factor", None)?, rope.number("high_freq_factor", None)?);
            // Pairs that turn often within the original context are left alone.
            let stretch = |pair: usize| {
                let turns = context * base.powf(-(pair as f64) / pairs as f64) / TAU;
                let kept = if turns < low { 0.0 } else { ((turns - low) / (high - low)).min(1.0) };
                1.0 / (kept + (1.0 - kept) / factor)
            };
            (0..pairs).map(stretch).collect()
        }
        _ => return Err(unsupported(key, rope.0) + "; it has the types default, linear and llama3"),
    };
    Ok((base, stretch))
}
