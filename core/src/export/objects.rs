//! The object files of an exported operator. Each is named by its contents, so that equal ones are built and linked once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::text::quoted;
use crate::base::{Result, side_by_side};
use crate::emit::{self, dynamic_shared_bytes, symbol};
use crate::ir::VectorUnit;
use crate::lower::Lowered;
use crate::runtime::ahead::{Target, object};

/// The types of the C interface.
pub const TYPES: &str = include_str!("runtime/optask.h");

const RUNTIME_HEADER: &str = include_str!("runtime/runtime.h");

const RUNTIME: [&str; 4] = [
    include_str!("runtime/cuda.c"),
    include_str!("runtime/dispatch.c"),
    include_str!("runtime/run.c"),
    include_str!("runtime/threads.c"),
];

pub fn hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..20].to_owned()
}

/// It changes with the runtime, whose objects cannot be mixed with those of another.
pub fn runtime_version() -> String {
    hash(&[TYPES, RUNTIME_HEADER].concat())
}

/// `source`, after the runtime's headers.
fn with_headers(source: &str) -> String {
    let lines =
        ["#define _GNU_SOURCE", TYPES, RUNTIME_HEADER, source].into_iter().flat_map(str::lines);
    lines.filter(|line| !line.starts_with("#include \"")).flat_map(|line| [line, "\n"]).collect()
}

/// The objects of the runtime, and one for `source`, which may call that.
pub fn runtime_objects(source: &str) -> Result<Vec<Vec<u8>>> {
    let sources = Vec::from_iter(RUNTIME.into_iter().chain([source]));
    side_by_side(sources.into_iter(), None, |it| object(&with_headers(it), None))
        .into_iter()
        .collect()
}

enum Job {
    Host(String),
    Cpu(String, VectorUnit),
    Gpu(String, Target),
}

#[derive(Default)]
pub struct Objects {
    jobs: BTreeMap<String, Job>,
    /// What the host's code must declare, by name.
    declarations: BTreeMap<String, String>,
}

impl Objects {
    /// What the host's code calls each invocation of `kernel`.
    pub fn add_kernel(&mut self, kernel: &Lowered, target: Target) -> Vec<String> {
        let source = emit::source(&kernel.module);
        let name =
            format!("k{}", hash(&format!("{:?} {} {source}", target.unit(), target.is_hopper())));
        let (mut names, mut renames) = (Vec::new(), String::new());
        for invocation in &kernel.invocations {
            let (plain, own) = (symbol(&invocation.function), format!("{name}_{}", names.len()));
            renames += &format!("#define {plain} {own}\n");
            let declaration = match kernel
                .module
                .functions
                .iter()
                .find(|it| it.name == invocation.function)
            {
                Some(function) if target.unit().is_none() => {
                    let ([x, y, z], shared) =
                        (invocation.launch.threads, dynamic_shared_bytes(function));
                    format!(
                        "extern optask_module {name};\nstatic optask_kernel {own} = {{&{name}, \"{plain}\", {{{x}, {y}, {z}}}, {shared}, 0}};\n"
                    )
                }
                _ => format!("optask_block {own};\n"),
            };
            self.declarations.insert(own.clone(), declaration);
            names.push(own);
        }
        let job = match target.unit() {
            Some(unit) => Job::Cpu(renames + &source, unit),
            None => Job::Gpu(source, target),
        };
        self.jobs.insert(name, job);
        names
    }

    /// Adds the host's code, and builds everything.
    pub fn build(mut self, name: &str, host: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let declarations = String::from_iter(self.declarations.into_values());
        self.jobs.insert(name.to_owned(), Job::Host(declarations + host));
        let mut jobs = Vec::from_iter(self.jobs);
        jobs.sort_by_key(|(_, Job::Host(source) | Job::Cpu(source, _) | Job::Gpu(source, _))| {
            Reverse(source.len())
        });
        let build = |(name, job): (String, Job)| {
            let code = match job {
                Job::Host(source) => object(&with_headers(&source), None),
                Job::Cpu(source, unit) => object(&source, Some(unit)),
                Job::Gpu(source, target) => {
                    object(&with_headers(&module(&name, &source, target)?), None)
                }
            };
            code.map(|code| (name, code))
        };
        side_by_side(jobs.into_iter(), None, build).into_iter().collect()
    }
}

/// C that holds the code of one kernel for a GPU.
fn module(name: &str, source: &str, target: Target) -> Result<String> {
    let cubin = quoted(target.cubin(source)?);
    let ptx = if target.is_hopper() { "0".to_owned() } else { quoted(target.ptx(source)?) };
    Ok(format!(
        "static _Alignas(64) const char cubin[] = {cubin};\noptask_module {name} = {{cubin, {ptx}, 0}};\n"
    ))
}
