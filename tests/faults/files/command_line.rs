//! The files of the `optask` binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use safetensors::Dtype;

use super::write_vector;

/// What the command prints in `folder`, or its error.
fn optask(folder: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(out) } else { Err(log) }
}

#[test]
fn kernel_ir_is_read_however_its_lines_end() {
    let folder = tempfile::tempdir().unwrap();
    let opt = |bytes: &[u8]| {
        fs::write(folder.path().join("kernel.ir"), bytes).unwrap();
        optask(folder.path(), "opt kernel.ir")
    };
    let (text, expected) =
        (include_str!("../../passes/cse.ir"), include_str!("../../passes/cse.out"));
    for end in ["\n", "\r\n", "\r"] {
        for mark in ["", "\u{feff}"] {
            let saved = |text: &str| format!("{mark}{}", text.replace('\n', end));
            assert_eq!(opt(saved(text).as_bytes()).as_deref(), Ok(expected), "{end:?} {mark:?}");
            let message =
                opt(saved("// A note\ntarget cuda\n\n  nonsense").as_bytes()).unwrap_err();
            assert!(message.contains("line 4, column 3"), "{message}");
        }
    }
    for mark in ["", "\u{feff}"] {
        let wide =
            Vec::from_iter(format!("{mark}{text}").encode_utf16().flat_map(u16::to_le_bytes));
        let message = opt(&wide).unwrap_err();
        assert!(message.contains("save it as UTF-8"), "{message}");
    }
}

#[test]
fn outputs_do_not_replace_the_inputs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    write_vector(&path, Dtype::F32, &[0; 8]);
    let before = fs::read(&path).unwrap();
    let message = optask(folder.path(), "run Relu --inputs data --outputs ./data").unwrap_err();
    assert!(message.contains("holds the inputs"), "{message}");
    assert_eq!(fs::read(&path).unwrap(), before);
}
