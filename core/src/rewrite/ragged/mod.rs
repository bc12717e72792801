//! Makes a range from data cost its entries, and a scatter its values.
//!
//! `sum(|p: starts[r]..starts[r + 1]| e)` arrives as a sum over all `p` under a guard. It becomes a kernel that
//! [walks](Action::Walk) from one end to the other, as does any fold that data confine to a range.
//!
//! Ranges may overlap, so nothing bounds their entries but rows times positions. A temporary over both is
//! therefore never stored: each pass computes it again, for one step at a time.
//!
//! | File | Job |
//! |---|---|
//! | `keys` | Folds a range once for all points that choose it by the same key. |
//! | `restarts` | Makes a recurrence of a running sum within segments. |
//! | `limits` | Finds the comparisons that confine an index. |
//! | `outside` | Tells whether the terms beyond one may be left out. |
//! | `regroup` | Sorts both sides of a match of ids, which makes its ranges tight. |
//! | `route` | Picks the walks of one statement, and its tiles. |
//! | `pass` | Restates statements with one route, and their temporaries, for one step. |
//! | `compared` | Keeps the bits of a recomputed sum the same. |
//! | `balance` | Cuts long ranges into pieces. |
//! | `buckets` | Sorts the values of a scatter by bin, which leaves a range for each. |
//! | `merging` | Does that for a GPU, if the values are few. |
//! | `tables` | Running totals and searches, from which the ends of walks come. |

mod balance;
mod buckets;
mod compared;
mod keys;
mod limits;
mod merging;
mod outside;
mod pass;
mod regroup;
mod restarts;
mod route;
mod tables;

use rustc_hash::{FxHashMap, FxHashSet};

use super::picks::as_scatter;
use super::whole::{Whole, inherit};
use crate::index::{Action, ArrayId, Expr, Formula, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
pub use keys::fold_by_keys;
pub use restarts::run_within_segments;
use route::Route;
pub use tables::clamp;

pub fn walk_ranges(whole: &mut Whole, model: &Model) {
    let formula = &whole.formula;
    if !formula.statements.iter().any(|it| limits::compares_data(&formula.exprs, &it.roots())) {
        return;
    }
    regroup::regroup_matches(whole, model);
    let (before, mut stored) = (whole.formula.statements.clone(), Vec::new());
    loop {
        let copies = Walker::rewrite(whole, model, &stored, Walker::by_ranges);
        let more = compared::inconsistent(&whole.formula, &copies);
        if more.is_empty() {
            return;
        }
        stored.extend(more);
        whole.formula.statements.clone_from(&before);
    }
}

/// Sorts the values of scatters, and of folds such as `max(|n| if id[n] == s { x[n] } else { -INFINITY })`.
pub fn bucket_scatters(whole: &mut Whole, model: &Model) {
    let (formula, mut scatters) = (&mut whole.formula, FxHashMap::default());
    for statement in formula.statements.clone() {
        let scatter = match statement.action {
            Action::Reduce(_) => as_scatter(formula, &statement),
            _ => buckets::pays(formula, &statement, model.machine).then_some(statement),
        };
        scatters.extend(scatter.map(|it| (it.target, it)));
    }
    if !scatters.is_empty() {
        Walker::rewrite(whole, model, &[], |walker, statement| {
            walker.by_buckets(scatters.get(&statement.target)?)
        });
    }
}

/// Sorts for other rules, and each list of keys only once.
pub struct Sorter {
    machine: Machine,
    tables: FxHashMap<tables::Signature, Expr>,
}

impl Sorter {
    pub const MOST: usize = buckets::MOST_SORTED;

    pub fn new(model: &Model) -> Self {
        Self { machine: model.machine, tables: FxHashMap::default() }
    }

    /// Appends the statements of [`Walker::sort`].
    pub fn sort(&mut self, whole: &mut Whole, key: Expr, values: Expr, bins: Expr) -> [Expr; 2] {
        let mut walker =
            Walker { tables: std::mem::take(&mut self.tables), ..Walker::new(whole, self.machine) };
        let [order, starts, _] = walker.sort(key, values, bins);
        self.tables = walker.tables;
        [order, starts]
    }
}

/// Statements that have one route, and so can share their temporaries.
struct Pending {
    routes: Vec<Route>,
    /// What turns their results into the arrays that were asked for.
    then: Vec<Statement>,
    /// The position of the first in the formula as it was.
    since: usize,
}

struct Walker<'a> {
    whole: &'a mut Whole,
    machine: Machine,
    /// The statements so far that define or reduce into a temporary, and that do not walk.
    definitions: FxHashMap<ArrayId, Statement>,
    readers: FxHashMap<ArrayId, usize>,
    compared: FxHashSet<ArrayId>,
    copies: compared::Copies,
    /// Temporaries in terms of the comparisons of data that they are made from.
    expansions: FxHashMap<ArrayId, Expr>,
    is_wide: FxHashMap<(ArrayId, VarSet, VarSet), bool>,
    tables: FxHashMap<tables::Signature, Expr>,
    pending: Vec<Pending>,
}

