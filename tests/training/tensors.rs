//! Constructors, subscripts, arithmetic with numbers, and batches.

use optask::Batches;
use optask::compilations;
use optask::prelude::*;

use crate::{assert_error, floats};

#[track_caller]
fn assert_is(tensor: Result<Tensor>, ty: &str, values: &[f32]) {
    let tensor = tensor.unwrap();
    assert_eq!(format!("{}{:?}", tensor.dtype(), tensor.shape()), ty);
    assert_eq!(floats(&tensor), values);
}

#[test]
fn constructors_give_what_numpys_do() -> Result<()> {
    assert_is(Tensor::new(2.5f32), "f32[]", &[2.5]);
    assert_is(Tensor::new([[[1u8, 2]], [[3, 4]]]), "u8[2, 1, 2]", &[1.0, 2.0, 3.0, 4.0]);
    assert_is(Tensor::new([[true; 3]; 0]), "bool[0, 3]", &[]);
    assert_is(Tensor::new([7, 8])?.ones_like(), "i32[2]", &[1.0, 1.0]);
    assert_is(Tensor::arange(3), "i64[3]", &[0.0, 1.0, 2.0]);
    assert_is(Tensor::linspace(1.0, -1.0, 5), "f32[5]", &[1.0, 0.5, 0.0, -0.5, -1.0]);
    assert_is(Tensor::linspace(3.0, 9.0, 1), "f32[1]", &[3.0]);
    assert_is(Tensor::eye(2), "f32[2, 2]", &[1.0, 0.0, 0.0, 1.0]);
    let rows = [Tensor::new([1, 2])?, Tensor::new([3, 4])?];
    assert_is(Tensor::stack(&rows, -1), "i32[2, 2]", &[1.0, 3.0, 2.0, 4.0]);
    assert_is(rows[0].unsqueeze(-1)?.unsqueeze(0)?.squeeze(2), "i32[1, 2]", &[1.0, 2.0]);
    assert_error(rows[0].squeeze(0), "axis 0 must have extent 1");
    assert_error(rows[0].unsqueeze(2), "a new axis cannot go at 2");
    Ok(())
}

#[test]
fn random_integers_are_even_repeatable_and_reach_past_f32() -> Result<()> {
    let draw = |range| {
        optask::seed(5);
        Tensor::randint(&[3000], range)?.to_vec::<i64>()
    };
    let small = draw(-1..2)?;
    assert_eq!(small, Device::Reference.scope(|| draw(-1..2))?);
    let counts = [-1, 0, 1].map(|value| small.iter().filter(|&&x| x == value).count());
    assert!(counts.iter().sum::<usize>() == 3000 && counts.iter().all(|&count| count > 900));
    let large = draw(0..1 << 50)?;
    assert!(large.iter().any(|x| x >> 49 == 1 && x % 2 == 1));
    assert_error(draw(3..3), "3..3 must hold at least one number");
    Ok(())
}

#[test]
fn subscripts_follow_numpy() -> Result<()> {
    let x = Tensor::arange(12)?.reshape(&[2, 2, 3])?;
    assert_is(x.at((1, -1, 0)), "i64[]", &[9.0]);
    assert_is(x.at((.., 0, -2..)), "i64[2, 2]", &[1.0, 2.0, 7.0, 8.0]);
    assert_is(x.at((..=0, 1usize..99)), "i64[1, 1, 3]", &[3.0, 4.0, 5.0]);
    assert_is(x.at((0, 0, -2..=-1)), "i64[2]", &[1.0, 2.0]);
    assert_is(x.at(5..), "i64[0, 2, 3]", &[]);
    assert_error(x.at((0, -3)), "axis 1 has no position -3");
    assert_error(x.at(usize::MAX), file!());
    assert_error(x.at((0, 0, 0, 0)), "the subscript is for 4 axes");
    Ok(())
}

#[test]
fn whole_numbers_take_the_type_of_the_tensor() -> Result<()> {
    let ids = Tensor::new([1i64 << 40, -3])?;
    assert_eq!((10 - ((&ids * 2)? + 1)?)?.to_vec::<i64>()?, [9 - (1 << 41), 15]);
    assert_is(1 / (Tensor::new([3f32])? - 1)?, "f32[1]", &[0.5]);
    assert_error(Tensor::new([1u8])? + 256, "256 does not fit in u8");
    assert_error(ids * 0.5, "i64");
    Ok(())
}

