//! Works out the sizes of a graph's steps from those of its leaves, given the same graph at several sizes.

use super::{Fitter, Nested};
use crate::base::BinaryOp;
use crate::graph::{Control, Feed, Graph, Region, Relation, Step, Table, ValueId, Window, Yield};
use crate::index::{Expr, Form, Node};

/// Its expressions are in the arena of its fitter.
#[derive(Default)]
pub struct Fitted {
    /// In the order of [`Nested::all`].
    pub(super) graphs: Vec<FittedGraph>,
    pub conditions: Vec<Condition>,
    pub requiring: Vec<Requiring>,
}

pub(super) struct FittedGraph {
    pub extents: Table<Vec<Expr>>,
    /// The sizes of each step's recipe.
    pub steps: Vec<Vec<Expr>>,
}

/// What a step needs of its sizes, which applying it has checked only in the calls that were seen.
pub struct Condition {
    pub holds: Expr,
    pub operation: &'static str,
}

/// An application of an operator that has requirements.
#[derive(PartialEq)]
pub struct Requiring {
    pub form: Form,
    pub sizes: Vec<Expr>,
    /// The leaves that are its dynamic arguments, if it takes them straight from there.
    pub scalars: Option<Vec<usize>>,
}

impl Graph {
    /// Whether the two differ only in sizes that are not small.
    pub fn has_structure_of(&self, other: &Self) -> bool {
        let is_alike = |(a, b): (&Step, &Step)| {
            let bodies = a.operation.region.as_ref().zip(b.operation.region.as_ref());
            a.operation.instance.recipe == b.operation.instance.recipe
                && a.operands == b.operands
                && bodies.is_none_or(|(a, b)| a.is_wired_as(b) && a.body.has_structure_of(&b.body))
        };
        (self.leaves.len(), self.steps.len(), &self.outputs)
            == (other.leaves.len(), other.steps.len(), &other.outputs)
            && self.steps.iter().zip(&other.steps).all(is_alike)
    }
}

impl Region {
    pub(super) fn is_wired_as(&self, other: &Self) -> bool {
        let direction = |region: &Self| match region.control {
            Control::Loop { reversed, .. } => Some(reversed),
            Control::Checkpoint => None,
        };
        (direction(self), &self.feeds, &self.yields, &self.histories)
            == (direction(other), &other.feeds, &other.yields, &other.histories)
    }
}

