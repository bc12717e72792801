//! Lays out a forward for weights that are *steady*: parameters that the program neither trains nor replaces.
//!
//! A copy of such a weight in any order costs nothing, since the runtime keeps it until the weight changes.
//! `pixels` therefore gives convolutions the layout that suits their images, and `panels` packs the right operands of products.

mod panels;
mod pixels;

pub use panels::pack_weights;
pub use pixels::keep_pixels_together;

use rustc_hash::FxHashMap;

use super::whole::{Provenance, inherit};
use crate::base::IdVec;
use crate::index::{Action, ArrayId, Axis, Expr, Formula, Node, Statement, inlining};

/// The arrays that are maps of one steady weight, or are one.
pub struct Weights {
    sources: FxHashMap<ArrayId, ArrayId>,
    /// Those of the maps, in order.
    definitions: Vec<Statement>,
}

impl Weights {
    pub fn of(formula: &Formula, provenance: &IdVec<ArrayId, Provenance>) -> Self {
        let is_weight = |it: &ArrayId| provenance[*it].is_steady && formula.has_full_precision(*it);
        let sources = formula.inputs.iter().copied().filter(is_weight).map(|it| (it, it)).collect();
        let mut weights = Self { sources, definitions: Vec::new() };
        if !weights.is_empty() {
            formula.statements.iter().for_each(|statement| weights.add(formula, statement));
        }
        weights
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    fn add(&mut self, formula: &Formula, statement: &Statement) {
        let is_fixed = statement.axes.iter().all(|axis| !formula.exprs.is_symbolic(axis.extent));
        if statement.action == Action::Define
            && is_fixed
            && let Some(source) = self.source(formula, statement.value)
        {
            self.sources.insert(statement.target, source);
            self.definitions.push(statement.clone());
        }
    }

    /// The weight from which `value` follows, with no other array and no size.
    pub fn source(&self, formula: &Formula, value: Expr) -> Option<ArrayId> {
        let exprs = &formula.exprs;
        let mut sources = exprs.loads(&[value]).into_iter().map(|(it, _)| self.sources.get(&it));
        let first = sources.next()??;
        let is_open = |node| match *exprs.node(node) {
            Node::Var { extent, .. } => exprs.is_symbolic(extent),
            _ => exprs.is_symbolic(node),
        };
        let is_alone = sources.all(|other| other == Some(first));
        (is_alone && !exprs.reachable(&[value]).into_iter().any(is_open)).then_some(*first)
    }

    /// Appends a copy that the runtime keeps, for the statement of `reader`. `value` must have a source.
    fn keep(
        &self,
        (formula, provenance): (&mut Formula, &mut IdVec<ArrayId, Provenance>),
        reader: ArrayId,
        axes: Vec<Axis>,
        mut value: Expr,
    ) -> ArrayId {
        // It reads the weight itself, so that a run which finds the copy has nothing left to do.
        while let Some(definition) = self.definitions.iter().rfind(|definition| {
            formula.exprs.loads(&[value]).iter().any(|(array, _)| *array == definition.target)
        }) {
            value = inlining(&mut formula.exprs, &formula.arrays, definition)(value);
        }
        let copy = formula.define(&format!("{}.weights", formula.arrays[reader].name), axes, value);
        inherit(provenance, formula, reader);
        provenance[copy].is_kept = true;
        copy
    }
}
