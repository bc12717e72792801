//! Lowers an assignment that reads the place which it defines.

use super::places::{Source, Stored};
use super::{Lowering, Scope};
use crate::base::{DType, Result};
use crate::index::{Action, Expr, Statement};
use crate::task::definition::ElementRule;
use crate::task::syntax::{Assignment, Place};

impl Lowering {
    /// `element` is the type that the body gives the place, and `dtypes` has that of every slot.
    pub(super) fn recurrence(
        &mut self,
        assignment: &Assignment,
        element: ElementRule,
        dtypes: &[Option<DType>],
        (scope, origins): (Scope, Vec<Expr>),
    ) -> Result<()> {
        let mut slots = self.definition.tensors.iter().zip(dtypes);
        let dtype = match (assignment.place, element) {
            (Place::Slot(slot) | Place::Gradient(slot), _) => dtypes[slot],
            (_, ElementRule::Float) => None,
            (_, ElementRule::Int) => Some(DType::I64),
            (_, ElementRule::Fixed(dtype)) => Some(dtype),
            (_, ElementRule::Any) => slots
                .find_map(|(slot, dtype)| dtype.filter(|_| slot.element == ElementRule::Any))
                .map(|dtype| dtype.kind().dtype()),
        };
        // 16-bit floats are rounded only when the finished output is stored.
        let dtype = dtype.filter(|dtype| !dtype.is_float()).unwrap_or(DType::F32);
        let extents: Vec<_> = scope.axes.iter().map(|axis| axis.extent).collect();
        let target = self.formula.declare(&self.subject, dtype, extents.clone());
        let stored =
            Stored { source: Source::Array(target), extents, origins, defined: scope.guard };
        self.places.insert(assignment.place, stored);

        let first = self.formula.statements.len();
        self.unfinished = Some(target);
        let value = self.term(&assignment.value, &scope)?;
        self.unfinished = None;
        let exprs = &mut self.formula.exprs;
        let value = exprs.guarded(scope.guard, value);
        let (guard, value) = (exprs.bool(true), exprs.convert(dtype, value));
        let statement = Statement { target, axes: scope.axes, action: Action::Recur, guard, value };

        // Reads are safe anywhere, so a check that needs the elements can come after them.
        let reads_target = |helper: &mut Statement| helper.reads(exprs).contains(&target);
        let after: Vec<_> = self.formula.statements.extract_if(first.., reads_target).collect();
        if !after.iter().all(Statement::is_check) {
            return Err(self.error(format!("a reduction reads `{}` as it is made", self.subject)));
        }
        self.check_steps(&statement)?;
        self.formula.statements.push(statement);
        self.formula.statements.extend(after);
        Ok(())
    }

    /// A step may be an argument or an extent, whose value the macro could not see.
    fn check_steps(&self, statement: &Statement) -> Result<()> {
        let steps = self.formula.steps_of(statement);
        let goes = |axis: usize, sign: i64| {
            steps.iter().any(|steps| steps[axis].map(i64::signum) == Some(sign))
        };
        let problem = if self.is_for_print {
            return Ok(());
        } else if steps.iter().flatten().any(Option::is_none) {
            "at a step that is not constant".to_owned()
        } else if steps.iter().any(|steps| steps.iter().all(|&step| step == Some(0))) {
            "at a step of 0, which is the element that it defines".to_owned()
        } else if let Some(axis) = (0..statement.axes.len()).find(|&at| goes(at, 1) && goes(at, -1))
        {
            format!("in both directions along axis {axis}")
        } else {
            return Ok(());
        };
        Err(self.error(format!("`{}` reads itself {problem}", self.subject)))
    }

    /// Whether `expr` reads the recurrence that is being lowered.
    pub(super) fn reads_unfinished(&self, expr: Expr) -> bool {
        self.unfinished.is_some_and(|target| {
            self.formula.exprs.loads(&[expr]).iter().any(|(array, _)| *array == target)
        })
    }
}
