//! Restates a contraction as a matrix product into a tile, and the nests that finish it.

use super::masked::Vanishing;
use super::stage::{Product, Stage, Storage};
use super::stager::{Span, Stager};
use crate::base::{ReduceOp, UnaryOp};
use crate::index::{ArrayId, Contraction, Expr, step_along, wide_parts};
use crate::plan::nest::{Loop, Nest, Role, Write};

impl Stager<'_> {
    pub(super) fn product(&mut self, position: usize, contraction: &Contraction, spans: &[Span]) {
        let statement = self.analysis.formula.statements[position].clone();
        let coordinates = self.coordinates(position, spans);

        // Each class of loops is counted as one, at the position that the class has in this list.
        let classes = [Role::Batch, Role::Row, Role::Column, Role::Folded]
            .map(|role| Vec::from_iter(spans.iter().filter(|span| span.role == role)));
        let exprs = &mut self.analysis.formula.exprs;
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
        let substituted = |stager: &mut Self, root, values: &[(usize, Expr)]| {
            stager.analysis.formula.exprs.substitute_with(root, |at| {
                values.iter().find(|(position, _)| *position == at).map(|&(_, value)| value)
            })
        };
        let in_spans = |stager: &mut Self, root| {
            let root = stager.addressed(root);
            substituted(stager, root, &coordinates)
        };
        let in_tile = |stager: &mut Self, root| {
            let root = in_spans(stager, root);
            substituted(stager, root, &digits)
        };
        let [left, right] = [contraction.left, contraction.right].map(|side| self.unguarded(side));
        let guard = self.beyond_demand(statement.target, contraction.guard);
        let term = self.analysis.formula.exprs.guarded(statement.guard, statement.value);
        let [needed, counts] = [contraction.guard, contraction.term_guard]
            .map(|condition| wide_parts(&mut self.analysis.formula.exprs, condition));
        let ranges = contraction.groups.into_iter().flat_map(|groups| groups.ranges);
        let counts = ranges.fold(counts, |all, range| self.analysis.formula.exprs.and(all, range));
        let vanishing =
            self.analysis.formula.exprs.is(counts, true).then(|| self.vanishing(contraction));
        let (windows, mut left) = (self.windows(position, contraction), in_spans(self, left));
        let mut taps = Vec::new();
        if !windows.is_empty()
            && classes[3].iter().all(|span| matches!(span.range.lens(), Some([_])))
        {
            taps.extend(classes[3].iter().map(|span| span.range.longest()));
            left = self.patch(position, &windows, spans, left);
        }
        let left = substituted(self, left, &digits);
        let [right, scale, guard, needed, counts, term] =
            [right, contraction.scale, guard, needed, counts, term].map(|root| in_tile(self, root));
        let counts = vanishing.flatten().map_or(counts, |found| {
            let [live, elsewhere, partner] =
                [found.live, found.elsewhere, found.partner].map(|root| in_tile(self, root));
            let loops = [&batch, &rows, &columns, &depth].map(Loop::clone);
            self.counted(statement.target, Vanishing { live, elsewhere, partner }, &loops)
        });

        let groups = contraction.groups.map(|_| self.analysis.sketch.statements[position].groups);
        let product_into = |result, is_padded, row_stride, start, adds| {
            let [batch, rows, columns, depth] = [&batch, &rows, &columns, &depth].map(Loop::clone);
            Product {
                batch,
                rows,
                columns,
                depth,
                left,
                right,
                result,
                is_padded,
                row_stride,
                start,
                adds,
                needed,
                counts,
                groups,
                taps: taps.clone(),
            }
        };
        let (exprs, target) = (&mut self.analysis.formula.exprs, statement.target);
        let (always, one) = (exprs.bool(true), exprs.float(1.0));
        let output =
            (self.storage[target] == Storage::Output).then(|| self.write_output(position, always));
        if let Some(Write { buffer: result, offset, merge: Some((_, adds)), .. }) = output
            && (scale, guard) == (one, always)
            && let Some(width) = self.adding_width
            && self.is_plain_matrix(target, [&classes[1], &classes[2]], width)
        {
            let offset = in_tile(self, offset);
            let exprs = &mut self.analysis.formula.exprs;
            let row_stride = step_along(exprs, offset, rows.position).expect("they are one axis");
            let (zero, inner) = (exprs.int(0), [rows.position, columns.position]);
            let start = exprs.substitute_with(offset, |at| inner.contains(&at).then_some(zero));
            let product =
                product_into(result, columns.is_multiple_of(width), row_stride, start, adds);
            return self.add_to_output(product, contraction.is_zeroed, offset, term);
        }

        let row_stride = (self.row_stride)(columns.longest());
        let class_strides = [rows.longest() * row_stride, row_stride, 1];
        let (exprs, mut span_strides) = (&mut self.analysis.formula.exprs, Vec::new());
        for (spans, outer) in classes.iter().zip(class_strides) {
            let mut shape = Vec::from_iter(spans.iter().map(|span| span.range.extent(exprs)));
            shape.push(exprs.int(outer as i64));
            span_strides.extend(spans.iter().copied().zip(exprs.strides(&shape)));
        }
        let address = self.tile_of_true_size(
            statement.target,
            &span_strides,
            batch.longest() * class_strides[0],
        );
        let (result, exprs) = (address.buffer, &mut self.analysis.formula.exprs);
        let loops = vec![batch.clone(), rows.clone(), columns.clone()];
        let terms: Vec<_> = loops
            .iter()
            .zip(class_strides)
            .map(|(range, stride)| (range.var(exprs), stride as i64))
            .collect();
        let (start, offset, adds) =
            (exprs.linear(&terms[..1], 0), exprs.linear(&terms, 0), exprs.bool(false));
        let row_stride = exprs.int(row_stride as i64);
        self.stages
            .push(Stage::Product(product_into(result, true, row_stride, start, adds).into()));

        let element = exprs.load(result, exprs.precision(), &[offset, always]);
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

        if let Some(output) = output {
            let in_tile = self.write_to(statement.target, &address, always);
            let value = self.analysis.formula.load(result, &[in_tile.offset, always]);
            let loops = spans
                .iter()
                .filter(|span| span.role != Role::Folded)
                .map(|span| span.range.clone())
                .collect();
            let mut copy =
                Nest { loops, writes: vec![Write { value, ..output }], ..Nest::default() };
            copy.substitute(&mut self.analysis.formula.exprs, &coordinates);
            self.stages.push(Stage::Nest(copy));
        }
        self.addresses[statement.target] = Some(address);
    }

    /// Whether a product can add straight to `target`, be that an output, a partial result or a joined part.
    fn is_plain_matrix(
        &self,
        target: ArrayId,
        [rows, columns]: [&[&Span]; 2],
        width: usize,
    ) -> bool {
        let formula = &self.analysis.formula;
        let ([rows], [columns]) = (rows, columns) else {
            return false;
        };
        formula.has_full_precision(target)
            && rows.axis.is_some()
            && columns.axis == Some(formula.rank(target) - 1)
            && (columns.range.is_multiple_of(width) || columns.range.lens().is_none())
    }

    /// Adds a product to what earlier tiles left at `offset`. A stray NaN could not be taken out again,
    /// so a tile goes term by term if a zeroed operand has a partner that is not finite.
    fn add_to_output(
        &mut self,
        mut product: Product,
        is_zeroed: [bool; 2],
        offset: Expr,
        term: Expr,
    ) {
        let loops =
            [&product.batch, &product.rows, &product.columns, &product.depth].map(Loop::clone);
        let mut is_unsafe = self.analysis.formula.exprs.bool(false);
        for (partner, _) in
            [product.right, product.left].into_iter().zip(is_zeroed).filter(|side| side.1)
        {
            let total = self.total(product.result, partner, &loops);
            let exprs = &mut self.analysis.formula.exprs;
            let zero = exprs.float(0.0);
            let zero_if_finite = exprs.mul(total, zero);
            let is_not_finite = exprs.unary(UnaryOp::IsNan, zero_if_finite);
            is_unsafe = exprs.or(is_unsafe, is_not_finite);
        }
        let exprs = &mut self.analysis.formula.exprs;
        let is_safe = exprs.not(is_unsafe);
        product.counts = exprs.and(product.counts, is_safe);
        let exact = Write {
            fold: Some(ReduceOp::Sum),
            merge: Some((ReduceOp::Sum, exprs.bool(true))),
            ..Write::plain(exprs, product.result, offset, term)
        };
        self.stages.push(Stage::Product(product.into()));
        if is_zeroed.contains(&true) {
            let (loops, only_if) = (loops.into(), Some(is_unsafe));
            self.stages.push(Stage::Nest(Nest {
                loops,
                writes: vec![exact],
                only_if,
                ..Nest::default()
            }));
        }
    }

    /// Runs `exact` if the tile holds a NaN, which a term that should have been left out may have caused.
    fn repair(&mut self, target: ArrayId, element: Expr, mut exact: Nest) {
        let sum = self.total(target, element, &exact.loops);
        exact.only_if = Some(self.analysis.formula.exprs.unary(UnaryOp::IsNan, sum));
        self.stages.push(Stage::Nest(exact));
    }
}
