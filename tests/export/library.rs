//! Exports operators, and calls them as their Python package does.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null_mut;

use optask::__private::{Scalar, TensorType};
use serde_json::Value;
use tempfile::TempDir;

use crate::memory::Memory;

/// Runs `optask export` with the words of `line`, and gives what it said. It builds for one vector unit only, unless
/// `vector` is empty.
pub fn export_for(vector: &str, line: &str, out: &Path) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_exporter"));
    command
        .arg("export")
        .args(line.split_whitespace())
        .arg("--out")
        .arg(out)
        .env("OPTASK_VECTOR", vector);
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    if output.status.success() && !said.contains("panicked") { Ok(said) } else { Err(said) }
}

pub fn export(line: &str, out: &Path) -> Result<String, String> {
    let optask::__private::middle::Machine::Cpu(cpu) =
        optask::__private::middle::this_cpu().unwrap()
    else {
        unreachable!()
    };
    export_for(&format!("{:?}", cpu.unit).to_lowercase(), line, out)
}

/// A folder called `fused` that does not exist yet, and what holds it.
pub fn folder() -> (PathBuf, TempDir) {
    let parent = tempfile::tempdir().unwrap();
    (parent.path().join("fused"), parent)
}

/// `optask_call`
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Call {
    device: i32,
    gpu: i32,
    stream: usize,
    scratch: [usize; 2],
    saved: [usize; 2],
    seed: u64,
    unwanted: u64,
    threads: i64,
    parallel: usize,
}

type Entry =
    unsafe extern "C" fn(&Call, i32, *const usize, *const u64, *const i64, *mut i64) -> i32;

/// The bytes of a tensor.
pub type Data = (TensorType, Vec<u8>);

pub struct Library {
    code: libloading::Library,
    /// The manifest's first.
    overload: Value,
    entry: Entry,
    /// What the export said.
    pub notes: String,
    _folder: TempDir,
}

/// What a training step gives.
pub struct Step {
    /// From the forward that saves nothing, and from the other.
    pub outputs: [Vec<Data>; 2],
    pub gradients: Vec<Data>,
}

impl Library {
    pub fn of(line: &str) -> Result<Self, String> {
        let (path, parent) = folder();
        let notes = export(line, &path)?;
        let manifest: Value =
            serde_json::from_slice(&std::fs::read(path.join(".optask/manifest.json")).unwrap())
                .unwrap();
        let overload =
            manifest["operators"].as_object().unwrap().values().next().unwrap()["overloads"][0]
                .clone();
        // SAFETY: these are the signatures that the export has written.
        unsafe {
            let code =
                libloading::Library::new(path.join(libloading::library_filename("fused"))).unwrap();
            let find =
                code.get::<unsafe extern "C" fn(*const c_char) -> Entry>("fused__entry").unwrap();
            let entry = find(CString::new(overload["entry"].as_str().unwrap()).unwrap().as_ptr());
            Ok(Self { code, overload, entry, notes, _folder: parent })
        }
    }

    fn text(&self, field: &str) -> &str {
        self.overload[field].as_str().unwrap()
    }

