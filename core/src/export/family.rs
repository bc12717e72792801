//! The graphs of an operator's programs, with each of their sizes and scalars as a function of the call.

use super::interface::{Axis, Interface, Point};
use super::scalars::Rule;
use super::trust::Trust;
use super::witnesses::{Freedom, Walk};
use crate::base::{DType, Result, TensorType};
use crate::graph::lower_regions;
use crate::index::{Expr, Form};
use crate::sizes::{Fitted, Fitter, Nested, Ranged};
use crate::task::definition::Body;
use crate::tensor::traced::{Source, Traced, Training};

/// A rule with two unknowns must fit two more calls than it takes to find them.
const WITNESSES: usize = 4;
const MOST_STEPS: usize = 10;

/// What a program is for. Its position among an entry's is the runtime's name for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Forward,
    /// The forward of a training step, which also saves residuals.
    Keeping,
    /// From the gradient of one output, or else of all.
    Backward(Option<usize>),
}

pub struct Program {
    pub purpose: Purpose,
    pub traced: Traced,
    pub fitted: Fitted,
    /// For each leaf that is a scalar.
    pub rules: Vec<Option<Rule>>,
}

/// The calls that make one graph, but for its sizes and scalars.
pub struct Family {
    pub fitter: Fitter,
    /// For each variable: its size parameter, a constant, or what ties it to others.
    pub sizes: Vec<Expr>,
    /// What differs between the calls that it was fitted to, and is tied to nothing.
    pub free: Freedom,
    /// The first of those calls.
    pub witness: Point,
    /// The extents of each input, and of each output.
    pub inputs: Vec<Vec<Expr>>,
    pub outputs: Vec<Vec<Expr>>,
    pub saved: Vec<(DType, Vec<Expr>)>,
    pub programs: Vec<Program>,
    pub trust: Trust,
    /// Its programs over narrow ranges, once it is settled. They tell the shapes of all its statements.
    pub modest: Option<Ranged>,
}

/// Why some calls make no family.
pub enum Unfit {
    /// The graph changes with this variable.
    Variable(usize),
    /// Some size or scalar follows no rule, or some formula needs a constant. The text says which.
    Rule(String),
    Refused,
}

/// The graphs of one call. The first is the forward as it was applied, and the others have had their regions lowered.
type Graphs = Vec<(Purpose, Traced)>;

impl Family {
    /// That of some calls near `seed`. Its forward saves residuals only if it `keeps` them. If it `strides`, the calls lie far apart.
    pub fn near(
        interface: &Interface,
        seed: &Point,
        free: &Freedom,
        [keeps, strides]: [bool; 2],
    ) -> Result<Result<Self, Unfit>> {
        let Some(mut walk) = Walk::new(interface, seed, free, strides) else {
            return Ok(Err(Unfit::Refused));
        };
        let mut calls = Vec::<(Point, Graphs)>::new();
        for _ in 0..MOST_STEPS {
            if let Err(variable) = walk.step() {
                return Ok(Err(Unfit::Variable(variable)));
            }
            let graphs = graphs_at(interface, &walk.point, keeps)?;
            calls.retain(|(_, known)| are_alike(known, &graphs));
            calls.push((walk.point.clone(), graphs));
            if calls.len() == WITNESSES || walk.point == *seed {
                // Few callers have empty inputs, and few branches lie behind them.
                let is_thorough = !seed.sizes.contains(&0) || *seed == interface.typical;
                return Ok(Self::fit(interface, calls, is_thorough));
            }
        }
        Ok(Err(Unfit::Rule("its programs keep changing".to_owned())))
    }

    fn fit(
        interface: &Interface,
        calls: Vec<(Point, Graphs)>,
        is_thorough: bool,
    ) -> Result<Self, Unfit> {
        let (points, graphs): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let (witness, mut fitter) =
            (points[0].clone(), Fitter::new(points.iter().map(|it| it.sizes.clone()).collect()));
        // Of two sizes that are tied, the smaller is the parameter, so that the other needs no division.
        let mut order = Vec::from_iter(0..witness.sizes.len());
        order.sort_by_key(|&it| witness.sizes[it]);
        let (mut sizes, mut is_free) =
            (vec![fitter.exprs.int(0); order.len()], vec![false; order.len()]);
        for variable in order {
            let tie =
                fitter.fit_plainly(&Vec::from_iter(points.iter().map(|it| it.sizes[variable])));
            is_free[variable] = tie.is_none();
            sizes[variable] = tie.unwrap_or_else(|| fitter.parameter(variable));
        }
        let varies = |at| points.iter().any(|it: &Point| it.numbers[at] != witness.numbers[at]);
        let free = Freedom {
            sizes: is_free,
            numbers: (0..witness.numbers.len()).map(varies).collect(),
            orders: Vec::new(),
        };
        let inputs = input_extents(interface, &mut fitter, &sizes).ok_or(Unfit::Refused)?;
        let (outputs, saved, programs) = Default::default();
        let trust = Trust::full(&witness);
        let mut family = Self {
            fitter,
            sizes,
            free,
            witness,
            inputs,
            outputs,
            saved,
            programs,
            trust,
            modest: None,
        };
        for position in 0..graphs[0].len() {
            let all = Vec::from_iter(graphs.iter().map(|it| &it[position].1));
            family
                .add(graphs[0][position].0, &all, &points, interface.outputs.len())
                .ok_or_else(|| Unfit::Rule("a size or a scalar follows no rule".to_owned()))?;
        }
        let applied = family.programs.remove(0);
        if let Body::Compose = interface.definition().body {
            family.trust = Trust::of(interface, &family, &applied, is_thorough)?;
        }
        Ok(family)
    }

