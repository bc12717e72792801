//! Safetensors files, whole, sharded and damaged, against the `safetensors` crate.

use std::fs;
use std::path::Path;

use optask::io::Weights;
use optask::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::{assert_error, floats};

/// A file with one vector.
fn file(name: &str, dtype: Dtype, bytes: &[u8]) -> Vec<u8> {
    let view = TensorView::new(dtype, vec![8 * bytes.len() / dtype.bitsize()], bytes).unwrap();
    safetensors::serialize([(name, view)], None).unwrap()
}

fn read(bytes: &[u8]) -> Result<Weights> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Weights::read(&file)
}

fn names_in(folder: &Path) -> Vec<std::ffi::OsString> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

#[test]
fn views_of_every_type_are_saved_as_their_values() -> Result<()> {
    let (folder, mut weights) = (tempfile::tempdir().unwrap(), Weights::default());
    let view = Tensor::new([[0u8, 1, 0], [1, 1, 0]])?.transpose(0, 1)?.at(1..)?;
    for dtype in ["f32", "f16", "bf16", "i32", "i64", "u8", "bool"] {
        weights.tensors.insert(format!("größe \"{dtype}\""), view.cast(dtype.parse()?)?);
    }
    weights.tensors.insert("empty".into(), Tensor::zeros(&[0, 3])?);
    weights.metadata.insert("note".into(), "kept".into());
    let path = folder.path().join("ü b.safetensors");
    weights.write(&path)?;

    let bytes = fs::read(&path).unwrap();
    let peer = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(peer.tensor("größe \"u8\"").unwrap().data(), [1, 1, 0, 0]);
    let again = Weights::read(folder.path())?;
    assert_eq!(format!("{again:?}"), format!("{weights:?}"));
    for tensor in again.tensors.values().filter(|tensor| tensor.elements() > 0) {
        assert_eq!(floats(tensor), [1.0, 1.0, 0.0, 0.0]);
    }
    Ok(())
}

#[test]
fn numpys_other_types_are_kept_or_widened() -> Result<()> {
    let value =
        |dtype, bytes: &[u8]| read(&file("x", dtype, bytes)).map(|read| read.tensors["x"].clone());
    assert_eq!(value(Dtype::F64, &0.1f64.to_le_bytes())?.item::<f64>()?, 0.1);
    assert_eq!(value(Dtype::I8, &[0xfe])?.item::<i8>()?, -2);
    assert_eq!(value(Dtype::U16, &[0xff; 2])?.item::<i32>()?, 65535);
    assert_eq!(value(Dtype::U32, &[0xff; 4])?.item::<i64>()?, i64::from(u32::MAX));
    assert_error(value(Dtype::F8_E4M3, &[0]), "holds f8_e4m3; the types are");
    Ok(())
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let whole = file("x", Dtype::U8, &[1, 2, 3]);
    for length in 1..whole.len() {
        assert_error(read(&whole[..length]), &format!("it is truncated: it has {length} bytes"));
    }
    assert_error(read(&[]), "it is empty");
    assert_error(read(&[&whole[..], &[0]].concat()), "but it goes on");
}

