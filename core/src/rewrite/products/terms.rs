//! Takes apart a sum of several products, where those are matrix products or smaller sums, and the whole is neither.
//!
//! `sum(|k| a[i, k] * b[k, j] - c[i, k] * d[k, j])` becomes two sums, and `g * x + g * y` becomes `g * (x + y)`.
//! A product is rounded anyway, so summing it apart loses no more. The `a - b` of a distance would, and stays.
//! So would a product of two sums, of which only one is taken apart.

use super::order::shrinks;
use super::search::{LEAST_GAIN, Search, gains_by_order};
use super::windows::Window;
use super::{depth_of, is_long_sum};
use crate::base::{BinaryOp, Kind, ReduceOp};
use crate::index::{
    Action, Contraction, Expr, Exprs, Formula, Node, Statement, VarSet, collect_factors, combine,
    factors, factors_of,
};
use crate::plan::cost::model::Model;
use crate::plan::cost::pairs::passing;
use crate::rewrite::whole::{Provenance, Whole};

/// The most searches for one statement, and so the most sums that it becomes.
const MOST_TRIES: usize = 64;

/// The conditions and factors of one product.
type Term = Vec<Expr>;

pub fn split_sums_of_products(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    for mut statement in std::mem::take(&mut formula.statements) {
        if is_long_sum(formula, &statement) {
            let (term, depth) =
                (factors(&mut formula.exprs, &statement), depth_of(formula, &statement));
            let rounds = provenance[statement.target].rounds_to.is_some();
            let mut expander =
                Expander { formula, sum: &statement, depth, model: (model, rounds), tries: 0 };
            // Any other order of the factors could leave the range that the written one keeps to.
            let terms = expander.better(&term, &[]).map_or_else(Vec::new, |(_, terms)| terms);
            let sums = Vec::from_iter(terms.iter().map(|term| {
                let (guard, value) = combine(&mut formula.exprs, term);
                Statement { guard, value, ..statement.clone() }
            }));
            if sums.iter().any(|sum| is_product(formula, sum, model))
                || !sums.is_empty() && sums.iter().all(|sum| shrinks(formula, sum, model))
            {
                statement = total_of(formula, &sums);
                while provenance.len() < formula.arrays.len() {
                    provenance.push(Provenance { is_term: true, ..provenance[statement.target] });
                }
            }
        }
        formula.statements.push(statement);
    }
}

/// Whether `sum` is a matrix product, or will become several.
fn is_product(formula: &mut Formula, sum: &Statement, model: &Model) -> bool {
    Contraction::of_statement(formula, sum).is_some() || gains_by_order(formula, sum, model)
}

struct Expander<'a> {
    formula: &'a mut Formula,
    sum: &'a Statement,
    depth: VarSet,
    model: (&'a Model, bool),
    tries: usize,
}

impl Expander<'_> {
    fn time(&mut self, term: &[Expr]) -> f64 {
        self.tries += 1;
        let windows = Window::all(self.formula, self.sum, term);
        let bytes = self.formula.type_of(self.sum.target).bytes() as f64;
        Search::new(self.formula, self.sum, term, self.model, &windows, |_, _, _| false).time()
            + passing(self.model.0, bytes)
    }

    /// Products that add up to `term` and take much less time, with that time. The factors that are `whole` stay so.
    fn better(&mut self, term: &[Expr], whole: &[Expr]) -> Option<(f64, Vec<Term>)> {
        let exprs = &mut self.formula.exprs;
        let is_alone = term.iter().filter(|&&it| is_variable(exprs, it)).count() == 1;
        let open = (0..term.len()).filter(|&at| !whole.contains(&term[at]));
        let sums =
            open.filter_map(|at| Some((at, summands(exprs, term[at], self.depth, is_alone)?)));
        let (at, summands) = Vec::from_iter(sums).into_iter().max_by_key(|(at, _)| {
            self.formula.points_of(self.sum, self.formula.exprs.vars(term[*at]))
        })?;
        let others = [&term[..at], &term[at + 1..]].concat();
        let pulled = with_common_factors(&mut self.formula.exprs, &summands).map(|it| vec![it]);
        let (mut least, mut best) = (self.time(term) / LEAST_GAIN, None);
        for candidate in pulled.into_iter().chain([summands]) {
            if self.tries + candidate.len() > MOST_TRIES {
                break;
            }
            let (mut time, mut terms) = (0.0, Vec::new());
            for term in candidate.into_iter().map(|own| [own, others.clone()].concat()) {
                let (own, products) =
                    self.better(&term, &others).unwrap_or_else(|| (self.time(&term), vec![term]));
                time += own;
                terms.extend(products);
            }
            if time < least {
                (least, best) = (time / LEAST_GAIN, Some((time, terms)));
            }
        }
        best
    }
}

