//! Loading and saving take the memory of the tensors, and little more.

use std::process::Command;
use std::{env, fs};

use optask::io::Weights;
use optask::prelude::*;
use safetensors::Dtype;

use super::write_vector;

/// The peak is the whole process's, so each file gets a process of its own, which this variable names.
const FOLDER: &str = "OPTASK_TEST_FOLDER";

const BYTES: usize = 40_000_008;

fn resident(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    1024 * line.split_whitespace().next().unwrap().parse::<usize>().unwrap()
}

/// Copies `in` to `out`, and checks what that adds to the process.
fn copy_in(folder: &std::path::Path) -> Result<()> {
    Weights::read(folder.join("small"))?.write(folder.join("out"))?;
    let before = resident("VmRSS:");
    let weights = Weights::read(folder.join("in"))?;
    weights.write(folder.join("out"))?;
    let (taken, x) = (resident("VmHWM:") - before, &weights.tensors["x"]);
    let bytes = x.elements() * x.dtype().size();
    // The simulator is in this process, and keeps a byte beside each of its own.
    let copies = if matches!(x.device(), Device::Cuda(_)) { 2 } else { 1 };
    assert!(taken < copies * bytes + BYTES / 3, "{bytes} bytes of {} took {taken}", x.dtype());
    Ok(())
}

#[test]
fn a_large_tensor_is_never_held_twice() -> Result<()> {
    if let Some(folder) = env::var_os(FOLDER) {
        return copy_in(folder.as_ref());
    }
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    write_vector(&path("small"), Dtype::U8, &[1]);
    // The pattern's length divides no piece, so a misplaced piece shows.
    let repeated = |pattern: &[u8], bytes| pattern.repeat(bytes / pattern.len());
    let (doubles, floats) =
        ([1f64, 2.0, 3.0].map(f64::to_le_bytes), [1f32, 2.0, 3.0].map(f32::to_le_bytes));
    let longs = [1u64, 2, 3].map(u64::to_le_bytes);
    for (dtype, stored, loaded) in [
        (Dtype::F32, floats.as_flattened(), floats.as_flattened()),
        (Dtype::BOOL, &[0, 1, 7], &[0, 1, 1]),
        (Dtype::F64, doubles.as_flattened(), doubles.as_flattened()),
        (Dtype::U64, longs.as_flattened(), longs.as_flattened()),
    ] {
        write_vector(&path("in"), dtype, &repeated(stored, BYTES));
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([std::thread::current().name().unwrap(), "--exact"]).env(FOLDER, folder.path());
        let output = child.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        let saved = fs::read(path("out")).unwrap();
        let saved = safetensors::SafeTensors::deserialize(&saved).unwrap();
        assert!(
            saved.tensor("x").unwrap().data() == loaded.repeat(BYTES / stored.len()),
            "{dtype}"
        );
    }
    Ok(())
}
