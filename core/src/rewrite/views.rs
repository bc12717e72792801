//! Reads integers where they lie, and not through views.
//!
//! The rules for ranges and scatters ask which axes an index varies along, and a broadcast would hide that.

use rustc_hash::FxHashMap;

use super::whole::Whole;
use crate::base::Kind;
use crate::index::{Action, ArrayId, Formula, Statement, inlining};
use crate::plan::cost::model::Model;

const MOST_NODES: usize = 32;

pub fn see_through_integer_views(Whole { formula, .. }: &mut Whole, _: &Model) {
    let mut views = FxHashMap::<ArrayId, Statement>::default();
    for position in 0..formula.statements.len() {
        let Formula { exprs, arrays, statements, .. } = formula;
        let statement = &mut statements[position];
        if !views.is_empty() && !matches!(statement.action, Action::Recur | Action::Update { .. }) {
            for view in statement.reads(exprs).iter().filter_map(|array| views.get(array)) {
                statement.map_roots(inlining(exprs, arrays, view));
            }
        }
        let (value, used) = (statement.value, exprs.vars_of(&statement.roots()));
        if statement.action == Action::Define
            && exprs.kind(value) == Kind::Int
            && exprs.reads_memory(value)
            && exprs.work(&[value]) == 0
            && exprs.reachable(&[value]).len() <= MOST_NODES
        {
            views.insert(statement.target, statement.clone());
        } else if statement.is_check() && used.iter().count() < statement.axes.len() {
            let check = statement.clone();
            let (axes, roots) = formula.over_only(&check.axes, used.iter(), &check.roots());
            formula.statements[position] =
                Statement { axes, guard: roots[0], value: roots[1], ..check };
        }
    }
    if !views.is_empty() {
        formula.remove_dead_statements();
    }
}