fn is_variable(exprs: &Exprs, part: Expr) -> bool {
    exprs.kind(part) == Kind::Float && exprs.as_const(part).is_none()
}

/// The products that `part` adds up or chooses between, if they may be summed apart. Where one of them is 0 by a
/// condition, that `may_guard` the term unless it would hide another factor's NaN.
fn summands(exprs: &mut Exprs, part: Expr, depth: VarSet, may_guard: bool) -> Option<Vec<Term>> {
    if exprs.kind(part) != Kind::Float {
        return None;
    }
    let (left, right, extras) = match *exprs.node(part) {
        Node::Binary(BinaryOp::Add, left, right) => (left, right, [None; 2]),
        Node::Binary(BinaryOp::Sub, left, right) => (left, right, [None, Some(exprs.float(-1.0))]),
        Node::Select { condition, then, otherwise } => {
            (then, otherwise, [Some(condition), Some(exprs.not(condition))])
        }
        _ => return None,
    };
    let (mut terms, mut plain) = (Vec::new(), 0);
    for (side, extra) in [left, right].into_iter().zip(extras) {
        let mut term = Vec::new();
        match may_guard {
            true => term = factors_of(exprs, side),
            false => collect_factors(exprs, side, &mut term),
        }
        let varies = |it: &&Expr| exprs.kind(**it) == Kind::Float && exprs.vars(**it).meets(depth);
        let is_sum =
            |it: Expr| matches!(exprs.node(it), Node::Binary(BinaryOp::Add | BinaryOp::Sub, ..));
        let first = *term.iter().find(varies)?;
        let is_alone = term.iter().filter(|&&it| is_variable(exprs, it)).count() == 1;
        let inner = (is_alone && is_sum(first)).then_some(first);
        term.extend(extra.map_or_else(Vec::new, |it| exprs.conjuncts(it)));
        match inner.and_then(|sum| summands(exprs, sum, depth, may_guard)) {
            Some(inner) if terms.len() + inner.len() <= MOST_TRIES => {
                term.retain(|&it| it != first);
                terms.extend(inner.into_iter().map(|own| [own, term.clone()].concat()));
            }
            _ => {
                plain += usize::from(is_alone);
                terms.push(term);
            }
        }
    }
    (plain < 2 || matches!(exprs.node(part), Node::Select { .. })).then_some(terms)
}

/// The sum of `terms` as one product, if they have factors in common, and all of their conditions.
fn with_common_factors(exprs: &mut Exprs, terms: &[Term]) -> Option<Term> {
    let (mut rests, mut common) = (terms.to_vec(), Vec::new());
    for &part in &terms[0] {
        let places = rests.iter().map(|rest| rest.iter().position(|&own| own == part));
        if let Some(places) = places.collect::<Option<Vec<_>>>() {
            rests.iter_mut().zip(places).for_each(|(rest, at)| _ = rest.remove(at));
            common.push(part);
        }
    }
    let is_float = |&part: &Expr| exprs.kind(part) == Kind::Float;
    if !rests.iter().flatten().all(is_float) || !common.iter().any(is_float) {
        return None;
    }
    let products = Vec::from_iter(rests.iter().map(|rest| combine(exprs, rest).1));
    common.extend(products.into_iter().reduce(|sum, product| exprs.add(sum, product)));
    Some(common)
}

/// Appends `sums`, which have one target, if they are several. Returns the statement that gives it their total.
pub fn total_of(formula: &mut Formula, sums: &[Statement]) -> Statement {
    let sum = match sums {
        [only] => return only.clone(),
        _ => &sums[0],
    };
    let (name, rank) =
        (format!("{}.term", formula.arrays[sum.target].name), formula.rank(sum.target));
    let results = Vec::from_iter(sums.iter().map(|it| {
        let array = formula.reduce(&name, ReduceOp::Sum, it.axes.clone(), rank, it.guard, it.value);
        formula.load_in_place(array)
    }));
    let exprs = &mut formula.exprs;
    let value = results.into_iter().reduce(|a, b| exprs.add(a, b)).expect("there are several");
    let (axes, guard) = (sum.axes[..rank].to_vec(), exprs.bool(true));
    Statement { target: sum.target, axes, action: Action::Define, guard, value }
}
