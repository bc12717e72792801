//! Each setting of a model is followed, or refused by name.

use optask::prelude::*;
use serde_json::json;

use super::{assert_refused, config, score, tiny};
use crate::model::Config;

#[test]
fn scores_are_those_of_transformers() -> Result<()> {
    let llama3 = json!({
        "rope_type": "llama3", "rope_theta": 20.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    });
    for (changes, expected) in [
        (json!({}), 3.323819),
        (
            json!({"tie_word_embeddings": true, "rms_norm_eps": 0.1, "attention_dropout": 0.5}),
            3.527050,
        ),
        (json!({"attention_bias": true, "mlp_bias": true, "num_key_value_heads": null}), 4.230152),
        (json!({"rope_theta": 30, "rope_scaling": {"type": "linear", "factor": 3.0}}), 3.556528),
        (json!({"head_dim": 8, "rope_parameters": llama3}), 3.951094),
        (json!({"model_type": "mistral", "head_dim": 6}), 3.022861),
        (json!({"model_type": "qwen2", "sliding_window": 4}), 3.448496),
    ] {
        let found = Device::Reference.scope(|| score(tiny(&changes)?.path(), &[]))?;
        assert!((found - expected).abs() < 1e-5, "{changes} gives {found}");
    }
    Ok(())
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (key, changes) in [
        ("model_type", json!({"model_type": "gemma"})),
        ("model_type", json!({"model_type": null})),
        ("architectures", json!({"architectures": ["LlamaForSequenceClassification"]})),
        ("hidden_act", json!({"hidden_act": "gelu"})),
        ("rope_scaling", json!({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}})),
        ("rope_scaling", json!({"rope_scaling": {"factor": 4.0}})),
        ("rope_parameters", json!({"rope_parameters": {"rope_type": "dynamic"}})),
        ("rope_parameters", json!({"rope_parameters": {"full_attention": {"rope_theta": 5}}})),
        ("factor", json!({"rope_scaling": {"type": "linear"}})),
        ("rope_theta", json!({"rope_theta": 0})),
        ("rope_interleaved", json!({"rope_interleaved": true})),
        ("partial_rotary_factor", json!({"partial_rotary_factor": 0.5})),
        ("sliding_window", json!({"model_type": "mistral", "sliding_window": 63})),
        ("sliding_window", json!({"model_type": "mistral", "max_position_embeddings": 8192})),
        (
            "sliding_window",
            json!({"model_type": "qwen2", "use_sliding_window": true, "sliding_window": 8}),
        ),
        ("layer_types", json!({"layer_types": ["full_attention", "sliding_attention"]})),
        ("quantization_config", json!({"quantization_config": {"bits": 4}})),
        ("auto_map", json!({"auto_map": {"AutoModel": "own.Model"}})),
        ("num_key_value_heads", json!({"num_key_value_heads": 3})),
        ("head_dim", json!({"head_dim": 5})),
        ("hidden_size", json!({"hidden_size": "16"})),
        ("num_attention_heads", json!({"num_attention_heads": 0})),
        ("mlp_bias", json!({"mlp_bias": "no"})),
    ] {
        assert_refused(Config::parse(&config(&changes)), &format!("`{key}`"));
    }
}