#[test]
fn a_shuffled_pass_has_every_example_once_with_its_label() -> Result<()> {
    let labels = Tensor::arange(11)?;
    let data = Batches::new([(&labels * 2)?.reshape(&[11, 1, 1])?, labels], 4)?;
    let pass = |batches: &mut dyn Iterator<Item = Result<[Tensor; 2]>>| {
        let (mut sizes, mut order) = (Vec::new(), Vec::new());
        for [x, labels] in batches.map(Result::unwrap) {
            let labels = labels.to_vec::<i64>().unwrap();
            assert_eq!(x.to_vec::<i64>().unwrap(), Vec::from_iter(labels.iter().map(|x| 2 * x)));
            sizes.push(x.shape()[0]);
            order.extend(labels);
        }
        assert_eq!(sizes, [4, 4, 3]);
        order
    };
    assert_eq!(pass(&mut data.in_order()), Vec::from_iter(0..11));
    let compiled = compilations().programs_on_this_thread;
    optask::seed(3);
    let (first, mut second) = (pass(&mut data.shuffled()), pass(&mut data.shuffled()));
    optask::seed(3);
    assert!(first != second && first == pass(&mut data.shuffled()));
    let [once, again, other] = [7, 7, 8].map(|key| pass(&mut data.shuffled_by(key)));
    assert!(once == again && once != other);
    // A run that resumes under a later release must find the same order: Fisher-Yates on SplitMix64.
    assert_eq!(once, [10, 0, 1, 5, 4, 9, 7, 3, 8, 6, 2]);
    second.sort();
    assert_eq!(second, Vec::from_iter(0..11));
    assert_eq!(compilations().programs_on_this_thread, compiled);
    Ok(())
}

#[test]
fn batches_need_one_count_of_examples_and_a_size() -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(shape).unwrap();
    assert_error(Batches::new([zeros(&[3, 2]), zeros(&[4])], 2), "[[3, 2], [4]] do not share");
    assert_error(Batches::new([zeros(&[])], 2), "do not share a first axis");
    assert_error(Batches::new([zeros(&[3])], 0), "at least 1");
    assert_eq!(Batches::new([zeros(&[0])], 2)?.shuffled().len(), 0);
    Ok(())
}

#[test]
fn integers_and_a_float_number_ask_for_a_cast() -> Result<()> {
    let bytes = Tensor::new([0u8, 255])?;
    assert_error(&bytes / 255.0, "255.0 is a float, but the tensor holds u8; `cast` it first");
    assert_error(1.0 - &bytes, file!());
    Ok(())
}

#[test]
fn batches_that_are_skipped_are_not_computed() -> Result<()> {
    let data = Batches::new([Tensor::from_slice(&Vec::from_iter(0..101), &[101])?], 2)?;
    let last = || data.in_order().skip(50).collect::<Result<Vec<_>>>();
    let (batches, seen) = optask::profile::capture(last)?;
    assert_eq!(batches[0][0].to_vec::<i32>()?, [100]);
    let (_, one) = optask::profile::capture(|| data.in_order().next().unwrap())?;
    assert!(seen.records().operators.len() <= 2 * one.records().operators.len());
    Ok(())
}

#[test]
fn a_sign_takes_a_result_on_either_side() -> Result<()> {
    Device::Reference.scope(|| {
        let (a, b) = (Tensor::new([6f32, 8.0])?, Tensor::new([2f32, 4.0])?);
        assert_is((&a * &b - &a) / b.clone(), "f32[2]", &[3.0, 6.0]);
        assert_is(&a - a.clone() / b.abs(), "f32[2]", &[3.0, 6.0]);
        assert_error(a.reshape(&[3]) + &b, "[3] needs 3");
        Ok(())
    })
}

#[test]
fn comparisons_logic_and_an_inferred_extent() -> Result<()> {
    Device::Reference.scope(|| {
        let (x, two) = (Tensor::new([1.0, 2.0, 3.0, f32::NAN])?, Tensor::full(&[], 2f32)?);
        let (low, high) = (x.less_equal(&two)?, x.greater_equal(&two)?);
        assert_is(x.not_equal(&two), "bool[4]", &[1.0, 0.0, 1.0, 1.0]);
        assert_is(low.logical_and(&high), "bool[4]", &[0.0, 1.0, 0.0, 0.0]);
        assert_is(low.logical_or(&high), "bool[4]", &[1.0, 1.0, 1.0, 0.0]);
        assert_is(low.logical_not()?.view(&[-1, 2]), "bool[2, 2]", &[0.0, 0.0, 1.0, 1.0]);
        assert_error(x.view(&[3, -1]), "decide no -1");
        Ok(())
    })
}
