//! Finds a model's folder, and downloads it from Hugging Face the first time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};
use optask::{Error, Result};
use serde::Deserialize;

use crate::folder::{CONFIG, Folder, INDEX, WEIGHTS};

/// What an example wants of a model.
pub struct Needs {
    /// The files beside the weights, of which a model may lack some.
    pub companions: &'static [&'static str],
    /// Whether the configuration will do. If not, nothing more is downloaded.
    pub accepts: fn(&Folder) -> bool,
}

/// `model` if it is a folder. Otherwise the model of that name, in the cache that Python shares.
pub fn find(model: &str, needs: &Needs) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    if Path::new(model).exists() || model.split('/').count() > 2 || !model.split('/').all(is_plain)
    {
        return Err(Error::message(format!(
            "--model {model} is neither a folder nor a name like owner/model"
        )));
    }
    let unusable = |error| {
        Error::message(format!("cannot download {model}; check HF_ENDPOINT: {}", explain(&error)))
    };
    let client = HFClient::new().map_err(unusable)?;
    let endpoint = client.endpoint().to_owned();
    let client = HFClientSync::from_inner(client).map_err(unusable)?;
    let (owner, name) = hf_hub::split_id(model);
    let source = |is_local| Source { repository: client.model(owner, name), is_local };
    source(true).folder(needs).or_else(|_| source(false).folder(needs)).map_err(|why| {
        Error::message(format!(
            "{model} is not a folder, and cannot be downloaded from {endpoint}: {why}"
        ))
    })
}

/// Whether `name` can be part of an address and of a path without leading elsewhere.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

/// A failed connection keeps its cause in its last source.
fn explain(error: &HFError) -> String {
    let sources = std::iter::successors(std::error::Error::source(error), |error| error.source());
    match (error, sources.last()) {
        (HFError::AuthRequired { .. } | HFError::Forbidden { .. }, _) => {
            "there is no such model, or it needs an HF_TOKEN that may read it".to_owned()
        }
        (_, Some(cause)) => format!("{error}: {cause}"),
        (_, None) => error.to_string(),
    }
}

struct Source {
    repository: HFRepositorySync<RepoTypeModel>,
    /// Whether to look in the cache alone.
    is_local: bool,
}

impl Source {
    /// The folder of the model, once it has all that the example needs.
    fn folder(&self, needs: &Needs) -> Result<PathBuf, String> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let config = self.file(CONFIG)?;
        let config = config.ok_or("there is no such model, or it has no config.json")?;
        let folder = Folder(config.parent().unwrap_or(&config).to_owned());
        if !(needs.accepts)(&folder) {
            return Ok(folder.0);
        }
        for name in needs.companions.iter().filter(|&&name| name != CONFIG) {
            self.file(name)?;
        }
        let has = |name| needs.companions.contains(&name) && folder.has(name);
        if !(has("tokenizer.json") || has("vocab.json") && has("merges.txt")) {
            return Err("it has no tokenizer.json".to_owned());
        }
        if self.file(WEIGHTS)?.is_none() {
            let index = self.file(INDEX)?.ok_or("it has no safetensors weights")?;
            let index = fs::read(index).map_err(|error| error.to_string())?;
            let index: Index = serde_json::from_slice(&index)
                .map_err(|error| format!("its {INDEX} is not valid: {error}"))?;
            for shard in BTreeSet::from_iter(index.weight_map.values()) {
                if !is_plain(shard) || self.file(shard)?.is_none() {
                    return Err(format!("it has no {shard}"));
                }
            }
        }
        Ok(folder.0)
    }

    fn file(&self, name: &str) -> Result<Option<PathBuf>, String> {
        let request =
            self.repository.download_file().filename(name).local_files_only(self.is_local);
        match request.progress(Bar(ProgressBar::no_length(), name.to_owned())).send() {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(error) => Err(explain(&error)),
        }
    }
}

/// Shows how far the file of this name has come.
struct Bar(ProgressBar, String);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let (Self(bar, name), ProgressEvent::Download(event)) = (self, event) else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                eprintln!("downloading {name}");
                let style =
                    ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes}  {eta} left");
                bar.set_style(style.expect("the template is valid"));
                bar.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| bar.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                bar.set_position(*bytes_completed)
            }
            DownloadEvent::Complete => {}
        }
    }
}
