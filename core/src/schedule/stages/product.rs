//! Restates a contraction as a matrix product into a tile, and the nests that finish it.

use super::masked::Vanishing;
use super::{Span, Stage, Stager, Storage};
use crate::base::{DType, ReduceOp, UnaryOp, strides};
use crate::fuse::{Contraction, wide_parts};
use crate::index::{ArrayId, Expr};
use crate::schedule::nest::{Loop, Nest, Write};
use crate::schedule::tiling::Role;

/// `result[batch, row, column] = sum(|depth| left * right)`, over one tile.
pub struct Product {
    pub batch: Loop,
    pub rows: Loop,
    pub columns: Loop,
    pub depth: Loop,
    /// Does not depend on the column.
    pub left: Expr,
    /// Does not depend on the row.
    pub right: Expr,
    /// An f32 tile. Columns are adjacent, and a row may be written up to its stride.
    pub result: ArrayId,
    pub row_stride: usize,
    /// Where the current batch's result starts.
    pub start: Expr,
    /// A result where this is false is never used, so it need not be written.
    pub needed: Expr,
    /// A term where this is false adds nothing, so it may be skipped.
    pub counts: Expr,
}

impl Stager<'_> {
    pub(super) fn product(&mut self, position: usize, contraction: &Contraction, spans: &[Span]) {
        let statement = self.survey.formula.statements[position].clone();
        let coordinates = self.coordinates(position, spans);

        // Each class of loops is counted as one, at the position that the class has in this list.
        let classes = [Role::Batch, Role::Row, Role::Column, Role::Folded]
            .map(|role| Vec::from_iter(spans.iter().filter(|span| span.role == role)));
        let exprs = &mut self.survey.formula.exprs;
        let mut digits = Vec::new();
        let [batch, rows, columns, depth] = std::array::from_fn(|class| {
            let loops: Vec<_> = classes[class].iter().map(|span| span.range.clone()).collect();
            let (flat, vars) = Loop::flatten(
                exprs,
                &loops,
                class,
                if class == 3 { Role::Folded } else { Role::Kept },
            );
            digits.extend(loops.iter().map(|range| range.position).zip(vars));
            flat
        });
        let in_tile = |stager: &mut Self, root| {
            [&coordinates, &digits].into_iter().fold(stager.addressed(root), |root, values| {
                stager.survey.formula.exprs.substitute_with(root, |at| {
                    values.iter().find(|(position, _)| *position == at).map(|&(_, value)| value)
                })
            })
        };
        let [left, right] = [contraction.left, contraction.right].map(|side| self.unguarded(side));
        let guard = self.beyond_demand(statement.target, contraction.guard);
        let term = self.survey.formula.exprs.guarded(statement.guard, statement.value);
        let [needed, counts] = [contraction.guard, contraction.term_guard]
            .map(|condition| wide_parts(&mut self.survey.formula.exprs, condition));
        let vanishing =
            self.survey.formula.exprs.is(counts, true).then(|| self.vanishing(contraction));
        let [left, right, scale, guard, needed, counts, term] =
            [left, right, contraction.scale, guard, needed, counts, term]
                .map(|root| in_tile(self, root));
        let counts = vanishing.flatten().map_or(counts, |found| {
            let [live, elsewhere, partner] =
                [found.live, found.elsewhere, found.partner].map(|root| in_tile(self, root));
            let loops = [&batch, &rows, &columns, &depth].map(Loop::clone);
            self.counted(statement.target, Vanishing { live, elsewhere, partner }, &loops)
        });

        let row_stride = (self.row_stride)(columns.longest());
        let class_strides = [rows.longest() * row_stride, row_stride, 1];
        let span_strides = classes.iter().zip(class_strides).flat_map(|(spans, outer)| {
            let shape: Vec<_> = spans.iter().map(|span| span.range.longest()).collect();
            spans.iter().copied().zip(strides(&shape).into_iter().map(move |stride| stride * outer))
        });
        let home = self.tile_home(
            statement.target,
            &Vec::from_iter(span_strides),
            batch.longest() * class_strides[0],
        );
        let (result, exprs) = (home.buffer, &mut self.survey.formula.exprs);
        let loops = vec![batch.clone(), rows.clone(), columns.clone()];
        let terms: Vec<_> = loops
            .iter()
            .zip(class_strides)
            .map(|(range, stride)| (range.var(exprs), stride as i64))
            .collect();
        let (start, offset, always) =
            (exprs.linear(&terms[..1], 0), exprs.linear(&terms, 0), exprs.bool(true));
        self.stages.push(Stage::Product(Product {
            batch,
            rows,
            columns,
            depth: depth.clone(),
            left,
            right,
            result,
            row_stride,
            start,
            needed,
            counts,
        }));

        let element = exprs.load(result, DType::F32, &[offset, always]);
        let scaled = exprs.mul(element, scale);
        let finished = exprs.guarded(guard, scaled);
        if finished != element {
            let writes = vec![Write::plain(exprs, result, offset, finished)];
            self.stages.push(Stage::Nest(Nest { loops: loops.clone(), writes, ..Nest::default() }));
        }
        if !exprs.is(contraction.term_guard, true) {
            let exact = Write {
                valid: exprs.unary(UnaryOp::IsNan, element),
                fold: Some(ReduceOp::Sum),
                ..Write::plain(exprs, result, offset, term)
            };
            self.repair(
                statement.target,
                element,
                Nest {
                    loops: [loops, vec![depth]].concat(),
                    writes: vec![exact],
                    ..Nest::default()
                },
            );
        }

        if self.storage[statement.target] == Storage::Output {
            let in_tile = self.write_to(statement.target, &home, always);
            let value =
                self.survey.formula.exprs.load(result, DType::F32, &[in_tile.offset, always]);
            let loops = spans
                .iter()
                .filter(|span| span.role != Role::Folded)
                .map(|span| span.range.clone())
                .collect();
            let mut copy =
                Nest { loops, writes: vec![self.write_output(position, value)], ..Nest::default() };
            copy.substitute(&mut self.survey.formula.exprs, &coordinates);
            self.stages.push(Stage::Nest(copy));
        }
        self.homes[statement.target] = Some(home);
    }

    /// Runs `exact` if the tile holds a NaN, which a term that should have been left out may have caused.
    fn repair(&mut self, target: ArrayId, element: Expr, mut exact: Nest) {
        let sum = self.total(target, element, &exact.loops);
        exact.only_if = Some(self.survey.formula.exprs.unary(UnaryOp::IsNan, sum));
        self.stages.push(Stage::Nest(exact));
    }
}
