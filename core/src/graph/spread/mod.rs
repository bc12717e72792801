//! Follows how each value lies across the ranks of a job, so that what one process would compute
//! otherwise can be refused.
//!
//! The rows of a batch, and the results of the parallel operations, are marked. Each application then
//! marks its results from its formula, as it is recorded. A mark changes no program. A rank with one row
//! or none cannot see what the others see, so it could not start the same collectives as they do.

mod operations;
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
    batch: Weak<Batch>,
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

    /// Says that its first axis has this rank's rows of `batch`. With `is_followed`, they are followed.
    pub fn mark_as_rows(&self, batch: &Arc<Batch>, is_followed: bool, cause: Origin) {
        let spread = match (batch.rows, self.ty.elements()) {
            (rows, elements) if !is_followed || rows == 0 || elements == 0 => Spread::Untraced,
            (1, _) => Spread::Rows(Layout::default()),
            (rows, elements) => {
                Spread::Rows(Layout { stride: elements / rows, ..Layout::default() })
            }
        };
        self.state().mark = Some(Arc::new(Mark { spread, cause, batch: Arc::downgrade(batch) }));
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
        let spreads = through(operation, &operands, origin, batch.as_deref().copied());
        for (result, (spread, cause)) in results.iter().zip(spreads) {
            if !matches!(spread, Spread::Number(_) | Spread::Plain | Spread::Trained) {
                let batch = if spread.depends_on_rows() { own.clone() } else { Weak::new() };
                result.state().mark = Some(Arc::new(Mark { spread, cause, batch }));
            }
        }
    }
}
