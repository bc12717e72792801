//! Writes a recurrence's own definition in place of a read that it answers with no further step.
//!
//! A Cholesky factor `l[i, j]` divides by `l[j, j]`, which is a square root of what earlier columns give. With that
//! written out, a whole column is one step, where each of its elements would have been.

use crate::index::{Action, Expr, Exprs, Formula, Memo, inlining};

impl Formula {
    pub(in crate::index) fn unfold_base_cases(&mut self) {
        for position in 0..self.statements.len() {
            let own = self.statements[position].clone();
            // Constant steps run in one kernel as they are.
            if own.action != Action::Recur || self.misstep(&own).is_none() {
                continue;
            }
            let Self { exprs, arrays, statements, .. } = self;
            let mut unfolded = Memo::default();
            let recurs = |exprs: &Exprs, value: Expr| {
                exprs.loads(&[value]).iter().any(|(array, _)| *array == own.target)
            };
            for (_, indices) in exprs.loads(&[own.value]).iter().filter(|it| it.0 == own.target) {
                let read = exprs.load(own.target, arrays[own.target].dtype, indices);
                let value = inlining(exprs, arrays, &own)(read);
                if !recurs(exprs, value) {
                    unfolded.insert(read, value);
                }
            }
            let value = exprs.rewrite(own.value, &mut unfolded, &mut |_, _| None);
            statements[position].value = value;
            if !recurs(exprs, value) {
                statements[position].action = Action::Define;
            }
        }
    }
}
