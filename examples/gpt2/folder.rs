//! The files of a model as `transformers` keeps them: its configuration, vocabulary and weights.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use optask::io::Weights;
use optask::{Error, Result};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, Tokenizer};

use crate::model::{Config, Gpt2};
use crate::text::normalise;

/// What a model has beside its weights. Fine-tuning changes none of it.
pub const COMPANIONS: [&str; 5] =
    ["config.json", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"];

pub const WEIGHTS: &str = "model.safetensors";

/// What a sharded model has in place of that.
pub const INDEX: &str = "model.safetensors.index.json";

/// The key in the metadata that marks the weights which a later run may replace.
const TUNED_BY: &str = "tuned_by";

pub struct Folder(pub PathBuf);

fn fault(path: &Path, why: impl Display) -> Error {
    Error::message(format!("{} {why}", path.display()))
}

impl Folder {
    /// Parses one of the folder's text files.
    fn parse<T, E: Display>(
        &self,
        name: &str,
        parser: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        let path = &self.0.join(name);
        let bytes =
            fs::read(path).map_err(|error| fault(path, format!("cannot be read: {error}")))?;
        if bytes.starts_with(b"version https://git-lfs") {
            return Err(fault(
                path,
                "is a git LFS pointer, not the file itself; run `git lfs pull`",
            ));
        }
        let text = normalise(&bytes).map_err(|why| fault(path, why))?;
        parser(&text).map_err(|error| fault(path, format!("is not valid: {error}")))
    }

    pub fn config(&self) -> Result<Config> {
        let config: Config = self.parse("config.json", |text| serde_json::from_slice(text))?;
        config.fault().map_or(Ok(config), |why| Err(fault(&self.0.join("config.json"), why)))
    }

    /// Makes the folder for a fine-tuned copy. That comes before training, so a bad path costs nothing.
    pub fn make_output(&self, path: &Path) -> Result<Self> {
        let made = fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        made.map_err(|error| fault(path, format!("cannot be written to: {error}")))?;
        if path.canonicalize().ok() == self.0.canonicalize().ok() {
            return Err(fault(
                path,
                "holds the model that is being tuned; choose another --output",
            ));
        }
        let names = COMPANIONS.into_iter().chain([INDEX, WEIGHTS]);
        let taken = Vec::from_iter(names.filter(|name| self.is_foreign(name, &path.join(name))));
        if !taken.is_empty() {
            let names = taken.join(", ");
            let why = format!(
                "holds {names}, which tuning this model did not put there; choose another --output"
            );
            return Err(fault(path, why));
        }
        Ok(Self(path.to_owned()))
    }

    /// Whether `path` holds something that a copy of this model would destroy, or be mixed up with.
    fn is_foreign(&self, name: &str, path: &Path) -> bool {
        let Ok(found) = path.symlink_metadata() else { return false };
        match name {
            INDEX => true,
            WEIGHTS => {
                let is_tuned = |weights: Weights| weights.metadata.contains_key(TUNED_BY);
                !(found.is_file() && Weights::read(path).is_ok_and(is_tuned))
            }
            _ => fs::read(path)
                .ok()
                .zip(fs::read(self.0.join(name)).ok())
                .is_none_or(|(a, b)| a != b),
        }
    }

    /// Saves this folder's model in `output`, with the weights of `model`.
    pub fn save_with(&self, model: &Gpt2, output: &Self) -> Result<()> {
        let mut weights = Weights::of(model)?;
        weights.metadata.insert(TUNED_BY.to_owned(), "the gpt2 example of optask".to_owned());
        weights.write(output.0.join(WEIGHTS))?;
        for name in COMPANIONS {
            let (source, copy) = (self.0.join(name), output.0.join(name));
            if source.exists() && !copy.exists() {
                fs::copy(source, &copy)
                    .map_err(|error| fault(&copy, format!("cannot be written: {error}")))?;
            }
        }
        Ok(())
    }
}

pub struct Vocabulary(Tokenizer);

impl Vocabulary {
    /// Reads `tokenizer.json`, or else the two files that older models have in its place.
    pub fn read(folder: &Folder) -> Result<Self> {
        let has = |name| folder.0.join(name).exists();
        if has("tokenizer.json") || !has("vocab.json") {
            let mut tokenizer =
                folder.parse("tokenizer.json", |text| Tokenizer::from_bytes(text))?;
            tokenizer.with_padding(None).with_truncation(None).map_err(Error::message)?;
            return Ok(Self(tokenizer));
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
        Ok(Self(tokenizer))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        let encoding = self.0.encode_fast(text, false).map_err(Error::message)?;
        Ok(encoding.get_ids().iter().map(|&id| id.into()).collect())
    }

    pub fn decode(&self, ids: &[i64]) -> Result<String> {
        let ids = Vec::from_iter(ids.iter().map(|&id| id as u32));
        self.0.decode(&ids, false).map_err(Error::message)
    }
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
            Vocabulary::read(&Folder(folder.path().to_owned()))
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
