//! Makes one recurrence of several that read each other a constant step away.
//!
//! They take turns along one axis: `re[t]` is `woven[2 * t]`, and `im[t]` is `woven[2 * t + 1]`. Every read is still a
//! constant step, so one kernel runs them all, where a loop would launch one for each step.

use crate::index::{Action, Expr, Formula, Memo, Node, Statement};

/// Each element computes the value of every member, and keeps one.
const MOST_MEMBERS: usize = 6;

impl Formula {
    pub(in crate::index) fn weave_cycles(&mut self) {
        for cycle in self.cycles().into_iter().rev() {
            let members = self.statements[cycle.clone()].to_vec();
            let is_alike = |it: &Statement| {
                matches!(it.action, Action::Define | Action::Recur)
                    && self.are_alike(it.target, members[0].target)
            };
            if members.len() > MOST_MEMBERS || !members.iter().all(is_alike) {
                continue;
            }
            let mut ways =
                (0..members[0].axes.len()).flat_map(|axis| [(axis, false), (axis, true)]);
            // An attempt declares an array, which must leave no trace if it fails.
            let found = ways.find(|&(axis, is_reversed)| {
                self.clone().woven(&members, axis, is_reversed).is_some()
            });
            if let Some(woven) =
                found.and_then(|(axis, is_reversed)| self.woven(&members, axis, is_reversed))
            {
                self.statements.splice(cycle, woven);
            }
        }
    }

    /// The one recurrence, and a definition of each member from it.
    fn woven(
        &mut self,
        members: &[Statement],
        axis: usize,
        is_reversed: bool,
    ) -> Option<Vec<Statement>> {
        let (count, like) = (members.len() as i64, self.arrays[members[0].target].clone());
        let turn =
            |member: usize| if is_reversed { count - 1 - member as i64 } else { member as i64 };
        let mut axes = members[0].axes.clone();
        axes[axis].extent = self.exprs.linear(&[(axes[axis].extent, count)], 0);
        let target =
            self.declare(&like.name, like.dtype, axes.iter().map(|it| it.extent).collect());
        let (place, exprs) = (self.vars(&axes)[axis], &mut self.exprs);
        let (own, whose) = (exprs.quotient(place, count), exprs.remainder(place, count));

        let mut value: Option<Expr> = None;
        for (reader, statement) in members.iter().enumerate().rev() {
            let mut is_constant = true;
            let term =
                exprs.rewrite(
                    statement.value,
                    &mut Memo::default(),
                    &mut |exprs, node| match node {
                        Node::Var { position, .. } => (*position == axis).then_some(own),
                        Node::Load { array, indices, .. } => {
                            let source = members.iter().position(|it| it.target == *array)?;
                            let (step, mut indices) =
                                (exprs.sub(indices[axis], own), indices.clone());
                            is_constant &= exprs.as_int(step).is_some();
                            indices[axis] = exprs
                                .linear(&[(place, 1), (step, count)], turn(source) - turn(reader));
                            Some(exprs.load(target, like.dtype, &indices))
                        }
                        _ => None,
                    },
                );
            let its_turn = exprs.int(turn(reader));
            let is_its_turn = exprs.equal(whose, its_turn);
            value = is_constant
                .then(|| value.map_or(term, |others| exprs.select(is_its_turn, term, others)));
            value?;
        }
        let all = Statement {
            target,
            axes,
            action: Action::Recur,
            guard: exprs.bool(true),
            value: value?,
        };
        if self.misstep(&all).is_some() {
            return None;
        }
        let taken = members.iter().enumerate().map(|(member, statement)| {
            let mut indices = self.vars(&statement.axes);
            indices[axis] = self.exprs.linear(&[(indices[axis], count)], turn(member));
            Statement {
                action: Action::Define,
                value: self.load(target, &indices),
                ..statement.clone()
            }
        });
        Some([all].into_iter().chain(taken).collect())
    }
}
