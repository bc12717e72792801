//! Finds a model's folder, and downloads it from Hugging Face the first time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressStyle};
use optask::{Error, Result};
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};

use crate::folder::COMPANIONS;

const INDEX: &str = "model.safetensors.index.json";

/// `model` if it is a folder. Otherwise a copy of the model of that name, under the user's cache.
pub fn find(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    if Path::new(model).exists() || model.split('/').count() > 2 || !model.split('/').all(is_plain)
    {
        return Err(Error::message(format!(
            "--model {model} is neither a folder nor a name like owner/model"
        )));
    }
    let cache = dirs::cache_dir().unwrap_or_else(|| "target".into()).join("optask-models");
    let folder = cache.join(model.replace('/', "--"));
    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
    if !folder.is_dir() {
        let source = format!("{}/{model}/resolve/main", endpoint.trim_end_matches('/'));
        download(&source, &cache, &folder).map_err(|error| {
            Error::message(format!(
                "{model} is not a folder, and cannot be downloaded from {endpoint}: {error}"
            ))
        })?;
    }
    Ok(folder)
}

/// Whether `name` can be part of an address and of a path without leading elsewhere.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

/// `folder` appears only once it is complete.
fn download(source: &str, cache: &Path, folder: &Path) -> io::Result<()> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    fs::create_dir_all(cache)?;
    let partial = tempfile::tempdir_in(cache)?;
    let agent = agent();
    let fetch = |name: &str| fetch(&agent, &format!("{source}/{name}"), &partial.path().join(name));
    let lacks =
        |name: &str| io::Error::other(format!("there is no such model, or it has no {name}"));
    for name in COMPANIONS {
        if !fetch(name)? && name == "config.json" {
            return Err(lacks(name));
        }
    }
    if !fetch("model.safetensors")? {
        if !fetch(INDEX)? {
            return Err(lacks("safetensors weights"));
        }
        let index: Index = serde_json::from_slice(&fs::read(partial.path().join(INDEX))?)?;
        for shard in BTreeSet::from_iter(index.weight_map.values()) {
            if !is_plain(shard) || !fetch(shard)? {
                return Err(lacks(shard));
            }
        }
    }
    // Another process may have been faster.
    fs::rename(partial.path(), folder)
        .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
}

#[allow(deprecated, reason = "`ring` lacks post-quantum key exchange, but builds in seconds")]
fn agent() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    config.timeout_connect(Some(Duration::from_secs(30))).build().into()
}

/// False if the server has no such file. It answers so for a private model too.
fn fetch(agent: &ureq::Agent, address: &str, path: &Path) -> io::Result<bool> {
    let mut request = agent.get(address);
    if let Ok(token) = env::var("HF_TOKEN") {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let body = match request.call() {
        Err(ureq::Error::StatusCode(401 | 403 | 404)) => return Ok(false),
        response => response.map_err(io::Error::other)?.into_body(),
    };
    eprintln!("downloading {address}");
    let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes}  {eta} left");
    let bar = ProgressBar::new(body.content_length().unwrap_or(0))
        .with_style(style.map_err(io::Error::other)?);
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut fs::File::create(path)?)?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Downloads from a server of its own that has `files`, and cuts `broken` short.
    fn downloaded(files: &'static [(&str, &str)], broken: &'static str) -> io::Result<Vec<String>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let source = format!("http://{}", listener.local_addr()?);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let name = &request[0].split(' ').nth(1).unwrap()[1..];
                let file = files.iter().find(|(own, _)| *own == name);
                let (status, text) = file.map_or((404, ""), |(_, text)| (200, *text));
                let length = text.len() + usize::from(name == broken);
                let head =
                    format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}");
                write!(stream, "{head}\r\n\r\n{text}").unwrap();
            }
        });
        let cache = tempfile::tempdir()?;
        let folder = cache.path().join("model");
        download(&source, cache.path(), &folder)
            .inspect_err(|_| assert_eq!(cache.path().read_dir().unwrap().count(), 0))?;
        let names =
            folder.read_dir()?.flatten().map(|entry| entry.file_name().display().to_string());
        Ok(BTreeSet::from_iter(names).into_iter().collect())
    }

    #[test]
    fn a_download_has_every_shard_or_leaves_nothing() {
        const FILES: &[(&str, &str)] = &[
            ("config.json", "{}"),
            (INDEX, r#"{"weight_map": {"x": "a", "y": "b"}}"#),
            ("a", "first"),
            ("b", "second"),
        ];
        assert_eq!(downloaded(FILES, "").unwrap(), ["a", "b", "config.json", INDEX]);
        assert!(downloaded(FILES, "b").is_err());
        assert!(downloaded(&FILES[..3], "").unwrap_err().to_string().ends_with("it has no b"));
        assert!(downloaded(&[], "").unwrap_err().to_string().contains("no such model"));
    }

    #[test]
    fn a_path_that_is_no_folder_is_not_taken_for_a_name() {
        for path in ["./missing", "/missing", "a/b/c", "Cargo.toml", ""] {
            assert!(find(path).unwrap_err().to_string().contains("neither a folder nor a name"));
        }
    }
}
