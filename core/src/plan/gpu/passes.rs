//! Cuts a chain of products, such as attention, into passes over one long axis.
//!
//! Fusion keeps the scores in whole rows, which soon outgrow shared memory. No pass stores
//! them: each computes a tile of them again from the operands, and adds its share to the
//! results that read them. A result that needs another waits for a later pass,
//! except where [`online`](super::online) can correct it on the way.

use std::collections::BTreeSet;

use super::chain::{Class, ProductChain};
use super::online::follows_maximum;
use super::parts::Part;
use super::reciprocals::with_reciprocals;
use crate::base::ReduceOp;
use crate::index::{Action, Expr, Formula, Size, replacing_reads};
use crate::plan::analysis::Analysis;
use crate::plan::kernel::{Kernel, SharedAxis};

/// The passes of the kernel, if it has long rows of scores.
pub fn cut(analysis: &Analysis<'_>) -> Option<Vec<Part>> {
    let (kernel, chain) = (analysis.kernel, ProductChain::new(analysis)?);
    let of_class = |test: fn(Class) -> bool| {
        Vec::from_iter((0..chain.classes.len()).filter(|&at| test(chain.classes[at])))
    };
    let [narrow, folds, keeps] = [
        |class| class == Class::Narrow,
        |class| matches!(class, Class::Folds(_)),
        |class| matches!(class, Class::Keeps(_)),
    ]
    .map(of_class);
    let [folding, keeping] = [&folds, &keeps].map(|results| chain.pass(kernel, results));

    let (levels, mut parts, mut done) = (chain.levels(analysis, &folding), Vec::new(), Vec::new());
    for level in 0..=levels.iter().copied().max()? {
        let due = |all: &[usize], done: &[usize]| {
            Vec::from_iter(
                all.iter().copied().filter(|at| levels[*at] == level && !done.contains(at)),
            )
        };
        let lined_up = |statements| {
            let mut part = Part::new(kernel, statements);
            part.line_up(chain.formula, &[]);
            part
        };
        let (before, results) = (due(&narrow, &done), due(&folds, &done));
        done.extend(before.iter().chain(&results));
        let tail = chain.tail(&results, &mut done);
        parts.push(lined_up(before));
        parts.push(folding.among(chain.with_wide_sources(&results)));
        parts.push(Part { is_tail: true, ..lined_up(tail) });
        parts.push(keeping.among(chain.with_wide_sources(&due(&keeps, &done))));
    }
    parts.retain(|part| !part.statements.is_empty());
    Some(parts)
}

/// The kernel with 16 bits for each temporary that is only ever an operand of products, which would
/// round it anyway. The sums beside its passes divide once for each row.
pub fn with_rounded_operands(analysis: &Analysis<'_>) -> Kernel {
    let mut kernel = analysis.kernel.clone();
    let (Some(dtype), Some(chain)) = (kernel.rounds_to, ProductChain::new(analysis)) else {
        return kernel;
    };
    let Formula { exprs, arrays, statements, outputs, .. } = &mut kernel.formula;
    for at in (0..statements.len()).filter(|&at| chain.classes[at] == Class::Narrow) {
        let (target, own) = (statements[at].target, &mut statements[at]);
        if own.action == Action::Reduce(ReduceOp::Sum) && analysis.contractions[at].is_none() {
            own.value = with_reciprocals(exprs, own.value, own.axes.len().saturating_sub(1));
        }
        let is_operand = |reader: usize| {
            let reads = |root: Expr| {
                analysis.formula.exprs.loads(&[root]).iter().any(|(array, _)| *array == target)
            };
            match &analysis.contractions[reader] {
                Some(product) => product.only_multiplies(&analysis.formula.exprs, target),
                None => !chain.formula.statements[reader].roots().into_iter().any(reads),
            }
        };
        if statements[at].action != Action::Define
            || arrays[target].dtype != exprs.precision()
            || outputs.contains(&target)
            || !(0..statements.len()).all(is_operand)
        {
            continue;
        }
        arrays[target].dtype = dtype;
        statements[at].value = exprs.convert(dtype, statements[at].value);
        for reader in &mut statements[at + 1..] {
            reader.map_roots(replacing_reads(exprs, |exprs, array, indices| {
                (array == target).then(|| exprs.load(array, dtype, indices))
            }));
        }
    }
    kernel
}

