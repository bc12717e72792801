//! Reads of an input that a loop fills: at each trip, the rows before the trip's index are final, and the others still
//! those that it started with.

use super::usage::{both, reached_reads};
use super::{Action, ArrayId, Expr, Formula, Statement, VarSet, replacing_reads};
use crate::base::{DType, ReduceOp};

impl Formula {
    /// Whether it reads `array` only in the rows along `axis` that come before the trip's. Each of `indices` is an
    /// input that holds the number of the trip, which is below `trips`.
    pub fn reads_only_filled(
        &self,
        array: ArrayId,
        axis: usize,
        indices: &[ArrayId],
        trips: usize,
    ) -> bool {
        let exprs = &mut self.exprs.clone();
        let trip = exprs.index(VarSet::MAX_AXES, trips);
        self.written.statements.is_empty()
            && self.statements.iter().all(|statement| {
                let mut statement = statement.clone();
                statement.map_roots(replacing_reads(exprs, |_, read, _| {
                    indices.contains(&read).then_some(trip)
                }));
                let mut reads = reached_reads(exprs, &statement.roots());
                reads.retain(|read| read.0 == array);
                // The guard decides nothing about its own reads.
                let is_free = exprs.loads(&[statement.guard]).iter().all(|read| read.0 != array);
                is_free
                    && !statement.needs_whole().contains(&array)
                    && reads.into_iter().all(|(_, at, reached)| {
                        let slack = exprs.linear(&[(trip, 1), (at[axis], -1)], -1);
                        let guard = both(exprs, statement.guard, reached);
                        exprs.follows(slack, guard)
                    })
            })
    }

    /// The same with two more inputs: what the one at `position` started as, and the trip's index. Each sum over that
    /// input becomes two, of which only that over the filled rows reads it. There is none if anything else reads it.
    pub fn with_unfilled_rows_apart(&self, position: usize, axis: usize) -> Option<Self> {
        let (mut apart, array) =
            (Self { statements: Vec::new(), ..self.clone() }, self.inputs[position]);
        let like = &self.arrays[array];
        let start =
            apart.input_over(&format!("{}.start", like.name), like.dtype, like.extents.clone());
        let trip = apart.input_over("trip", DType::I64, Vec::new());
        for statement in &self.statements {
            if !statement.reads(&self.exprs).contains(&array) {
                apart.statements.push(statement.clone());
                continue;
            }
            let reads =
                self.exprs.loads(&statement.roots()).into_iter().filter(|read| read.0 == array);
            let rows = Vec::from_iter(reads.map(|(_, indices)| indices[axis]));
            let is_plain = |&row: &Expr| row == rows[0] && !self.exprs.reads_memory(row);
            if statement.action != Action::Reduce(ReduceOp::Sum) || !rows.iter().all(is_plain) {
                return None;
            }
            let trip = apart.load(trip, &[]);
            let is_filled = apart.exprs.less(rows[0], trip);
            let parts = [(is_filled, array), (apart.exprs.not(is_filled), start)];
            let [filled, unfilled] = parts.map(|(holds, source)| {
                let mut part = statement.clone();
                part.map_roots(replacing_reads(&mut apart.exprs, |exprs, read, indices| {
                    (read == array).then(|| exprs.load(source, like.dtype, indices))
                }));
                part.guard = apart.exprs.and(holds, part.guard);
                part.target = apart.arrays.push(self.arrays[statement.target].clone());
                let total = apart.load_in_place(part.target);
                apart.statements.push(part);
                total
            });
            let (guard, value) = (apart.exprs.bool(true), apart.exprs.add(filled, unfilled));
            let axes = statement.axes[..self.rank(statement.target)].to_vec();
            apart.statements.push(Statement {
                target: statement.target,
                axes,
                action: Action::Define,
                guard,
                value,
            });
        }
        let is_averaged = self.statements.iter().any(|it| self.arrays[it.target].is_averaged);
        (self.written.statements.is_empty() && !is_averaged).then_some(apart)
    }
}
