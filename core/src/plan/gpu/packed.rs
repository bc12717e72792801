//! Computes an operand once, into a workspace, for a product that can only read plain memory.

use super::panels::VECTOR;
use crate::base::DType;
use crate::index::{Axis, Expr, Formula};
use crate::plan::draft::Draft;
use crate::plan::kernel::{Kernel, SharedAxis};
use crate::plan::schedule::Bindings;

pub struct Packed {
    /// Reads what the value was.
    pub load: Expr,
    kernel: Kernel,
}

impl Packed {
    /// Gives `formula` a new input, which holds `value` for each point of `axes`. Those are positions
    /// of variables, and their extents.
    pub fn new(formula: &mut Formula, value: Expr, axes: &[(usize, Expr)], dtype: DType) -> Self {
        let exprs = &mut formula.exprs;
        let (mut vars, mut indices, mut extents) = (Vec::new(), Vec::new(), Vec::new());
        for (place, &(position, extent)) in axes.iter().enumerate() {
            vars.push(exprs.var(place, extent));
            indices.push(exprs.var(position, extent));
            extents.push(Axis { name: "", extent });
        }
        let value = exprs.substitute_with(value, |position| {
            axes.iter().position(|&(own, _)| own == position).map(|place| vars[place])
        });
        let array = formula.define_as("packed", dtype, extents, value);
        let statements = Vec::from_iter(formula.statements.pop());
        let inputs = statements[0].reads(&formula.exprs);
        let share = |(place, &(_, extent))| SharedAxis {
            extent: formula.exprs.most(extent),
            axes: vec![place],
        };
        let kernel = Kernel {
            formula: Formula { inputs, outputs: vec![array], statements, ..formula.clone() },
            shared: axes.iter().enumerate().map(share).collect(),
            ..Kernel::default()
        };
        formula.inputs.push(array);
        Self { load: formula.load(array, &indices), kernel }
    }

    /// The same, with zeros after each line of the last axis, up to a whole vector at the greatest sizes.
    pub fn padded(
        formula: &mut Formula,
        value: Expr,
        axes: &[(usize, Expr)],
        dtype: DType,
    ) -> Self {
        let (exprs, (&(position, extent), others)) =
            (&mut formula.exprs, axes.split_last().expect("it has lines"));
        let width = exprs.int(exprs.most(extent).next_multiple_of(VECTOR) as i64);
        let var = exprs.var(position, width);
        let value = exprs.substitute_with(value, |at| (at == position).then_some(var));
        let exists = exprs.less(var, extent);
        let value = exprs.guarded(exists, value);
        Self::new(formula, value, &[others, &[(position, width)]].concat(), dtype)
    }

    /// Adds its launch, and its workspace to `bindings`, which must end with the array before it.
    pub fn launch(self, draft: &mut Draft<'_, '_>, bindings: &mut Bindings) {
        let formula = &self.kernel.formula;
        let array = bindings.push(draft.workspace(formula.bytes(formula.outputs[0])));
        debug_assert_eq!(array, formula.outputs[0]);
        draft.then(&format!("pack{}", draft.steps.len()), self.kernel, bindings.clone());
    }
}
