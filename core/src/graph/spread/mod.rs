//! Follows how each value lies across the ranks of a job, so that what one process would compute
//! otherwise can be refused.
//!
//! The rows of a batch, and the results of the parallel operations, are marked. Each application then
//! marks its results from its formula, as it is recorded. A mark starts no collective. A rank with one row
//! or none cannot see what the others see, so it could not start the same collectives as they do.

mod operations;
mod picks;
mod reads;
mod rules;
mod statements;

use std::sync::{Arc, Weak};

pub(super) use operations::Followed;
pub use rules::{Batch, Layout, Spread};

use super::{Application, Origin, Value};
use crate::base::Data;
use crate::index::Primitive;
use crate::ranks::job_of_several;
use operations::through;
use rules::Number;

pub struct Mark {
    pub spread: Spread,
    /// The call that first took several rows together, or else that made the part or the copy.
    pub cause: Origin,
    /// The batch that it speaks of. Once that is gone, nothing is followed further.
    batch: Weak<OwnRows>,
}

/// This rank's rows, while a closure works on them.
pub struct OwnRows {
    pub batch: Batch,
    /// Gives the integers of a value that picks among them, if they can be known now.
    pub read_ids: fn(&Arc<Value>) -> Option<Vec<i64>>,
}

impl Value {
    pub fn mark(&self) -> Option<Arc<Mark>> {
        self.state().mark.clone()
    }

    /// Says that it lies as `original` does, of which it is a copy.
    pub fn mark_like(&self, original: &Self) {
        if job_of_several().is_some() {
            let mark = original.mark();
            self.state().mark = mark;
        }
    }

    /// Says that it is a mean over all ranks of what has `mark`. That is no whole if some rows were left out.
    pub fn mark_as_mean_of(&self, mark: &Mark) {
        if let Spread::Picked(pick) = mark.spread
            && let Some(mean) = pick.mean_of_some()
        {
            let (spread, batch) = (Spread::Picked(mean), mark.batch.clone());
            self.state().mark = Some(Arc::new(Mark { spread, cause: mark.cause, batch }));
        }
    }

    /// Says that its first axis has this rank's `own` rows. With `is_followed`, they are followed.
    pub fn mark_as_rows(&self, own: &Arc<OwnRows>, is_followed: bool, cause: Origin) {
        let spread = match (own.batch.rows, self.ty.elements()) {
            (rows, elements) if !is_followed || rows == 0 || elements == 0 => Spread::Untraced,
            (1, _) => Spread::Rows(Layout::default()),
            (rows, elements) => {
                Spread::Rows(Layout { stride: elements / rows, ..Layout::default() })
            }
        };
        self.state().mark = Some(Arc::new(Mark { spread, cause, batch: Arc::downgrade(own) }));
    }

    /// What it is to the work on a batch, if it has no mark.
    fn unmarked(self: &Arc<Self>) -> Spread {
        if self.is_watched() || self.version.get().is_some() {
            return Spread::Trained;
        }
        let Some((source, _)) = self.pending_source() else {
            return match self.data() {
                Some(Data::Scalar(value)) => Spread::Number(Number::of(value.float())),
                _ if self.ty.elements() == 1 => Spread::Number(Number::Unknown),
                _ => Spread::Plain,
            };
        };
        match (&source.operation.primitive, &source.arguments[..], &source.operands[..]) {
            (Some(Primitive::Fill(_)), [value], _) => Spread::Number(Number::of(value.float())),
            (Some(Primitive::Fill(_) | Primitive::Cast(_)), _, [number])
                if number.pending_source().is_none() =>
            {
                number.unmarked()
            }
            _ => Spread::Plain,
        }
    }
}

impl Application {
    pub(super) fn mark_results(&self, results: &[Arc<Value>]) {
        let (operation, origin) = (&self.operation, self.origin);
        let marks = Vec::from_iter(self.operands.iter().map(|operand| operand.mark()));
        if marks.iter().all(Option::is_none) && !operation.is_or_runs(&|it| it.parallel.is_some()) {
            return;
        }
        let batch = marks.iter().flatten().find_map(|mark| mark.batch.upgrade());
        let own = batch.as_ref().map_or_else(Weak::new, Arc::downgrade);
        let holds = |mark: &Mark| {
            !mark.spread.depends_on_rows() || batch.is_some() && mark.batch.ptr_eq(&own)
        };
        let mut operands = Vec::new();
        for (operand, mark) in self.operands.iter().zip(marks) {
            operands.push(match mark.filter(|mark| holds(mark)) {
                Some(mark) => (mark.spread, mark.cause),
                None if batch.is_some() => (operand.unmarked(), origin),
                None => (Spread::Plain, origin),
            });
        }
        let numbers = self.arguments.iter().map(|value| Spread::Number(Number::of(value.float())));
        operands.extend(numbers.map(|number| (number, origin)));
        let ids = |position: usize| (batch.as_ref()?.read_ids)(self.operands.get(position)?);
        let spreads =
            through(operation, &operands, &ids, origin, batch.as_ref().map(|it| it.batch));
        for (result, (spread, cause)) in results.iter().zip(spreads) {
            if !matches!(spread, Spread::Number(_) | Spread::Plain | Spread::Trained) {
                let batch = if spread.depends_on_rows() { own.clone() } else { Weak::new() };
                result.state().mark = Some(Arc::new(Mark { spread, cause, batch }));
            }
        }
    }
}
