//! Writes a recurrence's own definition in place of a read that it answers with no further step.
//!
//! A Cholesky factor `l[i, j]` divides by `l[j, j]`, which is a square root of what earlier columns give. With that
//! written out, a whole column is one step, where each of its elements would have been.

use crate::index::{Action, Expr, Exprs, Formula, Memo, inlining};

impl Formula {
    /// Puts 0 for each read of a step that never exists, such as the one before an only step. No order follows from those.
    pub(in crate::index) fn drop_unreached_steps(&mut self) {
        if !self.needs_loop() {
            return;
        }
        let Self { exprs, arrays, statements, .. } = self;
        let targets = Vec::from_iter(statements.iter().map(|it| it.target));
        for (position, statement) in statements.iter_mut().enumerate() {
            let mut unreached = Memo::default();
            for (array, indices) in exprs.loads(&statement.roots()) {
                let is_outside = |(&index, &extent): (&Expr, &Expr)| {
                    let index = exprs.bounds(index);
                    index.max < 0 || index.min >= exprs.bounds(extent).max
                };
                if targets[position..].contains(&array)
                    && indices.iter().zip(&arrays[array].extents).any(is_outside)
                {
                    let dtype = arrays[array].dtype;
                    unreached.insert(exprs.load(array, dtype, &indices), exprs.zero(dtype.kind()));
                }
            }
            statement.map_roots(|root| exprs.rewrite(root, &mut unreached, &mut |_, _| None));
            if statement.action == Action::Recur
                && exprs.loads(&[statement.value]).iter().all(|it| it.0 != statement.target)
            {
                statement.action = Action::Define;
            }
        }
    }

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
