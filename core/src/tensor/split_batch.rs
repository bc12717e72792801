//! What changes while this rank has only some of a batch's rows, and what is then refused.

use std::sync::Arc;

use smallvec::SmallVec;

use super::apply::origin;
use super::module::trained_parts;
use super::state::proposals;
use super::{Module, Tensor, ambient, snapshot};
use crate::base::{DType, Data, Device, Error, KEY_STRIDE, Kind, Result, TensorType, mix_bits};
use crate::capture::is_dry_run;
use crate::graph::{Application, Batch, Layout, Operation, Origin, OwnRows, Spread, Tape, Value};

/// This rank's rows of a batch.
#[derive(Clone, Copy)]
pub struct SplitBatch {
    /// The first of them.
    pub start: usize,
    /// How many there are.
    pub rows: usize,
    /// The rows of all ranks.
    pub total: usize,
    /// The most that any rank has.
    pub most: usize,
    /// Whether ids that pick among the rows speak of the whole batch. They may speak of this rank's rows once
    /// those have been read, or if it has loaded them itself.
    pub ids_are_shared: bool,
    /// Gives the mean over all ranks, from the mean and the count on this one.
    pub whole_mean: fn(&Tensor, &Tensor) -> Result<Tensor>,
}

impl SplitBatch {
    /// That of the enclosing [`scope`](Self::scope) on this thread.
    pub fn current() -> Option<Self> {
        ambient::with(|ambient| ambient.split)
    }

    /// Runs `body` on `tensors`, which have these rows along their first axis.
    #[track_caller]
    pub fn scope<T, const N: usize>(
        self,
        mut tensors: [Tensor; N],
        body: impl FnOnce(&[Tensor; N]) -> Result<T>,
    ) -> Result<T> {
        let batch = Batch { rows: self.rows, total: self.total };
        let (own, origin) = (Arc::new(OwnRows { batch, read_ids }), origin("DataParallel"));
        // A rank with one row sees the least, so it leaves the checks to any that has more.
        let is_followed = self.rows < self.total && (self.rows > 1 || self.most == 1);
        for tensor in &mut tensors {
            tensor.0 = tensor.0.alias(origin)?;
            tensor.0.mark_as_rows(&own, is_followed, origin);
        }
        ambient::scoped(|ambient| &mut ambient.split, Some(self), || body(&tensors))
    }

    /// Notes that the host has read `value`.
    pub(super) fn after_reading(value: &Value) {
        if Self::current().is_some() && value.mark().is_some_and(|it| it.spread.depends_on_rows()) {
            set_ids_are_shared(false);
        }
    }

    /// Fails unless the ranks' values of `mean`, weighted by their rows, make that of the whole batch. So
    /// must those that the states of `module` have been given.
    #[track_caller]
    pub fn expect_means(mean: &Tensor, module: &(impl Module + ?Sized)) -> Result<()> {
        expect_mean(mean, "the result of the closure")?;
        proposals(&trained_parts(module).1).try_for_each(|value| expect_mean(&value, "a `State`"))
    }

    /// The gradient that a gradient call in the closure starts from, so that it finds what one process would.
    pub(super) fn seed(tape: &Tape<'_>, loss: &Tensor, ranks: usize, call: Origin) -> Result<f64> {
        let has_rows = |variable: &Arc<Value>| {
            variable
                .mark()
                .is_some_and(|it| matches!(it.spread, Spread::Rows(_) | Spread::Untraced))
        };
        let Some(mark) = loss.0.mark() else { return Ok(1.0) };
        let what = match mark.spread {
            Spread::Whole if !tape.communicates() => return Ok(1.0),
            // The backward of the collective adds up the seeds of all ranks.
            Spread::Whole if tape.variables().iter().all(has_rows) => return Ok(1.0 / ranks as f64),
            Spread::Whole => {
                "the whole batch's, and a variable is not made from the rows".to_owned()
            }
            Spread::Mean { is_guess: false } => {
                format!("a mean over this rank's rows only (at {})", mark.cause.site)
            }
            Spread::Statistic | Spread::Mixed => {
                return Err(only_own_rows(mark.cause, "a gradient"));
            }
            Spread::Picked(pick) if !pick.may_be_sum() => {
                return Err(only_own_rows(mark.cause, "a gradient"));
            }
            _ => return Ok(1.0),
        };
        let message = format!(
            "in a closure of `DataParallel`, its loss is {what}, so the gradient would not be that of one \
             process. Take the gradient of this rank's `sum`, and divide it by `world.sum(&count)?`. That of \
             a weight also needs `world.sum`"
        );
        Err(Error::invalid_at(call.operator, message, call.site))
    }

