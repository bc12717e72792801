//! Gathers what the steps of a graph say of their sizes, and solves it.
//!
//! An equation that stays unsolved costs only speed: its two sides are equal in every call, since each call's own
//! shapes have been checked.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::nested::Nested;
use super::unknowns::{Origin, Unknowns};
use crate::graph::{Feed, Operation, Recipe, Region, Relation, Table, Window, Yield};
use crate::index::{Action, Expr, Node};

/// An operation, by what it is: which of its copies the cache has handed out depends on earlier calls.
type Applied = (Arc<Recipe>, Vec<usize>);

#[derive(Default)]
pub struct Equations {
    pub unknowns: Unknowns,
    /// Pairs of lists of sizes with equal products.
    pub products: Vec<[Vec<Expr>; 2]>,
    windows: Vec<Window>,
    /// The sizes of each application so far.
    applied: FxHashMap<Applied, Vec<Vec<Expr>>>,
}

/// The extents of each leaf, and the sizes of each step's recipe.
#[derive(Default)]
pub struct GraphSizes {
    pub leaves: Vec<Vec<Expr>>,
    pub steps: Vec<Vec<Expr>>,
    /// The extents of each 16-bit result of a step that folds, as a product does.
    pub folded_halves: Vec<Vec<Expr>>,
}

impl Equations {
    /// Also gives the sizes of each of [the graphs](Nested::all).
    pub fn solve(nested: &Nested<'_>) -> (Self, Vec<GraphSizes>) {
        let (mut equations, mut graphs) = (Self::default(), Vec::new());
        let unknowns = &mut equations.unknowns;
        let leaves = nested.graph.leaves.iter().map(|leaf| {
            let extent = |(axis, &extent): (usize, &usize)| match leaf.is_parameter {
                true => unknowns.exprs.int(extent as i64),
                false if axis == 0 && leaf.ty.shape.len() > 1 => {
                    unknowns.add(extent, Origin::Batch)
                }
                false => unknowns.add(extent, Origin::Data),
            };
            leaf.ty.shape.iter().enumerate().map(extent).collect()
        });
        let leaves = leaves.collect();
        equations.add_graph(nested, leaves, &mut graphs);

        // What is certain comes before each guess.
        equations.solve_products(Self::by_cancelling);
        for window in std::mem::take(&mut equations.windows) {
            equations.guess_window(window);
        }
        equations.solve_products(Self::by_matching);
        equations.unknowns.fix_parts();
        equations.solve_products(Self::by_any_means);
        (equations, graphs)
    }

    pub fn equate(&mut self, a: Expr, b: Expr) {
        if !self.unknowns.equate(a, b) {
            self.products.push([vec![a], vec![b]]);
        }
    }

    fn equate_all(&mut self, a: &[Expr], b: &[Expr]) {
        a.iter().zip(b).for_each(|(&a, &b)| self.equate(a, b));
    }

    /// Gives the extents of each value.
    fn add_graph(
        &mut self,
        nested: &Nested<'_>,
        leaves: Vec<Vec<Expr>>,
        graphs: &mut Vec<GraphSizes>,
    ) -> Table<Vec<Expr>> {
        let (graph, mut extents) = (&*nested.graph, Table::of_leaves(leaves.clone()));
        graphs.push(GraphSizes { leaves, ..GraphSizes::default() });
        for (position, step) in graph.steps.iter().enumerate() {
            let operands = Vec::from_iter(step.operands.iter().map(|&id| extents[id].as_slice()));
            let (sizes, results) = self
                .add_step(&step.operation, &operands)
                .unwrap_or_else(|| self.add_fixed_step(&step.operation, &operands));
            if let Some(region) = &step.operation.region {
                self.add_body(region, &nested.bodies[&position], &operands, &results, graphs);
            }
            graphs[nested.position].steps.push(sizes);
            if step
                .operation
                .formula
                .statements
                .iter()
                .any(|it| matches!(it.action, Action::Reduce(_)))
            {
                let halves =
                    results.iter().zip(&step.operation.results).filter(|it| it.1.dtype.size() == 2);
                graphs[nested.position].folded_halves.extend(halves.map(|it| it.0.clone()));
            }
            extents.results.push(results);
        }
        for &(output, leaf) in &graph.overwrites {
            self.equate_all(&extents[graph.outputs[output]], &extents.leaves[leaf]);
        }
        extents
    }

