//! What is particular to the files of GPT-2: an older form of vocabulary, and the folder of a fine-tuned copy.

use std::fs;
use std::path::Path;

use optask::Result;
use optask::io::Weights;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, Tokenizer};

use crate::folder::{CONFIG, Folder, INDEX, Vocabulary, WEIGHTS, fault, is_tuned};
use crate::model::{Config, Gpt2};

/// What a model has beside its weights. Fine-tuning changes none of it.
pub const COMPANIONS: [&str; 5] =
    [CONFIG, "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"];

pub fn config(folder: &Folder) -> Result<Config> {
    let config: Config = folder.parse(CONFIG, |text| serde_json::from_slice(text))?;
    config.fault().map_or(Ok(config), |why| Err(fault(&folder.0.join(CONFIG), why)))
}

/// Makes the folder for a fine-tuned copy of the model in `source`.
pub fn make_output(source: &Folder, path: &Path) -> Result<Folder> {
    if path.canonicalize().ok() == source.0.canonicalize().ok() {
        return Err(fault(path, "holds the model that is being tuned; choose another --output"));
    }
    Folder::for_output(
        path,
        &[&COMPANIONS[..], &[INDEX, WEIGHTS]].concat(),
        |name, path| match name {
            INDEX => true,
            WEIGHTS => !is_tuned(path),
            _ => fs::read(path)
                .ok()
                .zip(fs::read(source.0.join(name)).ok())
                .is_none_or(|(a, b)| a != b),
        },
    )
}

/// Saves the model of `source` in `output`, with the weights of `model`.
pub fn save(source: &Folder, model: &Gpt2, output: &Folder) -> Result<()> {
    output.write_tuned(WEIGHTS, Weights::of(model)?)?;
    for name in COMPANIONS.into_iter().filter(|name| source.has(name) && !output.has(name)) {
        let copy = output.0.join(name);
        fs::copy(source.0.join(name), &copy)
            .map_err(|error| fault(&copy, format!("cannot be written: {error}")))?;
    }
    Ok(())
}

/// Reads `tokenizer.json`, or else the two files that older models have in its place.
pub fn vocabulary(folder: &Folder) -> Result<Vocabulary> {
    if folder.has("tokenizer.json") || !folder.has("vocab.json") {
        return Vocabulary::read(folder);
    }
    let tokens = folder.parse("vocab.json", |text| serde_json::from_slice::<Vocab>(text))?;
    let model =
        BPE::builder().vocab_and_merges(tokens, folder.parse("merges.txt", merges)?).build();
    let unusable =
        |error| fault(&folder.0, format!("has no usable vocab.json and merges.txt: {error}"));
    let mut tokenizer = Tokenizer::new(model.map_err(unusable)?);
    let bytes = Some(ByteLevel::default().add_prefix_space(false));
    tokenizer.with_pre_tokenizer(bytes).with_decoder(bytes);
    tokenizer.add_special_tokens(&[AddedToken::from("<|endoftext|>", true)]);
    Ok(Vocabulary(tokenizer))
}

/// The pairs of tokens that `merges.txt` lists. The library's reader takes only one kind of line end.
fn merges(text: &[u8]) -> Result<Merges, String> {
    let text = str::from_utf8(text).map_err(|error| error.to_string())?;
    let mut merges = Merges::new();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.starts_with("#version")) {
        match Vec::from_iter(line.split_ascii_whitespace())[..] {
            [] => {}
            [left, right] => merges.push((left.to_owned(), right.to_owned())),
            _ => return Err(format!("line {number} is not two tokens")),
        }
    }
    if text.is_empty() { Err("it is empty".to_owned()) } else { Ok(merges) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_vocabulary_is_read_however_its_lines_end() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let read = |merges: &str| {
            let tokens = r#"{"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4}"#;
            fs::write(folder.path().join("vocab.json"), tokens).unwrap();
            fs::write(folder.path().join("merges.txt"), merges).unwrap();
            vocabulary(&Folder(folder.path().to_owned()))
        };
        for end in ["\n", "\r\n", "\r", " \n\n"] {
            let vocabulary = read(&["#version: 0.2", "a b", "Ġ ab", ""].join(end))?;
            assert_eq!(vocabulary.encode("ab aba")?, [3, 4, 0]);
            assert_eq!(vocabulary.decode(&[3, 4, 0])?, "ab aba");
        }
        assert!(read("a b c").err().unwrap().to_string().ends_with("line 1 is not two tokens"));
        assert!(read("").err().unwrap().to_string().ends_with("it is empty"));
        Ok(())
    }
}
