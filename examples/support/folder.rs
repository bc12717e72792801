//! The files of a model as `transformers` keeps them: its configuration, vocabulary and weights.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use optask::io::Weights;
use optask::{Error, Result, Tensor};
use tokenizers::Tokenizer;

use crate::text::normalise;

pub const CONFIG: &str = "config.json";

pub const WEIGHTS: &str = "model.safetensors";

/// What a sharded model has in place of that.
pub const INDEX: &str = "model.safetensors.index.json";

/// The key in the metadata that marks the weights which a later run may replace.
const TUNED_BY: &str = "tuned_by";

pub struct Folder(pub PathBuf);

pub fn fault(path: &Path, why: impl Display) -> Error {
    Error::message(format!("{} {why}", path.display()))
}

impl Folder {
    /// Parses one of the folder's text files.
    pub fn parse<T, E: Display>(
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

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// Makes the folder for a result of tuning. That comes before training, so a bad path costs nothing.
    ///
    /// `is_foreign` says whether the file of one of these `names` would be destroyed, or be mixed up with the result.
    pub fn for_output(
        path: &Path,
        names: &[&str],
        is_foreign: impl Fn(&str, &Path) -> bool,
    ) -> Result<Self> {
        let made = fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        made.map_err(|error| fault(path, format!("cannot be written to: {error}")))?;
        let is_taken = |name: &&str| {
            let path = &path.join(name);
            path.symlink_metadata().is_ok() && is_foreign(name, path)
        };
        let taken = Vec::from_iter(names.iter().copied().filter(is_taken)).join(", ");
        if !taken.is_empty() {
            let why = format!(
                "holds {taken}, which tuning this model did not put there; choose another --output"
            );
            return Err(fault(path, why));
        }
        Ok(Self(path.to_owned()))
    }

    /// Writes `weights`, with the mark that lets a later run replace them.
    pub fn write_tuned(&self, name: &str, mut weights: Weights) -> Result<()> {
        let example = format!("the {} example of optask", env!("CARGO_CRATE_NAME"));
        weights.metadata.insert(TUNED_BY.to_owned(), example);
        weights.write(self.0.join(name))
    }
}

/// Whether `path` is a file, and no link, that [`Folder::write_tuned`] wrote.
pub fn is_tuned(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file())
        && Weights::read(path).is_ok_and(|weights| weights.metadata.contains_key(TUNED_BY))
}

/// The text of `--text`.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|error| fault(path, format!("cannot be read: {error}")))?;
    String::from_utf8(normalise(&bytes).map_err(|why| fault(path, why))?).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        fault(path, format!("is not UTF-8 on line {line}; save it as UTF-8"))
    })
}

pub struct Vocabulary(pub Tokenizer);

impl Vocabulary {
    pub fn read(folder: &Folder) -> Result<Self> {
        let mut tokenizer = folder.parse("tokenizer.json", |text| Tokenizer::from_bytes(text))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::message)?;
        Ok(Self(tokenizer))
    }

    /// The tokens of `text`, with none added.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        self.encode_with(text, false)
    }

    /// The same, and if `marks`, those that the tokenizer puts around a text, such as Llama's `<s>`.
    pub fn encode_with(&self, text: &str, marks: bool) -> Result<Vec<i64>> {
        let encoding = self.0.encode_fast(text, marks).map_err(Error::message)?;
        Ok(encoding.get_ids().iter().map(|&id| id.into()).collect())
    }

    pub fn decode(&self, ids: &[i64]) -> Result<String> {
        let ids = Vec::from_iter(ids.iter().map(|&id| id as u32));
        self.0.decode(&ids, false).map_err(Error::message)
    }
}

/// A loss needs a token to go on, and one to predict.
pub fn at_least_two(ids: Vec<i64>, flag: &str) -> Result<Vec<i64>> {
    match ids.len() {
        count @ ..2 => {
            Err(Error::message(format!("{flag} needs at least 2 tokens, and has {count}")))
        }
        _ => Ok(ids),
    }
}

/// The line that `--score` prints for `ids`. The model sees `positions` tokens at most, and `loss` is its own.
pub fn score(
    ids: Vec<i64>,
    positions: usize,
    loss: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<String> {
    let ids = at_least_two(ids, "--score")?;
    if ids.len() > positions {
        let message = format!("--score has {} tokens, and the model takes {positions}", ids.len());
        return Err(Error::message(message));
    }
    Ok(format!("loss {:.6}", loss(&Tensor::from_slice(&ids, &[1, ids.len()])?)?.item::<f32>()?))
}
