//! An operator whose recurrence needs a loop, as the three operations that are applied in its place.

use std::sync::Arc;

use super::Operation;
use super::recipe::Change;
use crate::index::{Cut, Loop, LoopOperand};

/// Each part takes and gives what its formula in a [`Cut`] does, and may need a loop of its own.
pub struct Looped {
    pub wiring: Loop,
    pub trips: usize,
    /// There is none if the loop reads only inputs, as they are.
    pub before: Option<Arc<Operation>>,
    pub trip: Arc<Operation>,
    pub after: Arc<Operation>,
}

impl Operation {
    /// Cuts it at its first loop, if it needs one. The error says why no order computes it.
    pub(super) fn with_loop(mut self) -> Result<Self, String> {
        let Some(Cut { wiring, trips, before, trip, after }) = self.formula.cut_at_loop()? else {
            return Ok(self);
        };
        let part =
            |part, formula| self.changed(formula, Change::Looped { part, wiring: wiring.clone() });
        let (mut before, mut trip, mut after) = (part(0, before), part(1, trip), part(2, after));

        // A gradient that the author wrote is the whole of it, and comes from the last part.
        let Self { formula, trainable_operands, trainable_results, .. } = &self;
        let is_written =
            |at: usize| formula.written.of_inputs.iter().any(|it| it.0 == formula.inputs[at]);
        let is_derived = Vec::from_iter(
            (0..formula.inputs.len()).map(|at| trainable_operands[at] && !is_written(at)),
        );
        let given = trip.trainable_operands.iter_mut().zip(&trip.formula.inputs).rev();
        for ((trainable, &input), (_, operand, _)) in given.zip(wiring.operands.iter().rev()) {
            *trainable &= match *operand {
                LoopOperand::Input(at) => is_derived[at],
                LoopOperand::Made(_) => trip.formula.passes_gradient_to(input),
            };
        }
        before.trainable_operands = wiring.inputs[0].iter().map(|&at| is_derived[at]).collect();
        for (trainable, &at) in after.trainable_operands.iter_mut().zip(&wiring.inputs[1]) {
            *trainable = trainable_operands[at];
        }
        // A loop that only decides something must get no gradient of zeros, which it could turn into NaN.
        let is_differentiable = after.formula.differentiable();
        let results = after.trainable_operands.iter_mut().zip(&after.formula.inputs);
        for (trainable, &result) in results.skip(wiring.inputs[1].len()) {
            *trainable &= is_differentiable[result];
        }
        after.trainable_results.clone_from(trainable_results);

        let before =
            Some(before).filter(|it| !it.results.is_empty()).map(Self::with_loop).transpose()?;
        let (before, trip, after) =
            (before.map(Arc::new), Arc::new(trip.with_loop()?), Arc::new(after.with_loop()?));
        self.looped = Some(Looped { wiring, trips, before, trip, after });
        Ok(self)
    }
}
