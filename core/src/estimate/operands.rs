//! What a launch is given, as far as that can be known with no data.

use super::counts::{Counts, Traffic};
use crate::base::{BinaryOp, IdVec};
use crate::index::{Action, ArrayId, Expr, Exprs, Formula, Node};
use crate::lower::Lowered;
use crate::plan::Binding;

pub struct Operands {
    pub blocks: usize,
    /// One for each parameter.
    pub parameters: Vec<Operand>,
    /// The planner's guess at the trips of each loop whose bounds come from data, outermost first.
    pub walks: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct Operand {
    /// The position of the first parameter that has the same memory.
    first: usize,
    pub bytes: f64,
    /// Of the elements that the kernel's formula uses.
    pub used_bytes: f64,
    /// A size, or the one integer that it points to.
    pub value: Option<i64>,
    /// If it holds ids, the extent that they index. They are taken to be spread evenly.
    pub extent: Option<i64>,
    /// If it is a tensor map, the bytes of one box.
    pub box_bytes: f64,
}

impl Operands {
    /// Those of one of the invocations of `lowered`, which computes `formula`. `scalar` gives the parameter at some
    /// position, if it is an integer argument.
    pub fn new(
        (formula, lowered): (&Formula, &Lowered),
        invocation: usize,
        sizes: &[i64],
        scalar: impl Fn(usize) -> Option<i64>,
    ) -> Self {
        let (invocation, extents) =
            (&lowered.invocations[invocation], indexed_extents(formula, sizes));
        let used = formula.used_bytes(sizes);
        let memory = |bytes: usize| Operand {
            bytes: bytes as f64,
            used_bytes: bytes as f64,
            ..Operand::default()
        };
        let operand = |(position, binding): (usize, &Binding)| match *binding {
            Binding::Array(array) => Operand {
                used_bytes: used[array] as f64,
                value: scalar(position),
                extent: extents[array],
                ..memory(formula.type_at(array, sizes).bytes())
            },
            Binding::Workspace(at) => memory(lowered.workspaces[at].at(sizes)),
            Binding::Size(at) => Operand { value: Some(sizes[at]), ..Operand::default() },
            // No check has failed.
            Binding::Status | Binding::CheckCode | Binding::Scratch(_) => {
                Operand { value: Some(0), ..memory(16) }
            }
        };
        let mut parameters = Vec::from_iter(invocation.bindings.iter().enumerate().map(operand));
        for (operand, binding) in parameters.iter_mut().zip(&invocation.bindings) {
            operand.first = invocation.bindings.iter().position(|it| it == binding).unwrap_or(0);
        }
        for (position, map) in &invocation.maps {
            parameters[*position].box_bytes = 2.0 * map.panels.size() as f64;
        }
        let walks = formula.statements.iter().filter_map(|statement| match &statement.action {
            Action::Walk { pace, .. } => Some(pace.steps),
            _ => None,
        });
        Self { blocks: invocation.blocks.at(sizes), parameters, walks: walks.collect() }
    }

    /// The traffic to main memory, if the caches start empty and lose nothing.
    pub fn distinct_bytes(&self, counts: &Counts) -> f64 {
        let of_way = |traffic: &Vec<Traffic>| {
            let mut joint = vec![[0.0; 2]; traffic.len()];
            for (operand, own) in self.parameters.iter().zip(traffic) {
                let [asked, moved] = &mut joint[operand.first];
                (*asked, *moved) = (*asked + own.asked, *moved + own.moved - own.own);
            }
            let distinct = |(operand, [asked, moved]): (&Operand, [f64; 2])| {
                moved.min(operand.bytes).min((moved / asked).max(1.0) * operand.used_bytes)
            };
            self.parameters.iter().zip(joint).map(distinct).sum::<f64>()
        };
        of_way(&counts.reads) + of_way(&counts.writes)
    }
}

/// For each array whose elements serve as indices, or are compared with one, the extent of that axis.
fn indexed_extents(formula: &Formula, sizes: &[i64]) -> IdVec<ArrayId, Option<i64>> {
    let (exprs, mut extents) = (&formula.exprs, formula.arrays.map(|_| None));
    let mut note = |index: Expr, extent: Expr| {
        if let Some(array) = source(exprs, index) {
            extents[array] = Some(exprs.evaluate(extent, sizes));
        }
    };
    for statement in &formula.statements {
        let mut accesses = exprs.loads(&statement.roots());
        if let Action::Scatter { indices, .. } | Action::Update { indices, .. } = &statement.action
        {
            accesses.push((statement.target, indices.clone()));
        }
        for (array, indices) in accesses {
            indices
                .iter()
                .zip(&formula.arrays[array].extents)
                .for_each(|(&index, &extent)| note(index, extent));
        }
        for expr in exprs.reachable(&statement.roots()) {
            let &Node::Binary(BinaryOp::Eq, a, b) = exprs.node(expr) else { continue };
            for (id, other) in [(a, b), (b, a)] {
                if let &Node::Var { extent, .. } = exprs.node(other) {
                    note(id, extent);
                }
            }
        }
    }
    // The ends of a walk are in order, which ids at random are not.
    for statement in &formula.statements {
        if let Action::Walk { end, .. } = statement.action {
            exprs
                .loads(&[statement.value, end])
                .into_iter()
                .for_each(|(array, _)| extents[array] = None);
        }
    }
    extents
}

/// The array of which `index` is an element, but for guards and clamps.
fn source(exprs: &Exprs, index: Expr) -> Option<ArrayId> {
    match *exprs.node(index) {
        Node::Load { array, .. } => Some(array),
        Node::Convert(_, inner) | Node::Select { then: inner, .. } => source(exprs, inner),
        Node::Binary(BinaryOp::Min | BinaryOp::Max, a, b) => {
            source(exprs, a).or_else(|| source(exprs, b))
        }
        _ => None,
    }
}
