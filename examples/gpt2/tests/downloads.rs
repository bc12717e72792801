//! Downloads from a stand-in for Hugging Face on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use crate::hub::{self, Needs};

const TOKEN: &str = "hf_secret";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

const FILES: [(&str, &str); 5] = [
    ("config.json", "{}"),
    ("tokenizer.json", "tokens"),
    ("model.safetensors.index.json", r#"{"weight_map": {"x": "a", "y": "b"}}"#),
    ("a", "first"),
    ("b", "second"),
];

fn find(model: &str) -> optask::Result<PathBuf> {
    hub::find(model, &crate::NEEDS)
}

/// Every model is private. `owner/moved` has become `owner/whole`, `owner/cut` cuts its last file
/// short, and `owner/part` lacks it.
fn answer(mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = request[0].split(' ').nth(1).unwrap();
    let (model, name) = path.split_once("/resolve/main/").unwrap();
    let file = FILES.iter().find(|(own, _)| *own == name && (model, name) != ("/owner/part", "b"));
    let (status, headers, text) = match file {
        _ if !request.iter().any(|line| line.ends_with(TOKEN)) => (401, String::new(), ""),
        _ if model == "/owner/moved" => {
            (307, format!("Location: {}\r\n", path.replace("moved", "whole")), "")
        }
        Some((_, text)) => (200, format!("ETag: \"{name}\"\r\n"), *text),
        None => (404, String::new(), ""),
    };
    let length = text.len() + usize::from((model, name) == ("/owner/cut", "b"));
    let body = if request[0].starts_with("HEAD") { "" } else { text };
    let headers = format!("{headers}X-Repo-Commit: {COMMIT}\r\nContent-Length: {length}");
    write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}\r\n\r\n{body}").unwrap();
}

/// Settings come from the environment, so the calling test runs again in a process that has these.
/// There this gives `HF_HOME`.
fn home(token: &str) -> Option<PathBuf> {
    const CHILD: &str = "OPTASK_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return env::var_os("HF_HOME").map(PathBuf::from);
    }
    let (listener, home) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact"]).env_clear().env(CHILD, "1");
    child.env("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap()));
    child.env("HOME", home.path()).env("HF_HOME", home.path()).env("HF_TOKEN", token);
    thread::spawn(move || listener.incoming().flatten().for_each(answer));
    let output = child.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    None
}

#[track_caller]
fn assert_whole(folder: &Path) {
    for (name, text) in FILES {
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), text);
    }
}

#[test]
fn the_token_follows_a_redirect_within_its_host() {
    if home(TOKEN).is_some() {
        assert_whole(&find("owner/moved").unwrap());
    }
}

#[test]
fn a_download_goes_to_pythons_cache() {
    let Some(home) = home(TOKEN) else { return };
    let model = home.join("hub/models--owner--whole");
    assert_eq!(find("owner/whole").unwrap(), model.join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(model.join("refs/main")).unwrap(), COMMIT);
}

#[test]
fn the_weights_of_a_model_that_is_refused_are_not_downloaded() {
    if home(TOKEN).is_some() {
        let folder =
            hub::find("owner/whole", &Needs { accepts: |_| false, ..crate::NEEDS }).unwrap();
        assert_eq!(folder.read_dir().unwrap().count(), 1);
    }
}

#[test]
fn what_python_has_downloaded_needs_no_server() {
    let Some(home) = home("one that the server refuses") else { return };
    let message = find("owner/whole").unwrap_err().to_string();
    assert!(message.contains("no such model, or it needs an HF_TOKEN"), "{message}");

    let model = home.join("hub/models--owner--whole");
    let snapshot = model.join("snapshots").join(COMMIT);
    [&snapshot, &model.join("refs")].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::write(model.join("refs/main"), COMMIT).unwrap();
    FILES.iter().for_each(|(name, text)| fs::write(snapshot.join(name), text).unwrap());
    assert_eq!(find("owner/whole").unwrap(), snapshot);
}

#[test]
fn a_download_that_is_not_whole_is_an_error_every_time() {
    if home(TOKEN).is_some() {
        for _ in 0..2 {
            assert!(find("owner/cut").is_err());
            assert!(find("owner/part").unwrap_err().to_string().ends_with("it has no b"));
        }
    }
}

#[test]
fn a_path_that_is_no_folder_is_not_taken_for_a_name() {
    for path in ["./missing", "/missing", "a/b/c", "Cargo.toml", ""] {
        assert!(find(path).unwrap_err().to_string().contains("neither a folder nor a name"));
    }
}
