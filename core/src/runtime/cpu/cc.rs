//! Builds shared libraries with the system's C compiler.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

use crate::base::{Error, Result, remembered};
use crate::emit::c_flags;
use crate::ir::VectorUnit;
use crate::runtime::settings;

/// Kernels need no start-up code, and linking is faster without it where that is allowed.
const LINK_FLAGS: &[&str] = if cfg!(target_os = "linux") {
    &["-shared", "-fPIC", "-pipe", "-nostartfiles"]
} else {
    &["-shared", "-fPIC"]
};

fn compiler() -> String {
    settings::variable("OPTASK_CC").unwrap_or_else(|| "cc".to_owned())
}

fn run(command: &mut Command, purpose: &str) -> Result<Output> {
    let name = compiler();
    let advice = "Install gcc or clang, name another compiler in OPTASK_CC, or use the slow `reference` device, which needs none";
    let output = command.output().map_err(|error| {
        Error::Compile(format!(
            "the cpu device needs a C compiler, but `{name}` cannot be run: {error}. {advice}"
        ))
    })?;
    if output.status.success() {
        return Ok(output);
    }
    let complaint: Vec<_> = String::from_utf8_lossy(&output.stderr)
        .lines()
        .take(12)
        .map(|line| format!("\n  {line}"))
        .collect();
    Err(Error::Compile(format!(
        "`{name}` failed to {purpose} ({}). {advice}{}",
        output.status,
        complaint.concat()
    )))
}

/// What the compiler says of itself.
pub fn version() -> Result<&'static str> {
    static VERSION: OnceLock<Result<String>> = OnceLock::new();
    let version = remembered(&VERSION, || {
        let output = run(Command::new(compiler()).arg("--version"), "tell its version")?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    });
    version.as_deref().map_err(Clone::clone)
}

/// Flags that only save time. Other compilers than gcc, and its older versions, do not know them.
fn time_saving_flags() -> &'static [&'static str] {
    const FLAGS: &[&str] = &[
        // Its range analysis takes exponential time on the long chains of conditions that guard a gradient.
        "--param=ranger-logical-depth=1",
        // Our own passes know the bounds of indices, and have made the vectors.
        "-fno-tree-vrp",
        "-fno-tree-vectorize",
        // They have also merged equal values, and moved them out of loops.
        "-fno-tree-pre",
        "-fno-code-hoisting",
        "-fno-gcse",
        "-fno-rerun-cse-after-loop",
        // These find nothing in vector code, and a processor orders instructions by itself.
        "-fno-tree-loop-distribute-patterns",
        "-fno-store-merging",
        "-fno-tree-tail-merge",
        "-fno-crossjumping",
        "-fno-dse",
        #[cfg(target_arch = "x86_64")]
        "-fno-schedule-insns2",
        // Allocating registers loop by loop is slow, and spills constants that a loop shares with its ends.
        "-fira-region=one",
        "-fno-use-linker-plugin",
        // Reading the C library is most of a link, and the process has it loaded.
        #[cfg(target_os = "linux")]
        "-nostdlib",
        "-lgcc",
    ];
    static ARE_KNOWN: OnceLock<bool> = OnceLock::new();
    let are_known = remembered(&ARE_KNOWN, || {
        let arguments = ["-Werror", "-fsyntax-only", "-x", "c", "-"];
        run(Command::new(compiler()).args(FLAGS).args(arguments), "try some flags").is_ok()
    });
    if *are_known { FLAGS } else { &[] }
}

/// One line that changes with the compiler's name and with all that it says of itself. A wrapper tells the
/// version of the compiler that it calls.
pub fn identity() -> Result<String> {
    let version = version()?;
    let hash = blake3::hash(format!("{}\n{version}", compiler()).as_bytes()).to_hex();
    Ok(format!("{} [{}]", version.lines().next().unwrap_or_default(), &hash[..16]))
}

pub fn flags(unit: VectorUnit) -> Vec<String> {
    c_flags(unit).iter().chain(LINK_FLAGS).map(|&flag| flag.to_owned()).collect()
}

/// Links `objects` into a library that stays loaded, since it may have started threads.
pub fn link(objects: &[PathBuf], library: &Path) -> Result<()> {
    let stays: &[&str] = if cfg!(target_os = "linux") { &["-Wl,-z,nodelete", "-ldl"] } else { &[] };
    let mut command = Command::new(compiler());
    command
        .args(["-shared", "-pthread"])
        .args(objects)
        .args(stays)
        .args(["-lm", "-o"])
        .arg(library);
    run(&mut command, "link the library").map(drop)
}

/// Compiles `source` to `library`, whose folder is its own.
pub fn build(source: &str, flags: &[String], library: &Path) -> Result<()> {
    let file = library.with_file_name("kernel.c");
    std::fs::write(&file, source)
        .map_err(|error| Error::Compile(format!("cannot write {}: {error}", file.display())))?;
    run(
        Command::new(compiler())
            .args(flags)
            .arg(&file)
            .args(time_saving_flags())
            .arg("-o")
            .arg(library),
        "build a kernel",
    )?;
    let missing = || Error::Compile(format!("`{}` succeeded, but wrote no library", compiler()));
    library.exists().then_some(()).ok_or_else(missing)
}
