//! Builds the `train` example, for the tests of several crates that run it.

use std::process::Command;

/// The path of the program, built with these further flags of Cargo.
pub fn build_train(flags: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--example", "train", "--message-format=json"]).args(flags);
    // Cargo set these for the test, and some build scripts would run again because of them.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|own| text.starts_with(own)) {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).unwrap();
        message["executable"].as_str().map(str::to_owned)
    };
    String::from_utf8(output.stdout).unwrap().lines().rev().find_map(executable).unwrap()
}
