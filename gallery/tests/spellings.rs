//! Every spelling gives what the first one gives on the reference interpreter, in value and gradients.

use optask::prelude::*;
use optask_gallery::{ENTRIES, Size};

fn assert_close(found: &[Tensor], expected: &[Tensor], case: &str) -> Result<()> {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.shape(), expected.shape(), "{case}, result {position}");
        let (found, expected) = (found.to_vec::<f32>()?, expected.to_vec::<f32>()?);
        let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 2e-5 * largest;
        assert!(
            largest > 0.0 && found.iter().zip(&expected).all(is_close),
            "{case}, result {position}:\n{found:?}\n{expected:?}"
        );
    }
    Ok(())
}

/// Tries the first `count` spellings of each entry.
fn agree_on(device: Device, count: usize) -> Result<()> {
    for (name, make) in ENTRIES {
        let (entry, seed, expected) = Device::Reference.scope(|| {
            let entry = make(Size::Small)?;
            let first = &entry.spellings[0];
            let seed = Tensor::randn(first.apply(&entry.inputs)?.shape())?;
            let expected = first.both_ways(&entry.inputs, &seed, |_| Ok(()))?;
            Ok((entry, seed, expected))
        })?;
        assert!(entry.spellings.len() >= 2, "{name}");
        let moved = entry.inputs.iter().map(|input| input.to_device(device));
        let (inputs, seed) = (moved.collect::<Result<Vec<_>>>()?, seed.to_device(device)?);
        for spelling in entry.spellings.iter().take(count) {
            let found = device.scope(|| spelling.both_ways(&inputs, &seed, |_| Ok(())))?;
            assert_close(&found, &expected, &format!("{name}/{}", spelling.name))?;
        }
    }
    Ok(())
}

#[test]
fn spellings_agree_on_the_reference_interpreter() -> Result<()> {
    agree_on(Device::Reference, usize::MAX)
}

#[test]
fn compiled_spellings_agree_with_it() -> Result<()> {
    let all = std::env::var_os("GALLERY_COMPILE_ALL").is_some();
    agree_on(Device::current()?, if all { usize::MAX } else { 1 })
}