/// A statement as a route, and what must follow that.
type Walked = (Route, Vec<Statement>);

impl<'a> Walker<'a> {
    fn new(whole: &'a mut Whole, machine: Machine) -> Self {
        Self {
            whole,
            machine,
            readers: FxHashMap::default(),
            compared: FxHashSet::default(),
            copies: FxHashMap::default(),
            definitions: FxHashMap::default(),
            expansions: FxHashMap::default(),
            is_wide: FxHashMap::default(),
            tables: FxHashMap::default(),
            pending: Vec::new(),
        }
    }

    /// No pass computes the `stored` arrays again.
    fn rewrite(
        whole: &'a mut Whole,
        model: &Model,
        stored: &[ArrayId],
        walked: impl Fn(&mut Self, &Statement) -> Option<Walked>,
    ) -> compared::Copies {
        /// A pass waits for others to join it for at most so many statements, since it holds its inputs.
        const LONGEST_WAIT: usize = 48;
        let compared = compared::compared(&whole.formula);
        let statements = std::mem::take(&mut whole.formula.statements);
        let mut readers = FxHashMap::default();
        let reads = statements.iter().flat_map(|statement| statement.reads(&whole.formula.exprs));
        reads.for_each(|array| *readers.entry(array).or_default() += 1);
        let mut is_stored = whole.formula.arrays.map(|_| false);
        whole.formula.outputs.iter().chain(stored).for_each(|&array| is_stored[array] = true);
        let mut walker = Self { readers, compared, ..Self::new(whole, model.machine) };
        for (position, statement) in statements.into_iter().enumerate() {
            let (target, reads) = (statement.target, statement.reads(&walker.whole.formula.exprs));
            walker.finish(|Pending { routes, then, since }| {
                let mut made = routes.iter().map(|route| &route.statement).chain(then);
                made.any(|it| reads.contains(&it.target)) || position - since > LONGEST_WAIT
            });
            let found = walked(&mut walker, &statement);
            walker.serve(target);
            if let Some((route, then)) = found {
                walker.wait(route, then, position);
                continue;
            }
            walker.keep(statement, !is_stored[target]);
        }
        walker.finish(|_| true);
        walker.whole.formula.remove_dead_statements();
        walker.copies
    }

    /// Appends a statement that does not walk.
    fn keep(&mut self, statement: Statement, is_temporary: bool) {
        if matches!(statement.action, Action::Define | Action::Reduce(_)) && is_temporary {
            self.note_expansion(&statement);
            self.definitions.insert(statement.target, statement.clone());
        }
        self.formula().statements.push(statement);
    }

    fn is_for_gpu(&self) -> bool {
        matches!(self.machine, Machine::Cuda(_))
    }

    fn formula(&mut self) -> &mut Formula {
        &mut self.whole.formula
    }

    /// Says for which array the latest ones were added.
    fn serve(&mut self, served: ArrayId) {
        inherit(&mut self.whole.provenance, &self.whole.formula, served);
    }

    fn wait(&mut self, route: Route, then: Vec<Statement>, since: usize) {
        const MOST_ROUTES: usize = 6;
        let Whole { formula, provenance, .. } = &mut *self.whole;
        let order = |route: &Route| provenance[route.statement.target].order;
        let joined = self.pending.iter_mut().find(|pending| {
            let first = &pending.routes[0];
            pending.routes.len() < MOST_ROUTES
                && order(first) == order(&route)
                && first.can_join(formula, &route)
        });
        match joined {
            Some(pending) => {
                pending.routes.push(route);
                pending.then.extend(then);
            }
            None => self.pending.push(Pending { routes: vec![route], then, since }),
        }
    }

    /// Adds the passes that `is_due` picks to the formula.
    fn finish(&mut self, is_due: impl Fn(&Pending) -> bool) {
        let due = Vec::from_iter(self.pending.extract_if(.., |pending| is_due(pending)));
        for Pending { routes, then, .. } in due {
            self.add_balanced(&routes);
            self.formula().statements.extend(then);
        }
    }
}
