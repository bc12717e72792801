//! Prompts and replies.

use std::fs;

use optask::prelude::*;
use serde_json::{Value, json};

use super::{TEXT, assert_refused, parts, tiny, write};
use crate::chat::Chat;
use crate::folder::{Folder, Vocabulary};
use crate::passages::Passages;

const TEMPLATE: &str = "{% for message in messages %}
    {% if message.content.startswith('!') %}{{ raise_exception('no shouting') }}{% endif %}
{{ eos_token }}{{ message['content'].strip() }}?
{% endfor %}
{% if add_generation_prompt and tools is none %}>{% endif %}
";

#[test]
fn a_template_runs_as_in_transformers_wherever_it_is_kept() -> Result<()> {
    let model = tiny(&json!({}))?;
    let folder = Folder(model.path().to_owned());
    let chat = || Chat::read(&folder, &Vocabulary::read(&folder)?);
    assert!(chat()?.ask("a").is_none());
    let named =
        json!([{"name": "tool_use", "template": ""}, {"name": "default", "template": TEMPLATE}]);
    for (template, end) in [(named, json!("</s>")), (json!(TEMPLATE), json!({"content": "</s>"}))] {
        write(
            model.path(),
            "tokenizer_config.json",
            &json!({"chat_template": template, "eos_token": end}),
        );
        assert_eq!(chat()?.ask(" a<b ").unwrap()?, "</s>a<b?\n>");
    }
    assert_refused(chat()?.ask("!").unwrap(), "no shouting");
    fs::write(model.path().join("chat_template.jinja"), "{{ strftime_now('%Y') | length }}")
        .unwrap();
    assert_eq!(chat()?.ask("").unwrap()?, "4");
    Ok(())
}

#[test]
fn the_token_that_starts_a_text_comes_before_a_score_and_a_passage() -> Result<()> {
    Device::Reference.scope(|| {
        let model = tiny(&json!({}))?;
        let (path, folder) = (model.path(), Folder(model.path().to_owned()));
        let spelt_out = parts(path, &["--score", &format!("</s>{TEXT}")])?;
        let mut tokenizer: Value = folder.parse("tokenizer.json", |text| serde_json::from_slice(text))?;
        let marked = json!([{"SpecialToken": {"id": "</s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
        tokenizer["post_processor"] = json!({
            "type": "TemplateProcessing", "single": marked, "pair": marked,
            "special_tokens": {"</s>": {"id": "</s>", "ids": [11], "tokens": ["</s>"]}},
        });
        write(path, "tokenizer.json", &tokenizer);
        assert_eq!(parts(path, &["--score", TEXT])?, spelt_out);
        let (ids, _) = Passages::new("ab", &Vocabulary::read(&folder)?, 2, 0)?.next_batch(1)?;
        assert_eq!(ids.to_vec::<i64>()?, [11, 0, 1]);
        Ok(())
    })
}

#[test]
fn a_reply_comes_part_by_part_and_is_that_of_transformers() -> Result<()> {
    Device::Reference.scope(|| {
        let model = tiny(&json!({}))?;
        let reply =
            |prompt| parts(model.path(), &["--temperature=0", "--tokens=6", "--prompt", prompt]);
        // With no template, the prompt is continued. Its last letter waits for its second token.
        let continued = reply("cé")?;
        assert_eq!(continued[..2], ["c", "é"]);
        assert_eq!(continued.concat(), format!("cé{}\n", "\u{fffd}".repeat(6)));
        assert_refused(reply(""), "--prompt comes to 0 tokens, and must have 1 to 63");

        write(
            model.path(),
            "tokenizer_config.json",
            &json!({"chat_template": TEMPLATE, "eos_token": "</s>"}),
        );
        assert_eq!(reply("e")?.concat(), "  b\n");
        write(model.path(), "generation_config.json", &json!({"eos_token_id": [11, 1]}));
        assert_eq!(reply("e")?.concat(), "  \n");
        Ok(())
    })
}
