//! What the command refuses, and what it does to a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::library::{export, folder};

const THIN: &str = "Thin --shape x=f32[4] mask=f32[4] --fix N";

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                contents(&path)
            } else {
                [(path.clone(), fs::read(path).unwrap())].into()
            }
        })
        .collect()
}

#[test]
fn a_refusal_says_why_and_writes_nothing() {
    let (out, _parent) = folder();
    for (line, words) in [
        ("Opaque --shape x=f32[4]", "Opaque cannot be exported: it is a native operator"),
        ("AroundOpaque --shape x=f32[4]", "it applies `Opaque`"),
        ("Filter --shape x=f32[4]", "the tensor `w` is missing"),
        ("Filter --shape x=f32[9] w=f32[3] --arg stride=0", "`stride >= 1` fails"),
        ("Filter --shape x=f32[9] w=f32[3] --fix Q", "there is no extent `Q` to fix"),
        (
            "Filter --shape x=f32[9] w=f32[3] --device reference",
            "the reference device runs no kernels",
        ),
    ] {
        let said = export(line, &out).unwrap_err();
        assert!(said.contains(words) && said.lines().count() == 1 && !out.exists(), "{said}");
    }
}

#[test]
fn a_folder_of_someone_else_is_left_alone() {
    let (out, _parent) = folder();
    fs::create_dir(&out).and_then(|()| fs::write(out.join("__init__.py"), "mine")).unwrap();
    assert!(export(THIN, &out).unwrap_err().contains("has a `__init__.py` that no export wrote"));
    assert_eq!(Vec::from_iter(contents(&out).into_values()), [b"mine"]);
}

#[test]
fn the_same_export_or_one_that_fails_changes_nothing() {
    let (out, parent) = folder();
    export(THIN, &out).unwrap();
    let before = contents(&out);
    export(THIN, &out).unwrap();
    assert!(contents(&out) == before);

    let compiler = parent.path().join("cannot-link");
    fs::write(&compiler, "#!/bin/sh\ncase \"$*\" in *-pthread*) exit 1;; esac\nexec cc \"$@\"\n")
        .unwrap();
    fs::set_permissions(&compiler, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_exporter"));
    command.arg("export").args(THIN.replace("f32", "f64").split(' ')).arg("--out").arg(&out);
    let said =
        String::from_utf8(command.env("OPTASK_CC", &compiler).output().unwrap().stderr).unwrap();
    assert!(said.contains("failed to link the library") && contents(&out) == before, "{said}");
}

#[test]
fn what_an_edit_of_a_composite_has_outdated_is_dropped() {
    let (out, _parent) = folder();
    let line = |dtype| format!("Choosy --shape x={dtype}[2,3] --fix N,D");
    assert_eq!([line("f64"), line("f32")].map(|line| export(&line, &out).unwrap()), ["", ""]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_exporter"));
    command.arg("export").args(line("f32").split(' ')).arg("--out").arg(&out);
    let said =
        String::from_utf8(command.env("CHOOSY_EDITED", "1").output().unwrap().stderr).unwrap();
    assert!(said.ends_with("must be exported again for cpu x=f64[_,_]\n"), "{said}");
    assert!(!fs::read_to_string(out.join("fused.h")).unwrap().contains("x=f64"));
}
