//! Finds the program that serves a graph, and all others that differ from it only in like sizes.
//!
//! `equations` learns from the operations which extents are tied to each other. Those that are tied to a parameter
//! are constants. Every other free size falls in a *class*, and is a launch parameter. What is left is a [`Pattern`],
//! from which `formulas` makes what the rest of the compiler takes.
//!
//! All of this follows from the graph alone, so no result depends on the shapes that came before.
//!
//! A program that is compiled ahead of time cannot afford a guess, since no later call is solved afresh. Its sizes are
//! [`Fitted`] to several graphs, and it is [`Ranged`] over wide classes, with conditions that each call checks.

mod equations;
mod fitted;
mod fitter;
mod formulas;
mod nested;
mod predictions;
mod ranged;
mod reshapes;
mod unknowns;
mod windows;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use fitted::{Fitted, Requiring};
pub use fitter::Fitter;
pub use formulas::{Formulas, Misfit};
pub use nested::Nested;
pub use ranged::{Ranged, Ranges};

use crate::base::DType;
use crate::graph::{LARGEST_SMALL, Recipe, ValueId};
use crate::index::{Expr, Exprs, Interval, Memo, Node};
use equations::{Equations, GraphSizes};

/// Sizes up to this are too small for finer classes to be worth their compilations. A batch is an exception: it is
/// shared out among threads, and seldom changes. So are the sides of an image, where the plan's errors multiply.
const FIRST_CLASS: i64 = 16;

/// The sizes that share a program with `size`, which is not small: those up to the next power of two.
fn class_of(size: i64, is_fine: bool) -> Interval {
    match (size as u64).next_power_of_two() as i64 {
        ..=FIRST_CLASS if !is_fine => Interval { min: LARGEST_SMALL as i64 + 1, max: FIRST_CLASS },
        max => Interval { min: max / 2 + 1, max },
    }
}

/// Everything that shapes a program's code, and nothing else.
#[derive(PartialEq, Eq, Hash)]
pub struct Pattern {
    exprs: Exprs,
    /// In the order of [`Nested::all`].
    graphs: Vec<GraphPattern>,
}

#[derive(PartialEq, Eq, Hash)]
struct GraphPattern {
    leaves: Vec<(DType, Vec<Expr>)>,
    steps: Vec<StepPattern>,
    outputs: Vec<ValueId>,
    overwrites: Vec<(usize, usize)>,
    disposable: Vec<usize>,
    /// For each leaf, whether it is steady.
    steady: Vec<bool>,
}

#[derive(PartialEq, Eq, Hash)]
struct StepPattern {
    recipe: Arc<Recipe>,
    order: usize,
    operands: SmallVec<[ValueId; 4]>,
    sizes: Vec<Expr>,
}

impl Pattern {
    pub fn steps(&self) -> usize {
        self.graphs.iter().map(|graph| graph.steps.len()).sum()
    }
}

/// The sizes of one call, and how far each may vary.
pub struct Sizes<'a> {
    nested: &'a Nested<'a>,
    equations: Equations,
    graphs: Vec<GraphSizes>,
    /// The unknowns that are two neighbouring extents of an input, after its first.
    sides: FxHashSet<usize>,
    /// The classes that have been narrowed, by their unknowns.
    classes: FxHashMap<usize, Interval>,
    /// The unknowns that are whole vectors, each with the lanes of one. Their parameters count vectors.
    units: FxHashMap<usize, i64>,
    /// The unknown behind each size parameter of the latest pattern.
    parameters: Vec<usize>,
}

impl<'a> Sizes<'a> {
    pub fn of(nested: &'a Nested<'a>) -> Self {
        let (mut equations, graphs) = Equations::solve(nested);
        let mut sides = FxHashSet::default();
        for pair in graphs[0].leaves.iter().flat_map(|extents| extents.windows(2).skip(1)) {
            let unknowns = &mut equations.unknowns;
            let pair = [pair[0], pair[1]].map(|size| unknowns.resolve(size));
            if let [Some(rows), Some(columns)] = pair.map(|size| unknowns.index(size)) {
                sides.extend([rows, columns]);
            }
        }
        Self {
            nested,
            equations,
            graphs,
            sides,
            classes: FxHashMap::default(),
            units: FxHashMap::default(),
            parameters: Vec::new(),
        }
    }

    /// Lets rows that are whole vectors of `lanes`, if given, have a class of their own: those of each large input of
    /// floats, and of each large 16-bit product. Kernels then know that every row is aligned, or that padding pays.
    pub fn with_vectors(mut self, lanes: Option<usize>) -> Self {
        /// An input with fewer elements, at the top of its class, takes less time than a launch.
        const LARGE: i64 = 1 << 16;
        let Some(lanes) = lanes.map(|it| it as i64) else { return self };
        let count = self.equations.unknowns.values.len();
        let tops = Vec::from_iter((0..count).map(|unknown| self.class(unknown).max));
        let unknowns = &mut self.equations.unknowns;
        let leaves = self.nested.graph.leaves.iter().zip(&self.graphs[0].leaves);
        let inputs = leaves.filter(|(leaf, _)| leaf.ty.dtype.is_float()).map(|(_, it)| it);
        for extents in inputs.chain(&self.graphs[0].folded_halves) {
            let extents = Vec::from_iter(extents.iter().map(|&it| unknowns.resolve(it)));
            let most = extents.iter().map(|&it| unknowns.exprs.evaluate(it, &tops));
            if let [_, .., row] = extents[..]
                && most.fold(1, i64::saturating_mul) >= LARGE
            {
                let row = unknowns.exprs.as_monomial(row);
                let factors = row.factors.iter().filter_map(|&it| unknowns.index(it));
                let whole = factors
                    .filter(|&it| row.coefficient % lanes != 0 && unknowns.values[it] % lanes == 0);
                self.units.extend(whole.map(|unknown| (unknown, lanes)));
            }
        }
        self
    }

