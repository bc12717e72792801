//! When the new value of a state is computed, and when it is undone.

use optask::Grads;
use optask::compilations;
use optask::optim::Sgd;
use optask::prelude::*;

use crate::{assert_error, contents, floats};

/// Adds up the entries that it has looked up.
#[derive(Module)]
struct Tally {
    table: Param,
    total: State,
}

impl Tally {
    fn new() -> Result<Self> {
        let table = Param::new(Tensor::new([1f32, 10.0])?)?;
        Ok(Self { table, total: State::new(Tensor::new(0f32)?)? })
    }

    fn look_up(&self, id: i64) -> Result<Tensor> {
        let entry = self.table.value().index_select(0, &Tensor::new([id])?)?.sum()?;
        self.total.set((self.total.value()? + &entry)?)?;
        Ok(entry)
    }

    fn total(&self) -> f32 {
        self.total.value().unwrap().item().unwrap()
    }
}

#[test]
fn a_step_computes_the_state_from_the_parameters_before_it() -> Result<()> {
    let (mut model, mut optimizer) = (Tally::new()?, Sgd::new(1.0));
    optimizer.step(&mut model, |model| model.look_up(1))?;
    let compiled = compilations().programs_on_this_thread;
    optimizer.step(&mut model, |model| model.look_up(1))?;
    assert_eq!(model.total(), 19.0);
    assert_eq!(compilations().programs_on_this_thread, compiled);
    Ok(())
}

#[test]
fn a_region_that_is_recomputed_changes_the_state_once() -> Result<()> {
    let mut model = Tally::new()?;
    Sgd::new(0.25).step(&mut model, |model| optask::checkpoint(|| model.look_up(1)?.powf(2.0)))?;
    assert_eq!((model.total(), floats(&model.table.value())), (10.0, vec![1.0, 5.0]));
    Ok(())
}

#[test]
fn every_forward_counts_whether_or_not_an_update_follows() -> Result<()> {
    let model = Tally::new()?;
    model.look_up(0)?;
    value_and_grad(&model, |model| model.look_up(1)? + model.look_up(1)?)?;
    let mut total = Grads::default();
    total.accumulate(value_and_grad(&model, |model| model.look_up(0))?.1)?;
    assert_eq!(model.total(), 22.0);
    Ok(())
}

#[test]
fn a_step_that_fails_at_any_stage_leaves_the_state() -> Result<()> {
    let (mut model, mut optimizer) = (Tally::new()?, Sgd::new(1.0));
    model.look_up(1)?;
    let before = contents(&model);
    assert_error(
        optimizer.step(&mut model, |model| model.look_up(0)? + model.look_up(2)?),
        "index 2",
    );
    assert_error(optimizer.step(&mut model, |model| model.look_up(0)?.reshape(&[2])), "reshape");
    assert_error(Sgd::new(-1.0).step(&mut model, |model| model.look_up(0)), "learning rate");
    assert_eq!(contents(&model), before);
    Ok(())
}

#[test]
fn a_value_that_cannot_be_computed_fails_once() -> Result<()> {
    let model = Tally::new()?;
    model.look_up(7)?;
    assert_error(model.total.value(), "index 7");
    assert_eq!(model.total(), 0.0);
    assert_error(model.total.set(Tensor::new(1)?), "it holds f32[], and cannot take i32[]");
    Ok(())
}

#[test]
fn setting_a_parameter_computes_the_value_so_a_failure_leaves_the_old_one() -> Result<()> {
    let param = Param::new(Tensor::new([1f32])?)?;
    assert_error(param.set(param.value().index_select(0, &Tensor::new([5])?)?), "index 5");
    assert_eq!(floats(&param.value()), [1.0]);
    Ok(())
}
