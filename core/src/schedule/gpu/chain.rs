//! Cuts a chain of products, such as attention, into passes over one long axis.
//!
//! Fusion keeps the scores in whole rows, which soon outgrow shared memory. Here they are *wide*
//! arrays, which no pass stores: each pass computes a tile of them again from the operands, and adds
//! its share to the *results* that read them. A result that needs another waits for a later pass,
//! except where [`online`](super::online) can correct it on the way.

use std::collections::BTreeSet;

use super::online::follows_maximum;
use super::parts::Part;
use crate::base::DType;
use crate::fuse::{Kernel, SharedAxis, replacing_reads};
use crate::index::{Action, ArrayId, Expr, Formula, Node, Statement};
use crate::schedule::tiling::{MOST_DIMS, Survey};

/// Rows up to this long fit in a tile. In 16 bits, [strips](super::strips) are faster long before that.
const LONGEST_ROW: usize = 128;
const LONGEST_16_BIT_ROW: usize = 32;

/// What a statement has to do with the long axis, which is its own axis of this number.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// It does not run along it.
    Narrow,
    Wide(usize),
    /// A result that folds over it.
    Folds(usize),
    /// A result that keeps it, and is stored.
    Keeps(usize),
}

impl Class {
    pub fn axis(self) -> Option<usize> {
        match self {
            Self::Narrow => None,
            Self::Wide(axis) | Self::Folds(axis) | Self::Keeps(axis) => Some(axis),
        }
    }
}

/// A kernel whose statements have been classed.
pub struct Chain<'a> {
    pub formula: &'a Formula,
    pub classes: Vec<Class>,
    extent: usize,
}

/// The passes of the kernel, if it has long rows of scores.
pub fn cut(survey: &Survey<'_>) -> Option<Vec<Part>> {
    let (kernel, chain) = (survey.kernel, Chain::new(survey)?);
    let (levels, mut parts) = (chain.levels(survey), Vec::new());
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
pub fn with_rounded_operands(survey: &Survey<'_>) -> Kernel {
    let mut kernel = survey.kernel.clone();
    let (Some(dtype), Some(chain)) = (kernel.rounds_to, Chain::new(survey)) else { return kernel };
    let Formula { exprs, arrays, statements, outputs, .. } = &mut kernel.formula;
    for at in (0..statements.len()).filter(|&at| chain.classes[at] == Class::Narrow) {
        let target = statements[at].target;
        let is_operand = |reader: usize| {
            let reads = |root: Expr| {
                survey.formula.exprs.loads(&[root]).iter().any(|(array, _)| *array == target)
            };
            let is_bare = |side| matches!(*survey.formula.exprs.node(side), Node::Load { array, .. } if array == target);
            match &survey.contractions[reader] {
                Some(product) => {
                    !reads(product.scale)
                        && !reads(product.guard)
                        && [product.left, product.right].iter().all(|&it| is_bare(it) || !reads(it))
                }
                None => !chain.formula.statements[reader].roots().into_iter().any(reads),
            }
        };
        if statements[at].action != Action::Define
            || arrays[target].dtype != DType::F32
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

impl<'a> Chain<'a> {
    /// The long axis is that of the first product's result. It spreads to whatever reads along it.
    fn new(survey: &Survey<'a>) -> Option<Self> {
        let (kernel, formula) = (survey.kernel, &survey.kernel.formula);
        let statements = &formula.statements;
        let is_plain = |own: &Statement| matches!(own.action, Action::Define | Action::Reduce(_));
        if !kernel.in_place.is_empty()
            || !statements.iter().all(is_plain)
            || kernel.shared.len() >= MOST_DIMS
        {
            return None;
        }
        let is_own =
            |at: usize, axis: usize| kernel.shared.iter().all(|shared| shared.axes[at] != axis);
        let longest_own = |at: usize| {
            let target = statements[at].target;
            let axes = formula.shape(target).into_iter().enumerate();
            let longest =
                axes.filter(|&(axis, _)| is_own(at, axis)).max_by_key(|&(_, extent)| extent);
            longest.filter(|_| !formula.outputs.contains(&target))
        };
        let scores = survey.contractions.iter().position(Option::is_some)?;
        let longest = if kernel.rounds_to.is_some() { LONGEST_16_BIT_ROW } else { LONGEST_ROW };
        let (_, extent) = longest_own(scores).filter(|&(_, extent)| extent > longest)?;
        let size = formula.elements(statements[scores].target);

        let mut chain = Self { formula, classes: Vec::new(), extent };
        for (at, statement) in statements.iter().enumerate() {
            let mut along = BTreeSet::new();
            for (array, indices) in formula.exprs.loads(&statement.roots()) {
                if let Some(Class::Wide(axis)) = chain.producer(array).map(|at| chain.classes[at]) {
                    let var = formula.exprs.as_var(indices[axis]);
                    along.insert(var.filter(|&var| formula.domain(statement)[var] == extent)?);
                }
            }
            if along.is_empty() && formula.elements(statement.target) == size {
                along.extend(longest_own(at).filter(|own| own.1 == extent).map(|own| own.0));
            }
            chain.classes.push(match along.pop_first() {
                None => Class::Narrow,
                Some(axis) if !along.is_empty() || !is_own(at, axis) => return None,
                Some(axis) if axis >= formula.rank(statement.target) => Class::Folds(axis),
                Some(axis) if formula.outputs.contains(&statement.target) => Class::Keeps(axis),
                Some(axis) => Class::Wide(axis),
            });
        }
        Some(chain)
    }

    pub fn producer(&self, array: ArrayId) -> Option<usize> {
        self.formula.statements.iter().position(|statement| statement.target == array)
    }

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
    fn levels(&self, survey: &Survey<'_>) -> Vec<usize> {
        let mut levels: Vec<usize> = Vec::new();
        for at in 0..self.classes.len() {
            let after = |source: usize| match self.classes[source] {
                Class::Narrow => levels[source],
                Class::Folds(_) if self.runs_online(survey, at, source) => levels[source],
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
    fn runs_online(&self, survey: &Survey<'_>, sum: usize, maximum: usize) -> bool {
        let (shared, top) = (&survey.kernel.shared, &self.formula.statements[maximum]);
        let keeps_shared = |at: usize| {
            shared
                .iter()
                .all(|axis| axis.axes[at] < self.formula.rank(self.formula.statements[at].target))
        };
        let rows: usize = shared.iter().map(|axis| axis.extent).product();
        let is_tiled = |&source: &usize| {
            matches!(self.classes[source], Class::Wide(_)) && survey.contractions[source].is_some()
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
        part.shared.push(SharedAxis { extent: self.extent, axes });
        part
    }
}