    fn unit(&self, unknown: usize) -> i64 {
        self.units.get(&unknown).copied().unwrap_or(1)
    }

    /// Makes every size a constant.
    pub fn fixed(mut self) -> Self {
        let values = self.equations.unknowns.values.iter().enumerate();
        self.classes =
            values.map(|(unknown, &min)| (unknown, Interval { min, max: min })).collect();
        self
    }

    /// The value of each size parameter of the latest pattern.
    pub fn values(&self) -> Vec<i64> {
        let values = &self.equations.unknowns.values;
        self.parameters.iter().map(|&unknown| values[unknown] / self.unit(unknown)).collect()
    }

    fn class(&self, unknown: usize) -> Interval {
        let unknowns = &self.equations.unknowns;
        let is_fine = || unknowns.is_batch(unknown) || self.sides.contains(&unknown);
        let own = || class_of(unknowns.values[unknown], is_fine());
        self.classes.get(&unknown).copied().unwrap_or_else(own)
    }

    pub fn pattern(&mut self) -> Pattern {
        let (mut exprs, mut memo) = (Exprs::default(), Memo::default());
        let (solved, mut parameters) = (std::mem::take(&mut self.graphs), Vec::new());
        let nested = self.nested;
        let mut general = |size: Expr| {
            let size = self.equations.unknowns.resolve(size);
            let source = &self.equations.unknowns.exprs;
            exprs.import(source, size, &mut memo, &mut |exprs, node| {
                let Node::Parameter { index, .. } = *node else { return None };
                let (Interval { min, max }, unit) = (self.class(index), self.unit(index));
                let class = Interval { min: (min + unit - 1) / unit, max: max / unit };
                if class.min == class.max {
                    return Some(exprs.int(class.min * unit));
                }
                parameters.push(index);
                let count = exprs.parameter(parameters.len() - 1, class);
                Some(exprs.linear(&[(count, unit)], 0))
            })
        };
        let mut graphs = Vec::new();
        for (nested, sizes) in nested.all().into_iter().zip(&solved) {
            let graph = &*nested.graph;
            let mut all = |sizes: &[Expr]| Vec::from_iter(sizes.iter().map(|&size| general(size)));
            let leaves = graph.leaves.iter().zip(&sizes.leaves);
            let leaves = leaves.map(|(leaf, extents)| (leaf.ty.dtype, all(extents))).collect();
            let steps = graph.steps.iter().zip(&sizes.steps).map(|(step, sizes)| StepPattern {
                recipe: step.operation.instance.recipe.clone(),
                order: step.operation.order,
                operands: step.operands.clone(),
                sizes: all(sizes),
            });
            graphs.push(GraphPattern {
                leaves,
                steps: steps.collect(),
                outputs: graph.outputs.clone(),
                overwrites: graph.overwrites.clone(),
                disposable: graph.disposable.clone(),
                steady: graph.leaves.iter().map(|leaf| leaf.is_steady).collect(),
            });
        }
        (self.graphs, self.parameters) = (solved, parameters);
        Pattern { exprs, graphs }
    }

    /// Narrows the classes that the latest pattern cannot serve as a whole.
    pub fn narrow(&mut self, misfit: &Misfit) {
        for (parameters, halves) in [(&misfit.halved, true), (&misfit.fixed, false)] {
            for &parameter in parameters {
                let unknown = self.parameters[parameter];
                let (value, Interval { min, max }) =
                    (self.equations.unknowns.values[unknown], self.class(unknown));
                let class = match min + (max - min) / 2 {
                    _ if !halves => Interval { min: value, max: value },
                    middle if value <= middle => Interval { min, max: middle },
                    middle => Interval { min: middle + 1, max },
                };
                self.classes.insert(unknown, class);
            }
        }
    }

    /// The formulas of each graph of the latest `pattern`.
    pub fn formulas(&self, pattern: &Pattern) -> Result<Vec<Formulas<'a>>, Misfit> {
        formulas::of(pattern, self.nested, &self.values())
    }

    /// The same, of the widest pattern that has them.
    pub fn widest_formulas(&mut self) -> Vec<Formulas<'a>> {
        loop {
            let pattern = self.pattern();
            match self.formulas(&pattern) {
                Ok(formulas) => return formulas,
                Err(misfit) => self.narrow(&misfit),
            }
        }
    }
}
