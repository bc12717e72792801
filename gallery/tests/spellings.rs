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

/// With `GALLERY_COMPILE_ALL`, the tangents come from the current device.
#[test]
fn tangents_are_the_transpose_of_the_gradients() -> Result<()> {
    let all = std::env::var_os("GALLERY_COMPILE_ALL").is_some();
    let device = if all { Device::current()? } else { Device::Reference };
    let moved = |tensors: &[Tensor]| {
        tensors.iter().map(|it| it.to_device(device)).collect::<Result<Vec<_>>>()
    };
    let dot = |a: &Tensor, b: &Tensor| -> Result<Vec<f32>> {
        Ok(a.to_vec::<f32>()?.iter().zip(b.to_vec::<f32>()?).map(|(a, b)| a * b).collect())
    };
    Device::Reference.scope(|| {
        for (name, make) in ENTRIES {
            let entry = make(Size::Small)?;
            let (first, inputs) = (&entry.spellings[0], moved(&entry.inputs)?);
            let seed = Tensor::randn(first.apply(&entry.inputs)?.shape())?;
            let gradients = first.both_ways(&entry.inputs, &seed, |_| Ok(()))?.split_off(1);
            let (mut directions, mut terms) = (Vec::new(), Vec::new());
            for gradient in &gradients {
                terms.extend(dot(gradient, directions.push_mut(Tensor::randn(gradient.shape())?))?);
            }
            let (expected, size) =
                (terms.iter().sum::<f32>(), terms.iter().map(|it| it.abs()).sum::<f32>());
            let directions = moved(&directions)?;
            for spelling in &entry.spellings {
                let (_, tangent) = device.scope(|| spelling.forward_mode(&inputs, &directions))?;
                let found: f32 = dot(&tangent, &seed)?.iter().sum();
                assert!(
                    (found - expected).abs() <= 2e-5 * size,
                    "{name}/{}: {found}, not {expected}",
                    spelling.name
                );
            }
        }
        Ok(())
    })
}
