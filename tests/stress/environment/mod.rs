//! Whole processes, whose cache, compiler or disk lets them down.

mod cache;
mod compiler;
mod deploying;
#[path = "../../language/peak.rs"]
mod peak;
mod saving;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use optask::io::Weights;
use optask::{Device, Tensor};
use tempfile::TempDir;

/// A folder with an input file, in which `optask run` has its own cache and temporary directory.
struct Site {
    folder: TempDir,
    device: Device,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("größe 大 $x; ").tempdir().unwrap();
        let site = Self { folder, device: Device::Cpu };
        let x = Device::Reference.scope(|| Tensor::from_slice(&[-2f32, 3.0], &[2])).unwrap();
        let mut input = Weights::default();
        input.tensors.insert("x".to_owned(), x);
        input.write(site.path("in")).unwrap();
        fs::create_dir(site.path("tmp")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `call` on its device, after the shell commands in `setup`, and writes the file `output`.
    fn command(&self, setup: &str, call: &str, output: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args([
                "-c",
                &format!("{setup}\nexec \"$@\""),
                "sh",
                env!("CARGO_BIN_EXE_command-line"),
            ])
            .args(
                format!("run {call} --device {} --inputs in --outputs {output}", self.device)
                    .split(' '),
            )
            .current_dir(self.folder.path())
            .env("OPTASK_CACHE_DIR", self.path("cache"))
            .env("TMPDIR", self.path("tmp"));
        command
    }

    fn run(&self, setup: &str, call: &str) -> Output {
        _ = fs::remove_file(self.path("out"));
        self.command(setup, call, "out").output().unwrap()
    }

    fn result(&self, file: &str) -> Vec<f32> {
        let read = || Weights::read(self.path(file))?.tensors["y"].to_vec();
        Device::Reference.scope(read).unwrap()
    }

    /// Asserts that `Relu` gives the right answer, and returns what was said meanwhile.
    #[track_caller]
    fn works(&self, setup: &str) -> String {
        let output = self.run(setup, "Relu");
        assert!(output.status.success(), "{}", messages(&output));
        assert_eq!(self.result("out"), [0.0, 3.0]);
        messages(&output)
    }

    /// Asserts that `Relu` fails with `words`, and leaves nothing behind.
    #[track_caller]
    fn fails(&self, setup: &str, words: &[&str]) {
        let output = self.run(setup, "Relu");
        let message = messages(&output);
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert!(!self.path("out").exists() && files_in(&self.path("tmp")).is_empty());
    }

    /// The setup for a compiler that runs `script` before each build.
    fn compiler(&self, script: &str) -> &'static str {
        let text =
            format!("#!/bin/sh\ncase \"$*\" in *-shared*) {script};; esac\nexec cc \"$@\"\n");
        fs::write(self.path("compiler.txt"), text).unwrap();
        // The shell makes the executable, since one that this process had open could be found busy.
        "cp compiler.txt compiler; chmod +x compiler; export OPTASK_CC=./compiler"
    }
}

fn messages(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
    files.sort();
    files
}

/// The code in a cache and its checksums, each before its code.
fn kernel_files(cache: &Path) -> Vec<PathBuf> {
    Vec::from_iter(files_in(cache).into_iter().filter(|file| !file.ends_with("platforms")))
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}
