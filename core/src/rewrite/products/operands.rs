//! Computes once what a reduction would compute again for each of its results, or for each tile of them.
//!
//! In `sum(|k| sigmoid(g[i, k]) * a[i, k] * b[j, k])`, the first two factors become an array, as if by `let`.

use super::batches::misplaced;
use super::store::{Piece, Store};
use super::windows::Window;
use super::{FEWEST_POINTS, depth_of, is_long_sum, size};
use crate::base::Kind;
use crate::index::{Action, Contraction, Expr, Formula, Memo, Statement, VarSet, combine, factors};
use crate::plan::cost::arithmetic::STORE_AND_LOAD;
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::{passing, reuse_of_a_packing, simple};
use crate::rewrite::Whole;

pub fn store_dear_operands(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let mut store = Store::new(provenance);
    for mut statement in std::mem::take(&mut formula.statements) {
        if matches!(statement.action, Action::Reduce(_))
            && formula.points(&statement) >= FEWEST_POINTS
            && formula.exprs.work(&[statement.value]) as f64 > STORE_AND_LOAD
        {
            let (product, depth) =
                (Contraction::of_statement(formula, &statement), depth_of(formula, &statement));
            let windows = Window::all(formula, &statement, &[statement.value]);
            let (store, written) = (&mut store, &statement.clone());
            let mut hoister = Hoister {
                formula,
                store,
                statement: written,
                product,
                depth,
                windows: &windows,
                model,
            };
            hoister.whole_factors(&mut statement);
            statement.value = hoister.inner_functions(statement.value);
        }
        formula.statements.push(statement);
    }
}

struct Hoister<'a, 's> {
    formula: &'a mut Formula,
    store: &'a mut Store<'s>,
    statement: &'a Statement,
    product: Option<Contraction>,
    depth: VarSet,
    windows: &'a [Window],
    model: &'a Model,
}

impl Hoister<'_, '_> {
    /// Stores the factors of a sum that have the same variables together.
    fn whole_factors(&mut self, sum: &mut Statement) {
        if !is_long_sum(self.formula, sum) {
            return;
        }
        let written = factors(&mut self.formula.exprs, sum);
        let mut parts = written.clone();
        for &first in &written {
            let exprs = &self.formula.exprs;
            let is_alike =
                |&it: &Expr| exprs.kind(it) == Kind::Float && exprs.vars(it) == exprs.vars(first);
            let alike = Vec::from_iter(written.iter().copied().filter(is_alike));
            if alike.first() == Some(&first)
                && parts.contains(&first)
                && let Some(load) = self.stored(&alike)
            {
                parts.retain(|part| !alike.contains(part));
                parts.push(load);
            }
        }
        if parts != written {
            (sum.guard, sum.value) = combine(&mut self.formula.exprs, &parts);
        }
    }

    /// `root` with the largest parts stored that are worth it.
    fn inner_functions(&mut self, root: Expr) -> Expr {
        let (mut open, mut memo) = (vec![root], Memo::default());
        for expr in self.formula.exprs.reachable(&[root]).into_iter().rev() {
            if !open.contains(&expr) || self.formula.exprs.kind(expr) != Kind::Float {
                continue;
            }
            match self.stored(&[expr]) {
                Some(load) => _ = memo.insert(expr, load),
                None => open.extend(self.formula.exprs.node(expr).children()),
            }
        }
        self.formula.exprs.rewrite(root, &mut memo, &mut |_, _| None)
    }

    /// Reads an array that holds the product of `parts`, if that saves time.
    fn stored(&mut self, parts: &[Expr]) -> Option<Expr> {
        let (formula, statement) = (&mut *self.formula, self.statement);
        let (vars, work) = (formula.exprs.vars_of(parts), formula.exprs.work(parts) as f64);
        if work < STORE_AND_LOAD || !vars.meets(self.depth) {
            return None;
        }
        let evaluations = match &self.product {
            Some(product) => {
                let sides = [(product.left, product.columns), (product.right, product.rows)];
                let is_within =
                    |&(side, _): &(Expr, VarSet)| vars.without(formula.exprs.vars(side)).is_empty();
                let (side, other) = sides.into_iter().find(is_within)?;
                let tiles = size(formula, statement, other) / reuse_of_a_packing(self.model);
                size(formula, statement, formula.exprs.vars(side)) * tiles.ceil()
            }
            None => formula.points(statement) as f64,
        };
        let piece = Piece::new(formula, statement, self.windows, parts, VarSet::default());
        let elements = piece.elements(formula);
        let saved = simple(self.model, work * (evaluations - elements));
        let (copied, loads) =
            (misplaced(formula, statement, self.model), formula.exprs.loads(parts));
        let is_copied_anyway = loads.iter().any(|load| copied.iter().any(|it| it.0 == load.0));
        (is_copied_anyway || saved > passing(self.model, 4.0 * elements)).then(|| {
            let known = self.store.find(formula, &piece);
            known.unwrap_or_else(|| self.store.add(formula, &piece, parts, VarSet::default()))
        })
    }
}