impl Fitted {
    /// `calls` has one graph for each call of `fitter`, all of one structure. It fails if some size follows
    /// no rule that can be found.
    pub fn of(fitter: &mut Fitter, calls: &[&Nested<'_>], leaves: Vec<Vec<Expr>>) -> Option<Self> {
        let mut fitted = Self::default();
        fitted.add_graph(fitter, calls, leaves).map(|()| fitted)
    }

    /// Those of a value of the outermost graph.
    pub fn extents(&self, id: ValueId) -> &[Expr] {
        &self.graphs[0].extents[id]
    }

    fn add_graph(
        &mut self,
        fitter: &mut Fitter,
        calls: &[&Nested<'_>],
        leaves: Vec<Vec<Expr>>,
    ) -> Option<()> {
        let (place, graph) = (self.graphs.len(), &*calls[0].graph);
        leaves.iter().flatten().for_each(|&extent| fitter.note(extent));
        self.graphs.push(FittedGraph { extents: Table::of_leaves(leaves), steps: Vec::new() });
        for (position, step) in graph.steps.iter().enumerate() {
            let name = step.operation.name;
            let operands = Vec::from_iter(
                step.operands.iter().map(|&id| self.graphs[place].extents[id].clone()),
            );
            let steps = Vec::from_iter(calls.iter().map(|call| &call.graph.steps[position]));
            let yielded = match &step.operation.region {
                Some(region) => {
                    let bodies = Vec::from_iter(calls.iter().map(|call| &call.bodies[&position]));
                    self.add_body(fitter, region, (&steps, &bodies), &operands)?
                }
                None => Vec::new(),
            };
            let (sizes, results) = self.add_step(fitter, &steps, &operands)?;
            for (a, b) in yielded.iter().flatten().zip(results.iter().flatten()) {
                self.require(fitter, name, (BinaryOp::Eq, *a, *b));
            }
            self.add_requirements(step, &sizes, place == 0);
            results.iter().flatten().for_each(|&extent| fitter.note(extent));
            self.graphs[place].steps.push(sizes);
            self.graphs[place].extents.results.push(results);
        }
        Some(())
    }

    /// Gives the sizes of the step's recipe, and the extents of each result.
    fn add_step(
        &mut self,
        fitter: &mut Fitter,
        calls: &[&Step],
        operands: &[Vec<Expr>],
    ) -> Option<(Vec<Expr>, Vec<Vec<Expr>>)> {
        let operation = &calls[0].operation;
        let (instance, name) = (&operation.instance, operation.name);
        let Some(signature) = instance.recipe.signature() else {
            calls.iter().all(|it| it.operation.instance.sizes == instance.sizes).then_some(())?;
            let mut constants =
                |sizes: &[usize]| sizes.iter().map(|&it| fitter.exprs.int(it as i64)).collect();
            let sizes = constants(&instance.sizes);
            return Some((
                sizes,
                operation.results.iter().map(|ty| constants(&ty.shape)).collect(),
            ));
        };
        let axes =
            signature.inputs.iter().zip(operands).flat_map(|(own, given)| own.1.iter().zip(given));
        let mut sizes = Vec::new();
        for index in 0..instance.sizes.len() {
            let values =
                Vec::from_iter(calls.iter().map(|it| it.operation.instance.sizes[index] as i64));
            let is_bare = |(own, _): &(&Expr, _)| matches!(*signature.exprs.node(**own), Node::Parameter { index: at, .. } if at == index);
            let size = match axes.clone().find(is_bare) {
                Some((_, &given)) => given,
                None => fitter.fit(&values)?,
            };
            (fitter.values(size) == values).then_some(())?;
            let zero = fitter.exprs.int(0);
            self.require(fitter, name, (BinaryOp::Le, zero, size));
            sizes.push(size);
        }
        for (&own, &given) in axes {
            let own = signature.at(own, &mut fitter.exprs, &sizes);
            self.require(fitter, name, (BinaryOp::Eq, own, given));
        }
        for relation in &signature.relations {
            let exprs = &mut fitter.exprs;
            let test = match relation.map(|size| signature.at(size, exprs, &sizes)) {
                Relation::Equal(a, b) => (BinaryOp::Eq, a, b),
                Relation::Reshape([a, b]) => (BinaryOp::Eq, exprs.product(&a), exprs.product(&b)),
                Relation::Window(Window { extent, start, count, .. }) => {
                    (BinaryOp::Le, start.map_or(count, |start| exprs.add(start, count)), extent)
                }
                Relation::Given(_) | Relation::Fixed(_) => continue,
            };
            self.require(fitter, name, test);
        }
        let extents = |(_, own): &(_, Vec<Expr>)| {
            own.iter().map(|&it| signature.at(it, &mut fitter.exprs, &sizes)).collect()
        };
        let results = signature.outputs.iter().map(extents).collect();
        Some((sizes, results))
    }

    /// Gives the extents that the body makes each result have.
    fn add_body(
        &mut self,
        fitter: &mut Fitter,
        region: &Region,
        (calls, bodies): (&[&Step], &[&Nested<'_>]),
        operands: &[Vec<Expr>],
    ) -> Option<Vec<Vec<Expr>>> {
        let operation = &calls[0].operation;
        let counts =
            calls.iter().filter_map(|it| Some(it.operation.region.as_ref()?.trips() as i64));
        let (name, trips) = (operation.name, fitter.fit(&Vec::from_iter(counts)));
        // A memory plan reads the count off a stack.
        let has_stack =
            region.stacks(&operation.formula.inputs, &operation.formula.outputs).count() > 0;
        let trips = trips.filter(|&it| has_stack || !fitter.exprs.is_symbolic(it))?;
        let mut leaves = Vec::new();
        for (feed, extents) in region.feeds.iter().zip(operands) {
            let is_sliced = matches!(feed, Feed::Slice | Feed::Index);
            if is_sliced {
                self.require(fitter, name, (BinaryOp::Eq, trips, extents[0]));
            }
            leaves.push(extents[usize::from(is_sliced)..].to_vec());
        }
        let place = self.graphs.len();
        self.add_graph(fitter, bodies, leaves)?;
        let mut results = Vec::new();
        for (value, how) in region.results() {
            let own = self.graphs[place].extents[value].clone();
            if let Yield::Carry(leaf) = how {
                let pairs = own.iter().zip(&operands[leaf]);
                pairs.for_each(|(&a, &b)| self.require(fitter, name, (BinaryOp::Eq, a, b)));
            }
            results.push((how == Yield::Stack).then_some(trips).into_iter().chain(own).collect());
        }
        Some(results)
    }

    fn add_requirements(&mut self, step: &Step, sizes: &[Expr], is_outermost: bool) {
        let Some((form, count)) = step.operation.instance.recipe.form() else { return };
        if form.definition().requirements.is_empty() {
            return;
        }
        let tensors = form.given().iter().filter(|&&is_given| is_given).count();
        let leaf =
            |id: &ValueId| if let ValueId::Leaf(leaf) = *id { Some(leaf as usize) } else { None };
        let is_whole = is_outermost && step.operation.call.is_some();
        let scalars =
            is_whole.then(|| step.operands[tensors..].iter().map(leaf).collect()).flatten();
        let own = Requiring { form: form.clone(), sizes: sizes[..count].to_vec(), scalars };
        self.requiring.extend((!self.requiring.contains(&own)).then_some(own));
    }

    fn require(
        &mut self,
        fitter: &mut Fitter,
        operation: &'static str,
        (op, a, b): (BinaryOp, Expr, Expr),
    ) {
        let holds = fitter.exprs.binary(op, a, b);
        let is_known = a == b || fitter.exprs.is(holds, true);
        if !is_known && self.conditions.iter().all(|it| it.holds != holds) {
            self.conditions.push(Condition { holds, operation });
        }
    }
}
