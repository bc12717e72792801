//! Restates a recurrence as one nest, whose ordered loops read what earlier iterations stored.

use super::{Span, Stage, Stager, Storage};
use crate::index::Sweep;
use crate::schedule::nest::Nest;

impl Stager<'_> {
    pub(super) fn recurrence(&mut self, position: usize, spans: &[Span]) {
        let statement = self.survey.formula.statements[position].clone();
        let target = statement.target;
        let home = match self.storage[target] {
            Storage::Output => self.whole(target),
            _ => self.plain_tile(target, spans),
        };
        self.homes[target] = Some(home.clone());
        let value = self.addressed(statement.value);
        let mut nest = Nest {
            loops: spans.iter().map(|span| span.range.clone()).collect(),
            writes: vec![self.write_to(target, &home, value)],
            ..Nest::default()
        };
        let mut coordinates = self.coordinates(position, spans);
        let formula = &mut self.survey.formula;
        for (axis, index) in &mut coordinates {
            if formula.sweep(&statement, *axis) == Some(Sweep::Down) {
                let last = formula.shape(target)[*axis] as i64 - 1;
                *index = formula.exprs.linear(&[(*index, -1)], last);
            }
        }
        nest.substitute(&mut formula.exprs, &coordinates);
        self.stages.push(Stage::Nest(nest));
    }
}
