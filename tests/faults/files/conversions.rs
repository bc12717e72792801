//! A load may round a number, and may not lose it.

use optask::io::Weights;
use optask::prelude::*;
use safetensors::Dtype;

use super::{Model, write_vector};

fn read<T: Copy>(dtype: Dtype, values: &[T], bytes: fn(T) -> [u8; 8]) -> Result<Tensor> {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_vector(
        file.path(),
        dtype,
        values.iter().map(|&x| bytes(x)).collect::<Vec<_>>().as_flattened(),
    );
    Ok(Weights::read(&file)?.tensors["x"].clone())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.err().expect("it is refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn f64_is_read_whole_and_must_fit_an_f32_model() -> Result<()> {
    let into_model = |values: &[f64]| {
        let (x, mut weights) = (read(Dtype::F64, values, f64::to_le_bytes)?, Weights::default());
        assert!(x.to_vec::<f64>()?.iter().zip(values).all(|(a, b)| a.to_bits() == b.to_bits()));
        weights.tensors.insert("x".to_owned(), x);
        let model = Model::ones(values.len(), DType::F32)?;
        weights.load_into(&model)?;
        model.x.value().to_vec::<f32>()
    };
    assert_refused(into_model(&[1.0, 1e300]), &["`x`", "1e300", "too large for f32"]);
    assert_refused(into_model(&[f64::NAN, f64::INFINITY, -3.5e38]), &["3.5e38", "too large"]);
    assert_refused(into_model(&[0.0, 1e-300]), &["1e-300", "too small for f32"]);

    let kept = into_model(&[f32::MAX.into(), f64::NEG_INFINITY, 1e-300, 0.1, f64::NAN])?;
    assert_eq!(kept[..4], [f32::MAX, f32::NEG_INFINITY, 0.0, 0.1]);
    assert!(kept[4].is_nan());
    Ok(())
}

#[test]
fn a_u64_is_read_exactly_or_is_an_error() -> Result<()> {
    let unsigned = |values: &[u64]| read(Dtype::U64, values, u64::to_le_bytes);
    assert_eq!(unsigned(&[0, i64::MAX as u64])?.to_vec::<i64>()?, [0, i64::MAX]);
    assert_refused(unsigned(&[1, 1 << 63]), &["9223372036854775808", "too large for i64"]);
    Ok(())
}

#[test]
fn a_parameter_too_narrow_for_its_values_is_an_error_and_stays() -> Result<()> {
    let infinite = f32::NEG_INFINITY;
    for (from, to, values, outcome) in [
        (DType::F32, DType::F16, [1.0, -65520.0], Err("too large for f16")),
        (DType::F32, DType::F16, [f32::NAN, 1e5], Err("too large for f16")),
        (DType::F32, DType::F16, [infinite, 1e5], Err("too large for f16")),
        (DType::BF16, DType::F16, [1.0, 1e5], Err("too large for f16")),
        (DType::F32, DType::BF16, [1.0, f32::MAX], Err("too large for bf16")),
        (DType::F32, DType::F16, [0.0, 1e-9], Err("too small for f16")),
        (DType::F32, DType::F16, [1e-9, 65519.0], Ok([0.0, 65504.0])),
        (DType::F32, DType::F16, [0.0, infinite], Ok([0.0, infinite])),
    ] {
        let (model, mut weights) = (Model::ones(2, to)?, Weights::default());
        weights.tensors.insert("x".to_owned(), Tensor::new(values)?.cast(from)?);
        let loaded = weights.load_into(&model);
        match outcome {
            Ok(_) => loaded?,
            Err(words) => assert_refused(loaded, &["`x`", words]),
        }
        assert_eq!(model.x.value().cast(DType::F32)?.to_vec::<f32>()?, outcome.unwrap_or([1.0; 2]));
    }
    Ok(())
}

#[test]
fn a_dry_run_still_loads_into_a_narrower_type() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_vector(file.path(), Dtype::F32, &[0; 4000]);
    let load = || Weights::read(&file)?.load_into(&Model::ones(1000, DType::F16)?);
    assert!(optask::profile::dry_run(load)?.1.peak_bytes() >= 6000);
    Ok(())
}