    /// Gives the sizes of the operation's recipe, and the extents of each result.
    fn add_step(
        &mut self,
        operation: &Operation,
        operands: &[&[Expr]],
    ) -> Option<(Vec<Expr>, Vec<Vec<Expr>>)> {
        let (signature, values) =
            (operation.instance.recipe.signature()?, &operation.instance.sizes);
        let (numbers, formula) =
            (Vec::from_iter(values.iter().map(|&it| it as i64)), &operation.formula);
        let slots = signature.inputs.iter().chain(&signature.outputs);
        for ((_, extents), &slot) in slots.zip(formula.inputs.iter().chain(&formula.outputs)) {
            let extents =
                extents.iter().map(|&extent| signature.exprs.evaluate(extent, &numbers) as usize);
            extents.eq(formula.shape(slot)).then_some(())?;
        }

        let inputs = signature.inputs.iter().zip(operands);
        let axes = inputs.flat_map(|((_, own), given)| own.iter().zip(*given));
        let mut sizes = vec![None; values.len()];
        for (&own, &given) in axes.clone() {
            if let Node::Parameter { index, .. } = *signature.exprs.node(own) {
                sizes[index].get_or_insert(given);
            }
        }
        let recipe = &operation.instance.recipe;
        if let Some(forward) = recipe.forward().filter(|_| sizes.contains(&None)) {
            self.follow_forward(&(forward.clone(), values.clone()), &mut sizes);
        }
        let size = |(size, &value): (Option<Expr>, _)| {
            size.unwrap_or_else(|| self.unknowns.add(value, Origin::Setting))
        };
        let sizes = Vec::from_iter(sizes.into_iter().zip(values).map(size));
        self.applied.entry((recipe.clone(), values.clone())).or_default().push(sizes.clone());
        for (&own, &given) in axes {
            let own = signature.at(own, &mut self.unknowns.exprs, &sizes);
            self.equate(own, given);
        }
        for relation in &signature.relations {
            match relation.map(|size| signature.at(size, &mut self.unknowns.exprs, &sizes)) {
                Relation::Equal(a, b) => self.equate(a, b),
                Relation::Reshape(shapes) => self.add_reshape(shapes),
                Relation::Window(window) => self.windows.push(window),
                Relation::Given(size) => self.unknowns.raise(size, Origin::Data),
                Relation::Fixed(size) => self.unknowns.fix(size),
            }
        }
        let exprs = &mut self.unknowns.exprs;
        let extents = |(_, own): &(_, Vec<Expr>)| {
            own.iter().map(|&it| signature.at(it, exprs, &sizes)).collect()
        };
        let results = signature.outputs.iter().map(extents).collect();
        Some((sizes, results))
    }

    /// Takes the sizes that a backward's operands leave open from the recent applications of its `forward`, if those
    /// that fit it agree. Any has the right values.
    fn follow_forward(&mut self, forward: &Applied, sizes: &mut [Option<Expr>]) {
        const RECENT: usize = 8;
        let Self { applied, unknowns, .. } = self;
        let recent = applied.get(forward).into_iter().flatten().rev().take(RECENT);
        let mut resolved =
            |sizes: &Vec<Expr>| Vec::from_iter(sizes.iter().map(|&it| unknowns.resolve(it)));
        let mut fitting = Vec::from_iter(recent.map(&mut resolved));
        let own = Vec::from_iter(sizes.iter().map(|size| size.map(|size| unknowns.resolve(size))));
        fitting.retain(|known| {
            own.iter().zip(known).all(|(own, &it)| own.is_none_or(|own| own == it))
        });
        fitting.dedup();
        if let [known] = &fitting[..] {
            sizes.iter_mut().zip(known).for_each(|(own, &size)| *own = Some(size));
        }
    }

    fn add_fixed_step(
        &mut self,
        operation: &Operation,
        operands: &[&[Expr]],
    ) -> (Vec<Expr>, Vec<Vec<Expr>>) {
        operands.iter().copied().flatten().for_each(|&extent| self.unknowns.fix(extent));
        let mut constants =
            |sizes: &[usize]| sizes.iter().map(|&it| self.unknowns.exprs.int(it as i64)).collect();
        (
            constants(&operation.instance.sizes),
            operation.results.iter().map(|ty| constants(&ty.shape)).collect(),
        )
    }

    fn add_body(
        &mut self,
        region: &Region,
        body: &Nested<'_>,
        operands: &[&[Expr]],
        results: &[Vec<Expr>],
        graphs: &mut Vec<GraphSizes>,
    ) {
        let trips = self.unknowns.add(region.trips(), Origin::Data);
        let leaf = |(feed, &extents): (&Feed, &&[Expr])| match feed {
            Feed::Whole | Feed::Carry => extents.to_vec(),
            Feed::Slice | Feed::Index => {
                self.equate(trips, extents[0]);
                extents[1..].to_vec()
            }
        };
        let leaves = region.feeds.iter().zip(operands).map(leaf).collect();
        let extents = self.add_graph(body, leaves, graphs);
        for (position, ((value, how), result)) in region.results().zip(results).enumerate() {
            // Putting collectives in sequence renumbers the steps.
            let own = &extents
                [if position < body.outputs { body.graph.outputs[position] } else { value }];
            match how {
                Yield::Stack => self.equate_all(result, &[&[trips], &own[..]].concat()),
                Yield::Sum => self.equate_all(result, own),
                Yield::Carry(leaf) => {
                    [&result[..], operands[leaf]].iter().for_each(|it| self.equate_all(it, own))
                }
            }
        }
    }
}
