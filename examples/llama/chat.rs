//! How a model wants to be spoken to: its chat template, and the tokens with which it ends a reply.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, context};
use optask::{Error, Result};
use serde_json::Value;

use crate::folder::{CONFIG, Folder, Vocabulary, fault};

pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const TEMPLATE: &str = "chat_template.jinja";

pub struct Chat {
    /// A base model has none.
    template: Option<String>,
    /// Such as `bos_token`, which templates use by name.
    special_tokens: BTreeMap<String, String>,
    pub ends: Vec<i64>,
}

impl Chat {
    pub fn read(folder: &Folder, vocabulary: &Vocabulary) -> Result<Self> {
        let json = |name| match folder.has(name) {
            true => folder.parse(name, |text| serde_json::from_slice::<Value>(text)),
            false => Ok(Value::Null),
        };
        let settings = json(TOKENIZER_CONFIG)?;
        let template = match &settings["chat_template"] {
            _ if folder.has(TEMPLATE) => {
                Some(folder.parse(TEMPLATE, |text| String::from_utf8(text.to_vec()))?)
            }
            Value::Null => None,
            Value::String(template) => Some(template.clone()),
            several => {
                let usual =
                    several.as_array().into_iter().flatten().find(|it| it["name"] == "default");
                let missing =
                    || fault(&folder.0.join(TOKENIZER_CONFIG), "has no default `chat_template`");
                Some(usual.and_then(|it| it["template"].as_str()).ok_or_else(missing)?.to_owned())
            }
        };

        let mut special_tokens = BTreeMap::new();
        for (name, token) in
            [json(SPECIAL_TOKENS)?, settings].iter().flat_map(Value::as_object).flatten()
        {
            let text =
                token.as_str().or(token["content"].as_str()).filter(|_| name.ends_with("_token"));
            special_tokens.extend(text.map(|text| (name.clone(), text.to_owned())));
        }
        let end = special_tokens.get("eos_token").and_then(|token| vocabulary.0.token_to_id(token));
        let mut ends = Vec::from_iter(end.map(i64::from));
        for name in [CONFIG, GENERATION_CONFIG] {
            let ids = &json(name)?["eos_token_id"];
            let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
            ends.extend(ids.iter().filter_map(Value::as_i64));
        }
        Ok(Self { template, special_tokens, ends })
    }

    /// The text after which the model answers `prompt`, if it has a template. That runs as it does in `transformers`.
    pub fn ask(&self, prompt: &str) -> Option<Result<String>> {
        let template = self.template.as_ref()?;
        let render = || {
            let mut jinja = Environment::new();
            jinja
                .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
            jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
            let failure = |message| minijinja::Error::new(ErrorKind::InvalidOperation, message);
            jinja.add_function("raise_exception", move |message: String| {
                Err::<(), _>(failure(message))
            });
            jinja.add_function("strftime_now", move |format: String| {
                jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
                    .map_err(|error| failure(error.to_string()))
            });
            for (name, token) in &self.special_tokens {
                jinja.add_global(name, token);
            }
            let messages = vec![context!(role => "user", content => prompt)];
            jinja.render_str(
                template,
                context!(messages, add_generation_prompt => true, tools => (), documents => ()),
            )
        };
        Some(
            render().map_err(|error| {
                Error::message(format!("the model's chat template failed: {error}"))
            }),
        )
    }
}
