//! A loop's body and a dry run change nothing outside themselves.

use optask::nn::{BatchNorm, KeyValueCache};
use optask::optim::Sgd;
use optask::prelude::*;
use optask::profile::dry_run;
use optask::{repeat, scan};

use crate::support::{floats, tensor, values};

#[track_caller]
fn assert_refused<T>(result: Result<T>, what: &str, why: &str) {
    let message = result.map(drop).unwrap_err().to_string();
    assert!(message.starts_with(what) && message.contains(why), "{message}");
}

const IN_A_BODY: &str = "cannot change in the body of `scan` or `repeat`";
const IN_A_DRY_RUN: &str = "make the model inside the dry run";

#[test]
fn a_body_cannot_set_a_state() -> Result<()> {
    let (count, norm) = (State::new(Tensor::new(0i64)?)?, BatchNorm::new(4)?);
    assert_refused(repeat(5, (), |_, ()| count.set((count.value()? + 1)?)), "State", IN_A_BODY);
    assert_eq!(count.value()?.item::<i64>()?, 0);
    let normalize = |(), x| Ok(((), norm.forward(&x)?));
    assert_refused(scan((), &tensor(&[3, 8, 4], 0), normalize), "State", IN_A_BODY);
    Ok(())
}

#[test]
fn a_body_may_read_a_state_that_has_just_been_set() -> Result<()> {
    let step = State::new(Tensor::new(0i64)?)?;
    step.set((step.value()? + 2)?)?;
    let total = repeat(5, Tensor::new(0i64)?, |_, total| total + step.value()?)?;
    assert_eq!(total.item::<i64>()?, 10);
    Ok(())
}

#[test]
fn a_body_cannot_train_or_set_a_parameter() -> Result<()> {
    let mut w = Param::new(floats(&[1.0], &[1]))?;
    assert_refused(repeat(5, (), |_, ()| w.set(w.value().exp()?)), "Param", IN_A_BODY);
    let train = |_: &Tensor, ()| Sgd::new(0.1).step(&mut w, |w| w.value().sum()).map(drop);
    assert_refused(repeat(5, (), train), "Param", IN_A_BODY);
    assert_eq!(values(&w.value()), [1.0]);
    Ok(())
}

#[test]
fn a_body_may_append_only_to_a_cache_of_its_own() -> Result<()> {
    let (x, mut outer) = (tensor(&[1, 1, 1, 4], 0), KeyValueCache::new(8));
    let attend = |cache: &mut KeyValueCache, x: Tensor| {
        cache.append(&x, &x)?;
        cache.attend(&x, true, None)
    };
    assert_refused(repeat(3, x.clone(), |_, x| attend(&mut outer, x)), "KeyValueCache", IN_A_BODY);
    assert!(outer.is_empty());
    // One position has all the attention.
    let same = repeat(3, x.clone(), |_, x| attend(&mut KeyValueCache::new(8), x))?;
    assert_eq!(values(&same), values(&x));
    Ok(())
}

#[test]
fn a_dry_run_cannot_set_a_parameter_from_before_it() -> Result<()> {
    let w = Param::new(floats(&[1.0], &[1]))?;
    assert_refused(dry_run(|| w.set(w.value().exp()?)), "Param", IN_A_DRY_RUN);
    assert_eq!(values(&w.value()), [1.0]);
    Ok(())
}

#[test]
fn a_dry_run_leaves_a_state_as_it_was() -> Result<()> {
    let count = State::new(Tensor::new(0i64)?)?;
    count.set((count.value()? + 1)?)?;
    dry_run(|| (count.value()? * 2)?.eval())?;
    assert_refused(dry_run(|| count.set((count.value()? + 5)?)), "State", IN_A_DRY_RUN);
    assert_eq!(count.value()?.item::<i64>()?, 1);
    Ok(())
}