impl ProductChain<'_> {
    /// The statements that those of `readers` read, directly or through wide ones.
    fn sources(&self, readers: &[usize]) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), readers.to_vec());
        while let Some(reader) = pending.pop() {
            let reads = self.formula.statements[reader].reads(&self.formula.exprs);
            for source in reads.into_iter().filter_map(|array| self.producer(array)) {
                if found.insert(source) && matches!(self.classes[source], Class::Wide(_)) {
                    pending.push(source);
                }
            }
        }
        found
    }

    /// How many rounds of passes must come before each statement. In a round, the narrow statements
    /// go first.
    fn levels(&self, analysis: &Analysis<'_>, folding: &Part) -> Vec<usize> {
        let mut levels: Vec<usize> = Vec::new();
        for at in 0..self.classes.len() {
            let after = |source: usize| match self.classes[source] {
                Class::Narrow => levels[source],
                Class::Folds(_) if self.runs_online(analysis, folding, at, source) => {
                    levels[source]
                }
                _ => levels[source] + 1,
            };
            let stored = self.sources(&[at]).into_iter();
            let stored = stored.filter(|&source| !matches!(self.classes[source], Class::Wide(_)));
            levels.push(stored.map(after).max().unwrap_or(0));
        }
        // Results that nothing reads can wait for each other, and share their wide arrays.
        let all: Vec<_> = (0..levels.len()).collect();
        let read = self.sources(&all);
        let waiting = all
            .into_iter()
            .filter(|at| matches!(self.classes[*at], Class::Keeps(_)) && !read.contains(at));
        let waiting: Vec<_> = waiting.collect();
        let last = waiting.iter().map(|&at| levels[at]).max().unwrap_or(0);
        waiting.into_iter().for_each(|at| levels[at] = last);
        levels
    }

    /// Whether the result at `sum` can share a pass with the one at `maximum`, which it reads.
    fn runs_online(
        &self,
        analysis: &Analysis<'_>,
        folding: &Part,
        sum: usize,
        maximum: usize,
    ) -> bool {
        let top = &self.formula.statements[maximum];
        // The extents of the axes that a result keeps, if it folds only over the long one.
        let kept = |at: usize| {
            let rank = self.formula.rank(self.formula.statements[at].target);
            let mut shared = folding.among(vec![at]).shared;
            shared.retain(|axis| axis.axes[0] < rank);
            (shared.len() + 1 == folding.shared.len())
                .then(|| shared.iter().map(|axis| axis.extent).product())
        };
        let is_tiled = |&source: &usize| {
            matches!(self.classes[source], Class::Wide(_))
                && analysis.contractions[source].is_some()
        };
        matches!(self.classes[sum], Class::Folds(_))
            && [sum, maximum].map(kept) == [Some(self.formula.elements(top.target)); 2]
            && top.axes.len() == self.formula.rank(top.target) + 1
            && self.sources(&[maximum]).iter().any(is_tiled)
            && follows_maximum(self, sum, maximum)
    }

    /// `results`, and the wide arrays that they need.
    fn with_wide_sources(&self, results: &[usize]) -> Vec<usize> {
        let mut statements = self.sources(results);
        statements.retain(|&at| matches!(self.classes[at], Class::Wide(_)));
        statements.extend(results);
        statements.into_iter().collect()
    }

    /// The pass that computes them. It shares all axes of the scores that it can, though the kernel as a whole may not.
    fn pass(&self, kernel: &Kernel, results: &[usize]) -> Part {
        let mut part = Part::new(kernel, self.with_wide_sources(results));
        let axes = part.statements.iter().filter_map(|&at| self.classes[at].axis()).collect();
        part.shared.push(SharedAxis { extent: self.formula.exprs.most(self.extent), axes });
        part.line_up(self.formula, results);
        part
    }

    /// The narrow maps that take each element of one of `results` to one of their own, and need nothing that is
    /// not `done`. They are added to that.
    fn tail(&self, results: &[usize], done: &mut Vec<usize>) -> Vec<usize> {
        let (formula, mut tail) = (self.formula, Vec::new());
        let count = |array| Size::product(&formula.exprs, formula.extents(array), 1);
        for (at, statement) in formula.statements.iter().enumerate() {
            let sources = self.sources(&[at]);
            let is_mapped = |source: &usize| {
                (results.contains(source) || tail.contains(source))
                    && count(formula.statements[*source].target).is_same(&count(statement.target))
            };
            if self.classes[at] == Class::Narrow
                && statement.action == Action::Define
                && sources.iter().any(is_mapped)
                && sources.iter().all(|source| done.contains(source))
            {
                tail.push(at);
                done.push(at);
            }
        }
        tail
    }
}
