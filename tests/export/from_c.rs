//! A C program over the header.

use std::path::Path;
use std::process::Command;

use crate::library::{export_for, folder};

/// Builds `program.c` against operators that were exported with `options`, and gives the command that runs it.
pub fn program(vector: &str, options: &str, out: &Path) -> Command {
    for line in [
        "Filter --shape x=f32[4096] w=f32[3] --fix K",
        "LookUp --shape table=f32[3,2] lambda=i64[2] --fix V,N,D",
    ] {
        export_for(vector, &format!("{line} {options}"), out).unwrap();
    }
    let (source, binary) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/export/program.c"), out.with_file_name("program"));
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", source, "-I"])
        .arg(out)
        .arg("-L")
        .arg(out)
        .arg(format!("-Wl,-rpath,{}", out.display()));
    assert!(
        cc.args(["-lfused", "-pthread", "-ldl", "-o"]).arg(&binary).status().unwrap().success()
    );
    let mut program = Command::new(binary);
    program.env("PATH", "");
    program
}

#[test]
fn it_runs_on_each_vector_unit_from_many_threads_and_after_a_fork() {
    let (out, _parent) = folder();
    let mut program = program("", "", &out);
    for vector in ["", "avx2", "portable"] {
        assert!(program.env("OPTASK_VECTOR", vector).status().unwrap().success(), "{vector}");
    }
}