#[test]
fn a_file_of_another_kind_is_called_what_it_is() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
    let header = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let vast =
        r#"{"x":{"dtype":"U8","shape":[1000000000000000],"data_offsets":[0,1000000000000000]}}"#;
    for (bytes, words) in [
        (pointer.as_bytes(), "a git LFS pointer"),
        (format!("\u{feff}{pointer}").as_bytes(), "a git LFS pointer"),
        (b"PK\x03\x04\0\0\x08\x08\0\0", "a PyTorch pickle"),
        (b"PK\x03\x04\0\0\0\0\0\0", "a PyTorch pickle"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9", "a pickle"),
        (b"\x80\x04\x95\x10\0\0\0\0\0\0\0}", "a pickle"),
        (b"GGUF\x03\0\0\0", "a GGUF file"),
        (b"<!DOCTYPE html>", "a web page"),
        (&[0xff; 20], "an absurd header length of 18446744073709551615"),
        (&header("[1]"), "not a JSON object"),
        (&header(r#"{"x":1}"#), "its header is damaged"),
        (&header(vast), "it is truncated"),
    ] {
        assert_error(read(bytes), words);
    }
}

#[test]
fn a_header_whose_length_looks_like_a_pickle_is_read() -> Result<()> {
    let bytes = [&0x0280u64.to_le_bytes(), format!("{:640}", "{}").as_bytes()].concat();
    assert!(read(&bytes)?.tensors.is_empty());
    Ok(())
}

#[test]
fn shards_load_through_their_index_and_their_faults_are_named() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let read = || Weights::read(folder.path());
    let list = |map: &str| {
        let index = format!(r#"{{"metadata": {{"total_size": 2}}, "weight_map": {map}}}"#);
        put("model.safetensors.index.json", index.as_bytes());
        read()
    };
    put("pytorch_model.bin", b"");
    assert_error(read(), "if pytorch_model.bin is a PyTorch pickle");
    put("1.safetensors", &file("a", Dtype::U8, &[1]));
    put("2.safetensors", &file("b", Dtype::U8, &[2]));
    assert_error(read(), "has 1.safetensors, 2.safetensors, and no index");

    let whole = list(r#"{"a": "1.safetensors", "b": "2.safetensors"}"#)?.tensors;
    assert_eq!([whole["a"].item::<u8>()?, whole["b"].item()?], [1, 2]);
    assert_error(list(r#"{"b": "1.safetensors"}"#), "puts `b` in `1.safetensors`, which lacks it");
    assert_error(list(r#"{"a": "3.safetensors"}"#), "3.safetensors` is not valid safetensors");
    assert_error(list(r#"{"a": "../1.safetensors"}"#), "not a file beside it");
    assert_error(list("7"), "is not JSON with a `weight_map`");
    Ok(())
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() -> Result<()> {
    let (folder, mut weights) = (tempfile::tempdir().unwrap(), Weights::default());
    let path = folder.path().join("w");
    weights.tensors.insert("x".into(), Tensor::new([4f32])?);
    weights.write(&path)?;
    assert_error(weights.write(folder.path().join("no/w")), "cannot write");
    assert_error(weights.write(folder.path()), "cannot write");
    let failing = weights.tensors["x"].index_select(0, &Tensor::new([1])?)?;
    weights.tensors.insert("y".into(), failing);
    assert_error(weights.write(&path), "index 1");
    assert_eq!(Weights::read(&path)?.tensors.len(), 1);
    assert_eq!(names_in(folder.path()), ["w"]);
    Ok(())
}

/// What a reader can see at some moment is what a process that is killed then leaves behind.
#[test]
fn a_file_is_whole_at_every_moment_of_being_replaced() -> Result<()> {
    let (folder, mut weights) = (tempfile::tempdir().unwrap(), Weights::default());
    let path = folder.path().join("w");
    weights.tensors.insert("x".into(), Tensor::from_slice(&vec![7u8; 1 << 20], &[1 << 20])?);
    weights.write(&path)?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..20).try_for_each(|_| weights.write(&path)));
        while !writer.is_finished() {
            assert_eq!(Weights::read(&path)?.tensors["x"].elements(), 1 << 20);
        }
        writer.join().unwrap()
    })
}

#[test]
fn saving_again_removes_what_a_killed_save_left_and_spares_a_running_one() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let paths = [".optask-killed.partial", ".optask-running.partial", "notes.partial", "weights"]
        .map(|name| folder.path().join(name));
    paths.iter().for_each(|path| fs::write(path, "some bytes").unwrap());
    let running = fs::File::open(&paths[1]).unwrap();
    running.lock().unwrap();
    Weights::default().write(&paths[3])?;
    assert_eq!(paths.map(|path| path.exists()), [false, true, true, true]);
    Ok(())
}