    /// `seed_of` gives the gradient of an output. Random numbers follow the seed 7. A gradient of an input whose bit is
    /// in `unwanted` is left out.
    pub fn step(
        &self,
        inputs: &[Data],
        numbers: &[Scalar],
        seed_of: impl Fn(usize) -> Vec<u8>,
        unwanted: u64,
    ) -> Result<Step, String> {
        let is_on_gpu = self.text("key").starts_with("cuda");
        let extents = Vec::from_iter(inputs.iter().flat_map(|it| &it.0.shape).map(|&it| it as i64));
        let bits = |number: &Scalar| {
            if let Scalar::Float(it) = number { it.to_bits() } else { number.int() as u64 }
        };
        let numbers = Vec::from_iter(numbers.iter().map(bits));
        let mut call = Call { device: is_on_gpu.into(), seed: 7, threads: 3, ..Call::default() };
        let run = |call: &Call, task, data: &[Option<&Memory>], found| {
            let data = Vec::from_iter(data.iter().map(|it| it.map_or(0, |it| it.address)));
            // SAFETY: each tensor has the memory that the library has asked for.
            unsafe {
                if (self.entry)(
                    call,
                    task,
                    data.as_ptr(),
                    numbers.as_ptr(),
                    extents.as_ptr(),
                    found,
                ) == 0
                {
                    return Ok(());
                }
                let message = self
                    .code
                    .get::<unsafe extern "C" fn() -> *const c_char>("fused_message")
                    .unwrap();
                Err(CStr::from_ptr(message()).to_string_lossy().into_owned())
            }
        };
        let mut found = [0; 1024];
        run(&call, -1, &[], found.as_mut_ptr())?;
        let (described, mut left) =
            (self.overload["outputs"].as_array().unwrap(), found[3..].iter());
        let types = Vec::from_iter(described.iter().map(|it| {
            let shape =
                left.by_ref().take(it["shape"].as_array().unwrap().len()).map(|&it| it as usize);
            TensorType {
                dtype: it["dtype"].as_str().unwrap().parse().unwrap(),
                shape: shape.collect(),
            }
        }));
        let held = inputs
            .iter()
            .map(|it| it.0.bytes())
            .chain(types.iter().map(TensorType::bytes))
            .sum::<usize>();
        if found[0].max(found[1]) as usize > (256 << 20) + 64 * held {
            return Err(format!("it asks for {} and {} bytes of scratch", found[0], found[1]));
        }

        let new = |bytes| Memory::new(bytes, is_on_gpu);
        let read = |types: &[TensorType], all: &[Memory]| {
            Vec::from_iter(types.iter().cloned().zip(all.iter().map(Memory::read)))
        };
        let given = Vec::from_iter(inputs.iter().map(|it| Memory::of(&it.1, is_on_gpu)));
        let (saved, results) = (
            new(found[2] as usize),
            [(); 2].map(|()| Vec::from_iter(types.iter().map(|it| new(it.bytes())))),
        );
        for (task, results) in (0..).zip(&results) {
            let scratch = new(found[0] as usize);
            (call.scratch, call.saved) =
                ([scratch.address, scratch.bytes], [saved.address, saved.bytes]);
            run(&call, task, &Vec::from_iter(given.iter().chain(results).map(Some)), null_mut())?;
        }
        let passes = |at: &usize| "rpRP".contains(described[*at]["usage"].as_str().unwrap());
        let seeds = Vec::from_iter(
            (0..types.len()).map(|at| passes(&at).then(|| Memory::of(&seed_of(at), is_on_gpu))),
        );
        let trained =
            self.text("trained").chars().map(|it| it == 't' && seeds.iter().any(Option::is_some));
        let gradients = Vec::from_iter(
            inputs
                .iter()
                .zip(trained)
                .map(|(it, is_trained)| is_trained.then(|| new(it.0.bytes()))),
        );
        if gradients.iter().any(Option::is_some) {
            let scratch = new(found[1] as usize);
            let data = given
                .iter()
                .chain(&results[1])
                .map(Some)
                .chain(seeds.iter().chain(&gradients).map(Option::as_ref));
            run(
                &Call { scratch: [scratch.address, scratch.bytes], unwanted, ..call },
                2,
                &Vec::from_iter(data),
                null_mut(),
            )?;
        }
        let wanted =
            inputs.iter().zip(&gradients).enumerate().filter(|(at, _)| unwanted >> at & 1 == 0);
        let gradients =
            wanted.filter_map(|(_, (input, it))| Some((input.0.clone(), it.as_ref()?.read())));
        Ok(Step {
            outputs: results.each_ref().map(|it| read(&types, it)),
            gradients: gradients.collect(),
        })
    }
}
