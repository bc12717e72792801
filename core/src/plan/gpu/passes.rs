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
use crate::index::{Action, Expr, Formula, replacing_reads};
use crate::plan::analysis::Analysis;
use crate::plan::kernel::{Kernel, SharedAxis};

/// The passes of the kernel, if it has long rows of scores.
pub fn cut(analysis: &Analysis<'_>) -> Option<Vec<Part>> {
    let (kernel, chain) = (analysis.kernel, ProductChain::new(analysis)?);
    let (levels, mut parts) = (chain.levels(analysis), Vec::new());
    for level in 0..=levels.iter().copied().max()? {
        let those = |test: fn(Class) -> bool| {
            Vec::from_iter(
                (0..levels.len()).filter(|&at| levels[at] == level && test(chain.classes[at])),
            )
        };
        parts.push(Part::new(kernel, those(|class| class == Class::Narrow)));
        parts.push(chain.pass(kernel, &those(|class| matches!(class, Class::Folds(_)))));
        parts.push(chain.pass(kernel, &those(|class| matches!(class, Class::Keeps(_)))));
    }
    parts.retain(|part| !part.statements.is_empty());
    Some(parts)
}

/// The kernel with 16 bits for each temporary that is only ever an operand of products, which would
/// round it anyway.
pub fn with_rounded_operands(analysis: &Analysis<'_>) -> Kernel {
    let mut kernel = analysis.kernel.clone();
    let (Some(dtype), Some(chain)) = (kernel.rounds_to, ProductChain::new(analysis)) else {
        return kernel;
    };
    let Formula { exprs, arrays, statements, outputs, .. } = &mut kernel.formula;
    for at in (0..statements.len()).filter(|&at| chain.classes[at] == Class::Narrow) {
        let target = statements[at].target;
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
    fn levels(&self, analysis: &Analysis<'_>) -> Vec<usize> {
        let mut levels: Vec<usize> = Vec::new();
        for at in 0..self.classes.len() {
            let after = |source: usize| match self.classes[source] {
                Class::Narrow => levels[source],
                Class::Folds(_) if self.runs_online(analysis, at, source) => levels[source],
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
    fn runs_online(&self, analysis: &Analysis<'_>, sum: usize, maximum: usize) -> bool {
        let (shared, top) = (&analysis.kernel.shared, &self.formula.statements[maximum]);
        let keeps_shared = |at: usize| {
            shared
                .iter()
                .all(|axis| axis.axes[at] < self.formula.rank(self.formula.statements[at].target))
        };
        let rows: usize = shared.iter().map(|axis| axis.extent).product();
        let is_tiled = |&source: &usize| {
            matches!(self.classes[source], Class::Wide(_))
                && analysis.contractions[source].is_some()
        };
        matches!(self.classes[sum], Class::Folds(_))
            && keeps_shared(sum)
            && keeps_shared(maximum)
            && self.formula.elements(top.target) == rows
            && top.axes.len() == self.formula.rank(top.target) + 1
            && self.sources(&[maximum]).iter().any(is_tiled)
            && follows_maximum(self, sum, maximum)
    }

    /// The pass that computes `results`, and the wide arrays that they need.
    fn pass(&self, kernel: &Kernel, results: &[usize]) -> Part {
        let mut statements = self.sources(results);
        statements.retain(|&at| matches!(self.classes[at], Class::Wide(_)));
        statements.extend(results);
        let axes = statements.iter().filter_map(|&at| self.classes[at].axis()).collect();
        let mut part = Part::new(kernel, statements.into_iter().collect());
        part.shared.push(SharedAxis { extent: self.formula.exprs.most(self.extent), axes });
        part
    }
}