    /// The key with which a random slot of these tensors gets this rank's rows of the numbers that `key`
    /// gives the whole batch. A slot that has no such rows gets numbers of its own.
    pub(super) fn key(self, key: u64, slot: &[TensorType]) -> u64 {
        let elements: usize = slot.iter().map(TensorType::elements).sum();
        if self.rows == 0 || !elements.is_multiple_of(self.rows) {
            return mix_bits(key, self.start as u64);
        }
        let skipped = (self.start as u64).wrapping_mul((elements / self.rows) as u64);
        key.wrapping_add(skipped.wrapping_mul(KEY_STRIDE))
    }

    /// Applies `operation`. A mean that counts its own terms is taken over those of all ranks.
    pub(super) fn apply(
        self,
        operation: Arc<Operation>,
        operands: SmallVec<[Arc<Value>; 4]>,
        device: Device,
        origin: Origin,
    ) -> Result<SmallVec<[Arc<Value>; 2]>> {
        let Some(divisor) = operation.divisor() else {
            return Ok(Application::apply(operation, operands, device, origin));
        };
        // The collective would hide these from the checks.
        let marks = Vec::from_iter(operands.iter().filter_map(|operand| operand.mark()));
        if let Some(mark) = marks.iter().find(|mark| mark.spread.bent() == Spread::Statistic) {
            return Err(only_own_rows(mark.cause, &format!("the result of `{}`", origin.operator)));
        }
        let apply = |operation, operands| {
            Tensor(Application::apply(operation, operands, device, origin).swap_remove(0))
        };
        let counted = divisor.operands.iter().map(|&operand| operands[operand].clone()).collect();
        let count = apply(divisor.operation.clone(), counted);
        let mean = apply(divisor.mean.clone(), operands);
        let whole = (self.whole_mean)(&mean, &count)?.0;
        marks.iter().for_each(|mark| whole.mark_as_mean_of(mark));
        Ok([whole].into_iter().collect())
    }
}

fn set_ids_are_shared(are_shared: bool) {
    ambient::with(|ambient| ambient.split.iter_mut().for_each(|it| it.ids_are_shared = are_shared));
}

/// Computes ids that pick among the rows, unless that would take the other ranks. A failure shows again later.
fn read_ids(ids: &Arc<Value>) -> Option<Vec<i64>> {
    if let Some(Data::Scalar(id)) = ids.data() {
        return (id.kind() == Kind::Int).then(|| vec![id.int()]);
    }
    let ids = Tensor(ids.clone());
    let is_readable = SplitBatch::current()?.ids_are_shared
        && ids.dtype().kind() == Kind::Int
        && !is_dry_run()
        && !snapshot(std::slice::from_ref(&ids)).graph.communicates();
    is_readable.then(|| {
        let elements = ids.cast(DType::I64).and_then(|ids| ids.to_vec());
        set_ids_are_shared(true);
        elements.ok()
    })?
}

#[track_caller]
fn expect_mean(value: &Tensor, what: &str) -> Result<()> {
    let Some(mark) = value.0.mark() else { return Ok(()) };
    match mark.spread {
        Spread::Sum(_) | Spread::Statistic | Spread::Mixed => Err(only_own_rows(mark.cause, what)),
        Spread::Picked(pick) if !pick.may_be_mean() => Err(only_own_rows(mark.cause, what)),
        Spread::Rows(Layout { stride: 1.., .. }) => {
            let message = format!(
                "{what} still has this rank's rows, which cannot be averaged with those of another. Take \
                 their mean, or gather them with `Combine`"
            );
            Err(Error::invalid("DataParallel", message))
        }
        _ => Ok(()),
    }
}

fn only_own_rows(Origin { operator, site }: Origin, reader: &str) -> Error {
    let message = format!(
        "in a closure of `DataParallel` it sees only this rank's rows, so {reader} would not be that of one \
         process. Only a plain mean can be left to each rank. Make a sum the whole batch's with \
         `world.sum(&sum)?`, and a mean with `world.sum(&sum)? / world.sum(&count)?`, before using it. For \
         anything else, gather the rows with `Combine`, or use `nn::BatchNorm`"
    );
    Error::invalid_at(operator, message, site)
}
