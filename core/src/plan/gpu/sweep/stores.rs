//! What a sweep stores: its results, or the maps of them that follow it.

use rustc_hash::FxHashMap;

use super::pass::{Fold, Pass};
use crate::index::{ArrayId, Expr, Formula, Memo, Node, Statement};
use crate::plan::draft::Tail;

/// An array that has one element for each row, or a product's width of them.
#[derive(Clone)]
pub struct Store {
    pub target: ArrayId,
    pub indices: Vec<Expr>,
    /// A read of a fold's target stands for the folded value.
    pub value: Expr,
    /// A fold with as many elements, which threads share in the same way.
    pub fold: usize,
}

impl Pass {
    pub fn stores_of_folds(&self) -> Vec<Store> {
        let store = |(position, fold): (usize, &Fold)| Store {
            target: fold.target,
            indices: fold.indices.clone(),
            value: fold.finished,
            fold: position,
        };
        self.folds.iter().enumerate().map(store).collect()
    }

    /// What to store so that `tail` need not run, if each thread can compute its share of that from its own sums.
    pub fn stores_with(&mut self, tail: &Tail) -> Option<Vec<Store>> {
        let (mut stores, more) = (self.stores_of_folds(), &tail.kernel.formula);
        for statement in &more.statements {
            let store = self.restate(statement, &stores)?;
            stores.push(store);
        }
        let formula = &mut self.formula;
        let is_new =
            |array: &&ArrayId| !formula.inputs.contains(array) && !formula.outputs.contains(array);
        let inputs = Vec::from_iter(more.inputs.iter().filter(is_new).copied());
        formula.inputs.extend(inputs);
        formula.outputs.retain(|array| !tail.private.contains(array));
        formula.outputs.extend(&more.outputs);
        Some(stores)
    }

    /// Each axis of `statement` must count through some whole axes of whatever it reads of the `known`.
    fn restate(&mut self, statement: &Statement, known: &[Store]) -> Option<Store> {
        let Formula { exprs, arrays, .. } = &mut self.formula;
        let known = FxHashMap::from_iter(known.iter().map(|store| (store.target, store)));
        let (mut vars, mut folds) = (vec![None; statement.axes.len()], Vec::new());
        for (array, indices) in exprs.loads(&[statement.value]) {
            let Some(store) = known.get(&array) else { continue };
            let mut places = Vec::from_iter(0..indices.len());
            for (axis, extent) in statement.extents().into_iter().enumerate() {
                let own = Vec::from_iter(
                    places.extract_if(.., |at| exprs.vars(indices[*at]).contains(axis)),
                );
                if own.is_empty() {
                    continue;
                }
                let [read, written, extents] =
                    [&indices[..], &store.indices, &arrays[array].extents]
                        .map(|all| Vec::from_iter(own.iter().map(|&at| all[at])));
                let (var, place) = (exprs.var(axis, extent), exprs.flatten(&written, &extents));
                if exprs.product(&extents) != extent
                    || exprs.unflatten(var, &extents) != read
                    || *vars[axis].get_or_insert(place) != place
                {
                    return None;
                }
            }
            places
                .iter()
                .all(|&at| indices[at] == store.indices[at] && exprs.as_int(indices[at]).is_some())
                .then_some(())?;
            folds.push(store.fold);
        }
        let mut var = |(var, extent): (Option<Expr>, Expr)| {
            var.or_else(|| (exprs.as_int(extent) == Some(1)).then(|| exprs.int(0)))
        };
        let indices: Vec<_> =
            vars.into_iter().zip(statement.extents()).map(&mut var).collect::<Option<_>>()?;
        let value =
            exprs.rewrite(statement.value, &mut Memo::default(), &mut |_, node| match node {
                Node::Var { position, .. } => Some(indices[*position]),
                Node::Load { array, .. } => known.get(array).map(|store| store.value),
                _ => None,
            });
        let fold = folds.into_iter().max_by_key(|&fold| self.folds[fold].partner.is_some())?;
        Some(Store { target: statement.target, indices, value, fold })
    }
}
