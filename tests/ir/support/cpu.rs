//! Builds a module into a program with `driver.c`, and runs that.

use std::fs::{self, File};
use std::process::Command;

use super::{Buffer, Case, Machine, Module, VectorUnit, emit};

/// The vector units that this processor has.
pub fn units() -> Vec<VectorUnit> {
    #[cfg(target_arch = "x86_64")]
    let special = [
        (VectorUnit::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
        (
            VectorUnit::Avx512,
            is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512dq"),
        ),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let special = [(VectorUnit::Neon, cfg!(target_arch = "aarch64"))];
    let present = special.into_iter().filter_map(|(unit, present)| present.then_some(unit));
    present.chain([VectorUnit::Portable]).collect()
}

pub fn run(
    machine: Machine,
    unit: VectorUnit,
    module: &Module,
    cases: &[Case],
) -> Vec<Vec<Buffer>> {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str| dir.path().join(name);
    let table: String = cases.iter().map(|case| emit::symbol(&case.kernel.name) + ", ").collect();
    let source = format!(
        "{}void (*const kernels[])(void *const *, long long) = {{{table}0}};\n",
        emit::source(module)
    );
    fs::write(file("kernels.c"), source).unwrap();
    fs::write(file("driver.c"), include_str!("driver.c")).unwrap();
    let mut compiler = Command::new(machine.compiler);
    compiler.current_dir(&dir).args(emit::c_flags(unit)).args([
        "-Werror",
        "kernels.c",
        "driver.c",
        "-o",
        "run",
    ]);
    output_of(compiler.args(machine.emulator.map(|_| "-static")));

    let mut input = Vec::new();
    for case in cases {
        input.extend(u64::from(case.kernel.launch.unwrap().blocks).to_le_bytes());
        input.extend((case.buffers.len() as u64).to_le_bytes());
        for bytes in case.buffers.iter().map(Buffer::bytes) {
            input.extend((bytes.len() as u64).to_le_bytes());
            input.extend(bytes);
        }
    }
    fs::write(file("input"), input).unwrap();
    let mut program = Command::new(machine.emulator.map_or(file("run"), Into::into));
    program.args(machine.emulator.map(|_| file("run"))).stdin(File::open(file("input")).unwrap());
    let output = output_of(&mut program);
    let mut rest = output.as_slice();
    let mut read = |buffer: &Buffer| {
        Buffer::from_bytes(
            buffer.dtype,
            rest.split_off(..buffer.values.len() * buffer.dtype.size()).unwrap(),
        )
    };
    cases.iter().map(|case| case.buffers.iter().map(&mut read).collect()).collect()
}

#[cfg(target_arch = "x86_64")]
pub fn assembly(module: &Module) -> String {
    let super::Target::Cpu(unit) = module.target else { panic!("{} is not a CPU", module.target) };
    let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    fs::write(&file, emit::source(module)).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(emit::c_flags(unit)).args(["-S", "-o", "-"]).arg(file.path());
    String::from_utf8(output_of(&mut compiler)).unwrap()
}

fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
    output.stdout
}
