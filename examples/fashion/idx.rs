//! Reads images and labels in IDX, the format of MNIST.

use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use optask::{Error, Result, Tensor};

pub const SIDE: usize = 28;
pub const CLASSES: usize = 10;

/// The images of one part of the data set, as `u8[count, SIDE, SIDE]`, and their labels.
pub fn read(folder: &Path, part: &str) -> Result<[Tensor; 2]> {
    let images_path = find(folder, &format!("{part}-images"), 3)?;
    let labels_path = find(folder, &format!("{part}-labels"), 1)?;
    let (images, labels) = (load(&images_path, &[SIDE, SIDE])?, load(&labels_path, &[])?);
    let count = images.len() / (SIDE * SIDE);
    if labels.len() != count {
        let why = format!(
            "has {} labels, but {} has {count} images",
            labels.len(),
            images_path.display()
        );
        return Err(fault(&labels_path, why));
    }
    if let Some(label) = labels.iter().find(|&&label| usize::from(label) >= CLASSES) {
        return Err(fault(
            &labels_path,
            format!("has the label {label}, but there are {CLASSES} classes"),
        ));
    }
    Ok([Tensor::from_slice(&images, &[count, SIDE, SIDE])?, Tensor::from_slice(&labels, &[count])?])
}

fn fault(path: &Path, why: String) -> Error {
    Error::message(format!("{} {why}", path.display()))
}

/// Some unpackers give the files a dot before `idx`.
fn find(folder: &Path, stem: &str, axes: usize) -> Result<PathBuf> {
    let names = ["-", "."].map(|mark| format!("{stem}{mark}idx{axes}-ubyte"));
    let paths =
        names.iter().flat_map(|name| [folder.join(name), folder.join(format!("{name}.gz"))]);
    paths.into_iter().find(|path| path.is_file()).ok_or_else(|| {
        let advice = "install Debian's dataset-fashion-mnist, or name another folder with --data";
        fault(folder, format!("has no {}, gzipped or not; {advice}", names[0]))
    })
}

fn load(path: &Path, item: &[usize]) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot be read: {error}"));
    bytes.and_then(unpack).and_then(|bytes| parse(&bytes, item)).map_err(|why| fault(path, why))
}

/// Goes by the contents, since browsers unpack a download and keep its name.
fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    if !bytes.starts_with(b"\x1f\x8b") {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    match MultiGzDecoder::new(&bytes[..]).read_to_end(&mut plain) {
        Ok(_) => Ok(plain),
        Err(error) => Err(format!("is a truncated or damaged gzip file: {error}")),
    }
}

/// The bytes of a list of at least one item, each of the shape `item`.
fn parse(bytes: &[u8], item: &[usize]) -> Result<Vec<u8>, String> {
    const UNSIGNED_BYTES: u8 = 8;
    let axes = 1 + item.len();
    let Some(rest) = bytes.strip_prefix(&[0, 0, UNSIGNED_BYTES, axes as u8]) else {
        return Err(format!("is not an IDX file of bytes in {axes} dimensions"));
    };
    let (header, data) = rest.split_at_checked(4 * axes).ok_or("is truncated in its header")?;
    let shape = Vec::from_iter(
        header.as_chunks().0.iter().map(|&extent| u32::from_be_bytes(extent) as usize),
    );
    if shape[0] == 0 || shape[1..] != *item {
        return Err(format!("has the shape {shape:?}, but must list items of the shape {item:?}"));
    }
    match shape.iter().product::<usize>() {
        needed if needed == data.len() => Ok(data.to_vec()),
        needed => Err(format!(
            "is truncated or damaged: its shape {shape:?} needs {needed} bytes, and it has {}",
            data.len()
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    fn idx(shape: &[u32], data: &[u8]) -> Vec<u8> {
        let extents = shape.iter().flat_map(|extent| extent.to_be_bytes());
        [0, 0, 8, shape.len() as u8].into_iter().chain(extents).chain(data.to_vec()).collect()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// Reads two images with this file of labels.
    fn with_labels(name: &str, labels: &[u8]) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let images = gzip(&idx(&[2, 28, 28], &[7; 2 * 28 * 28]));
        std::fs::write(folder.path().join("t10k-images-idx3-ubyte.gz"), images).unwrap();
        std::fs::write(folder.path().join(name), labels).unwrap();
        let [images, labels] = read(folder.path(), "t10k")?;
        assert_eq!(images.shape(), [2, 28, 28]);
        labels.to_vec()
    }

    #[test]
    fn files_are_read_packed_or_not_whatever_their_names_say() {
        let labels = idx(&[2], &[9, 0]);
        for name in ["t10k-labels-idx1-ubyte", "t10k-labels.idx1-ubyte.gz"] {
            assert_eq!(with_labels(name, &labels).unwrap(), [9, 0]);
            assert_eq!(with_labels(name, &gzip(&labels)).unwrap(), [9, 0]);
        }
    }

    #[test]
    fn any_change_to_the_header_or_the_length_is_refused() {
        let whole = idx(&[2, 2, 3], &[7; 12]);
        assert_eq!(parse(&whole, &[2, 3]).unwrap(), [7; 12]);
        assert!((0..whole.len()).all(|end| parse(&whole[..end], &[2, 3]).is_err()));
        for (at, flips) in (0..16).flat_map(|at| (1..=u8::MAX).map(move |flips| (at, flips))) {
            let mut damaged = whole.clone();
            damaged[at] ^= flips;
            assert!(parse(&damaged, &[2, 3]).is_err(), "{damaged:?}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        let name = "t10k-labels-idx1-ubyte";
        for (name, labels, words) in [
            ("other", vec![], "has no t10k-labels-idx1-ubyte"),
            (name, b"9,0\n".to_vec(), "is not an IDX file"),
            (name, idx(&[2], &[])[..6].to_vec(), "truncated in its header"),
            (name, idx(&[2], &[9]), "needs 2 bytes, and it has 1"),
            (name, gzip(&idx(&[2], &[9, 0]))[..15].to_vec(), "damaged gzip file"),
            (name, idx(&[0], &[]), "has the shape [0]"),
            (name, idx(&[1], &[9]), "has 1 labels"),
            (name, idx(&[2], &[10, 0]), "has the label 10"),
        ] {
            let message = with_labels(name, &labels).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
