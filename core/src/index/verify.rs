//! Checks that a formula is well formed:
//!
//! - an array is an input or has one statement, which comes before its readers;
//! - a read has its array's type, and an integer index for each axis;
//! - a variable is one of its statement's axes, and has that axis's extent;
//! - a guard is a bool, and is true where the action has none;
//! - a statement's first axes are its target's, unless it scatters, updates, sorts, checks, walks or tallies;
//! - only a recurrence reads its own target;
//! - in f64, no reduction or recurrence is held in f32.

use super::{Action, ArrayId, Formula, Node, Statement};
use crate::base::{DType, IdVec, Kind};

impl Formula {
    pub fn verify(&self) -> Result<(), String> {
        // An empty array needs no statement.
        let is_empty =
            |array: &super::Array| array.extents.iter().any(|&it| self.exprs.as_int(it) == Some(0));
        let mut is_defined = self.arrays.map(is_empty);
        self.inputs.iter().for_each(|&input| is_defined[input] = true);
        for statement in &self.statements {
            let name = &self.arrays[statement.target].name;
            self.verify_statement(statement, &is_defined)
                .map_err(|fault| format!("`{name}` {fault}"))?;
            if std::mem::replace(&mut is_defined[statement.target], true)
                && !is_empty(&self.arrays[statement.target])
            {
                return Err(format!("`{name}` is defined twice"));
            }
        }
        match self.outputs.iter().find(|&&output| !is_defined[output]) {
            Some(&output) => {
                Err(format!("the output `{}` is never defined", self.arrays[output].name))
            }
            None => Ok(()),
        }
    }

    fn verify_statement(
        &self,
        statement: &Statement,
        is_defined: &IdVec<ArrayId, bool>,
    ) -> Result<(), String> {
        let (exprs, target) = (&self.exprs, &self.arrays[statement.target]);
        let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
        let early =
            |array: ArrayId| format!("reads `{}` before it is defined", self.arrays[array].name);
        for expr in exprs.reachable(&statement.roots()) {
            match *exprs.node(expr) {
                Node::Var { position, extent } => require(
                    statement.axes.get(position).is_some_and(|axis| axis.extent == extent),
                    "has a variable that is none of its axes",
                )?,
                Node::Load { array, dtype, ref indices } => {
                    if !is_defined[array]
                        && (array, &statement.action) != (statement.target, &Action::Recur)
                    {
                        return Err(early(array));
                    }
                    require(dtype == self.arrays[array].dtype, "reads an array as another type")?;
                    let are_integers = indices.iter().all(|&index| exprs.kind(index) == Kind::Int);
                    require(
                        indices.len() == self.rank(array) && are_integers,
                        "needs an integer index for each axis that it reads",
                    )?;
                }
                _ => {}
            }
        }
        if let Some(&array) = statement.needs_whole().iter().find(|&&array| !is_defined[array]) {
            return Err(early(array));
        }
        require(exprs.kind(statement.guard) == Kind::Bool, "has a guard that is no bool")?;
        let extents = Vec::from_iter(statement.axes.iter().map(|axis| axis.extent));
        let (fits, may_be_guarded) = match &statement.action {
            Action::Define | Action::Recur => (extents == target.extents, false),
            Action::Reduce(_) => (extents.starts_with(&target.extents), true),
            Action::Scatter { indices, .. } => (indices.len() == target.extents.len(), true),
            Action::Update { indices, .. } => (indices.len() == target.extents.len(), false),
            Action::Walk { pace, .. } => (pace.tiles.len() + 1 == extents.len(), false),
            Action::Tally => (extents.len() == 2 && extents[1..] == target.extents[1..], false),
            Action::Sort { .. } => {
                let [own, its] = [&extents, &target.extents].map(|it| Some(it.split_last()?.1));
                require(own.is_some() && own == its, "has other rows than its statement")?;
                let is_number = exprs.kind(statement.value) != Kind::Bool;
                return require(
                    is_number && target.dtype == DType::I64,
                    "must sort numbers, and hold i64",
                );
            }
            Action::Check(_) | Action::Await(_) => return Ok(()),
        };
        require(fits, "has other axes than its statement")?;
        require(may_be_guarded || exprs.is(statement.guard, true), "cannot have a guard")?;
        let accumulates = matches!(statement.action, Action::Reduce(_) | Action::Recur);
        require(
            !(accumulates && self.precision() == DType::F64 && target.dtype == DType::F32),
            "accumulates f64 values in f32",
        )?;
        require(
            exprs.kind(statement.value) == target.dtype.kind(),
            "is given a value of another kind",
        )
    }
}