    /// `calls` has the program's graph at each of `points`. The operator has so many `outputs`.
    fn add(
        &mut self,
        purpose: Purpose,
        calls: &[&Traced],
        points: &[Point],
        outputs: usize,
    ) -> Option<()> {
        let (traced, exprs) = (calls[0].clone(), &mut self.fitter.exprs);
        let extents =
            traced.leaves.iter().zip(&traced.graph.leaves).map(|(source, leaf)| match *source {
                Source::Input(at) => self.inputs[at].clone(),
                Source::Output(at) | Source::OutputGradient(at) => self.outputs[at].clone(),
                Source::Saved(at) => self.saved[at].1.clone(),
                Source::Scalar(_) | Source::Constant(_) => {
                    leaf.ty.shape.iter().map(|&it| exprs.int(it as i64)).collect()
                }
            });
        let (extents, nested) =
            (extents.collect(), Vec::from_iter(calls.iter().map(|it| Nested::of(&it.graph))));
        let fitted = Fitted::of(&mut self.fitter, &Vec::from_iter(&nested), extents)?;
        let mut rules = Vec::new();
        for leaf in 0..traced.leaves.len() {
            let scalar = |call: &&Traced| {
                if let Source::Scalar(it) = call.leaves[leaf] { Some(it) } else { None }
            };
            rules.push(match calls.iter().map(scalar).collect::<Option<Vec<_>>>() {
                Some(values) => Some(Rule::fit(&values, points, &mut self.fitter)?),
                None if calls.iter().all(|it| it.leaves[leaf] == traced.leaves[leaf]) => None,
                None => return None,
            });
        }
        let results = traced.graph.outputs.iter();
        let results =
            results.map(|&id| (traced.graph.type_of(id).dtype, fitted.extents(id).to_vec()));
        match purpose {
            Purpose::Forward => self.outputs = results.map(|it| it.1).collect(),
            Purpose::Keeping => self.saved = results.skip(outputs).collect(),
            Purpose::Backward(_) => {}
        }
        self.programs.push(Program { purpose, traced, fitted, rules });
        Some(())
    }

    /// The call with these values of its free sizes, and the others as they follow.
    pub fn completed(&self, point: &Point) -> Point {
        let sizes = self.sizes.iter().map(|&it| self.fitter.exprs.evaluate(it, &point.sizes));
        Point { sizes: sizes.collect(), numbers: point.numbers.clone() }
    }

    pub fn output_types(&self, interface: &Interface, sizes: &[i64]) -> Option<Vec<TensorType>> {
        let ty = |(extents, (_, like)): (&Vec<Expr>, &(usize, TensorType))| {
            let shape =
                extents.iter().map(|&it| self.fitter.exprs.evaluate(it, sizes).try_into().ok());
            Some(TensorType { dtype: like.dtype, shape: shape.collect::<Option<_>>()? })
        };
        self.outputs.iter().zip(&interface.outputs).map(ty).collect()
    }
}

fn graphs_at(interface: &Interface, point: &Point, keeps: bool) -> Result<Graphs> {
    let call = interface.call(point).expect("the operator has accepted it");
    let Training { keeping, backwards } =
        call.training(&interface.trained(), &interface.passing(), keeps)?;
    let applied = (Purpose::Forward, call.forward()?.traced);
    let backwards = backwards.into_iter().map(|(only, it)| (Purpose::Backward(only), it));
    let mut graphs = vec![applied.clone()];
    for (purpose, traced) in
        [applied].into_iter().chain(keeping.map(|it| (Purpose::Keeping, it))).chain(backwards)
    {
        let graph = lower_regions(&traced.graph)?.into_owned();
        graphs.push((purpose, Traced { graph, ..traced }));
    }
    Ok(graphs)
}

fn are_alike(a: &Graphs, b: &Graphs) -> bool {
    a.len() == b.len()
        && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.graph.has_structure_of(&b.1.graph))
}

/// The extents of each input, given the size of each variable.
fn input_extents(
    interface: &Interface,
    fitter: &mut Fitter,
    sizes: &[Expr],
) -> Option<Vec<Vec<Expr>>> {
    let exprs = &mut fitter.exprs;
    let named = Vec::from_iter(
        interface
            .names
            .iter()
            .map(|it| it.map_or_else(|size| exprs.int(size as i64), |at| sizes[at])),
    );
    let mut extent = |&(axis, _): &(Axis, _)| match axis {
        Axis::Variable(variable) => Some(sizes[variable]),
        Axis::Broadcast => Some(exprs.int(1)),
        Axis::Computed(term) => Form::extent(
            interface.definition(),
            term,
            exprs,
            (&named, &interface.given()),
            &interface.arguments,
        )
        .ok(),
    };
    interface.inputs.iter().map(|input| input.axes.iter().map(&mut extent).collect()).collect()
}
