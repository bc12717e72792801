//! Pads the rows of a large 16-bit product to whole vectors, as for a vocabulary of 50,257. Tensor cores are fed several
//! times as fast from such rows.
//!
//! Its operands get zeros there. Its result gets elements that nothing reads, so only an output needs a copy.

use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::members::Group;
use crate::base::DType;
use crate::index::{
    Action, ArrayId, Contraction, Expr, Formula, Node, Statement, VarSet, inlining, replacing_reads,
};
use crate::plan::cost::profile::Kind;
use crate::plan::gpu::panels::VECTOR;
use crate::rewrite::{Provenance, Whole};

/// With fewer rows, columns or terms, the copies would take longer than they save.
const SHORTEST: usize = 256;

/// Tells whether it has padded any. `facts` and `groups` are then out of date.
pub fn pad_products(whole: &mut Whole, facts: &Facts, groups: &[Group]) -> bool {
    let mut axes = FxHashMap::default();
    for group in groups {
        let mut others = group.members.iter().filter(|&&at| facts.profiles[at].kind != Kind::Map);
        let (Some(&at), None) = (others.next(), others.next()) else { continue };
        let rounds = group.rounds_to(&whole.formula, &whole.provenance).is_some();
        let Some(odd) = odd_axes(&mut whole.formula, at, rounds) else { continue };
        axes.insert(at, odd);
        // The map that rounds its result is the library's work too.
        if let Some(rounding) = rounding_of(&mut whole.formula, facts, at) {
            axes.insert(rounding, odd & VarSet::from_iter(0..facts.profiles[at].write.axes.len()));
        }
    }
    axes.retain(|_, odd| !odd.is_empty());
    if axes.is_empty() {
        return false;
    }
    let statements = std::mem::take(&mut whole.formula.statements);
    let mut padder =
        Padder { whole, operands: FxHashMap::default(), results: FxHashMap::default() };
    for (at, statement) in statements.iter().enumerate() {
        let mut statement = statement.clone();
        // A map that only these products read is computed with its padding.
        let is_theirs = |array: ArrayId| {
            let maker = facts.producers[array]
                .filter(|&it| facts.profiles[it].kind == Kind::Map && !axes.contains_key(&it));
            maker.is_some()
                && !facts.is_output[array]
                && facts.readers[array].iter().all(|it| axes.contains_key(it))
        };
        match axes.get(&at) {
            Some(&odd) => padder.pad(statement, odd, is_theirs),
            None => {
                padder.read_padded_results(&mut statement);
                padder.whole.formula.statements.push(statement);
            }
        }
    }
    whole.formula.remove_dead_statements();
    whole.assert_valid("pad");
    true
}

/// The variables of a product that run along rows which are no whole vectors, and that can be made longer.
fn odd_axes(formula: &mut Formula, position: usize, rounds: bool) -> Option<VarSet> {
    let product = Contraction::of(formula, position).filter(|it| it.groups.is_none())?;
    let statement = formula.statements[position].clone();
    let is_large = [product.rows, product.columns, product.depth]
        .iter()
        .all(|&class| formula.points_of(&statement, class) >= SHORTEST);
    let as_read = |value: Expr| match formula.exprs.node(value).clone() {
        Node::Load { array, dtype, indices } => Some((array, dtype, indices.to_vec())),
        _ => None,
    };
    let [left, right] = [as_read(product.left)?, as_read(product.right)?];
    let is_half = left.1 == right.1 && matches!(left.1, DType::F16 | DType::BF16);
    let result = formula.vars(&formula.axes_of(statement.target));
    let exprs = &mut formula.exprs;
    (is_large && (is_half || rounds) && exprs.is(product.term_guard, true)).then_some(())?;
    let accesses = [(left.0, left.2), (right.0, right.2), (statement.target, result)];
    let lasts = VarSet::from_iter(
        accesses.iter().filter_map(|(_, indices)| exprs.as_var(*indices.last()?)),
    );
    let is_odd = |&var: &usize| {
        let extent = statement.axes[var].extent;
        let runs_whole = |(array, indices): &(ArrayId, Vec<Expr>)| {
            let mut own = indices.iter().zip(&formula.arrays[*array].extents);
            own.all(|(&index, &len)| {
                !exprs.vars(index).contains(var) || exprs.as_var(index).is_some() && len == extent
            })
        };
        accesses.iter().all(runs_whole)
            && !exprs.vars_of(&[product.scale, product.guard]).contains(var)
            && exprs.most(extent) >= SHORTEST / 2
            && !exprs.divides(VECTOR, extent)
    };
    Some(lasts.iter().filter(is_odd).collect())
}

/// The map that alone reads the result of a product, in place, and stores it in 16 bits.
fn rounding_of(formula: &mut Formula, facts: &Facts, product: usize) -> Option<usize> {
    let sum = formula.statements[product].target;
    let &[reader] = &facts.readers[sum][..] else { return None };
    let (Statement { target, value, .. }, in_place) =
        (formula.statements[reader].clone(), formula.load_in_place(sum));
    let mut reads = formula.exprs.reachable(&[value]).into_iter().filter(|&it| {
        matches!(*formula.exprs.node(it), Node::Load { array, .. } if formula.elements(array) >= formula.elements(sum))
    });
    (facts.profiles[reader].kind == Kind::Map
        && formula.arrays[target].dtype.size() == 2
        && formula.arrays[target].extents == formula.arrays[sum].extents
        && reads.all(|it| it == in_place))
    .then_some(reader)
}

struct Padder<'a> {
    whole: &'a mut Whole,
    /// The padded copy of an array, by the extents of that.
    operands: FxHashMap<(ArrayId, Vec<Expr>), ArrayId>,
    results: FxHashMap<ArrayId, ArrayId>,
}

impl Padder<'_> {
    fn declare(&mut self, like: ArrayId, extents: Vec<Expr>) -> ArrayId {
        let Whole { formula, provenance, .. } = self.whole;
        let array = formula.arrays[like].clone();
        provenance.push(Provenance { original: None, ..provenance[like] });
        formula.declare(&array.name, array.dtype, extents)
    }

    fn read_padded_results(&mut self, statement: &mut Statement) {
        let Formula { exprs, arrays, .. } = &mut self.whole.formula;
        statement.map_roots(replacing_reads(exprs, |exprs, array, indices| {
            let value = exprs.load(*self.results.get(&array)?, arrays[array].dtype, indices);
            let inside = exprs.inside(indices, &arrays[array].extents);
            Some(exprs.guarded(inside, value))
        }));
    }

    /// Appends `statement` with its `odd` axes made longer, and a copy of its result for whoever needs that as it was.
    fn pad(&mut self, mut statement: Statement, odd: VarSet, is_theirs: impl Fn(ArrayId) -> bool) {
        let (target, formula) = (statement.target, &mut self.whole.formula);
        let reads = formula.exprs.loads(&statement.roots());
        for var in odd.iter() {
            let vectors = formula.exprs.parts(statement.axes[var].extent, VECTOR);
            statement.axes[var].extent = formula.exprs.linear(&[(vectors, VECTOR as i64)], 0);
        }
        let mut sources = FxHashMap::default();
        for (array, indices) in reads {
            let formula = &self.whole.formula;
            let extents =
                indices.iter().zip(&formula.arrays[array].extents).map(|(&index, &own)| {
                    formula
                        .exprs
                        .as_var(index)
                        .filter(|&it| odd.contains(it))
                        .map_or(own, |it| statement.axes[it].extent)
                });
            let extents = Vec::from_iter(extents);
            let source = match statement.action {
                Action::Define => self
                    .results
                    .get(&array)
                    .copied()
                    .filter(|&it| formula.arrays[it].extents == extents),
                _ if extents == formula.arrays[array].extents => None,
                _ => Some(self.operand(array, extents, is_theirs(array))),
            };
            sources.extend(source.map(|source| ((array, indices.to_vec()), source)));
        }
        let Formula { exprs, arrays, .. } = &mut self.whole.formula;
        statement.map_roots(replacing_reads(exprs, |exprs, array, indices| {
            Some(exprs.load(
                *sources.get(&(array, indices.to_vec()))?,
                arrays[array].dtype,
                indices,
            ))
        }));
        let formula = &mut self.whole.formula;
        let (vars, rank) = (formula.vars(&statement.axes), formula.rank(target));
        statement.map_roots(|root| formula.exprs.substitute(root, &vars));
        self.read_padded_results(&mut statement);
        if odd.iter().all(|var| var >= rank) {
            return self.whole.formula.statements.push(statement);
        }
        statement.target = self.declare(target, statement.extents()[..rank].to_vec());
        self.results.insert(target, statement.target);
        let formula = &mut self.whole.formula;
        let (axes, guard) = (formula.axes_of(target), formula.exprs.bool(true));
        let vars = formula.vars(&axes);
        let value = formula.load(statement.target, &vars);
        formula
            .statements
            .extend([statement, Statement { target, axes, action: Action::Define, guard, value }]);
    }

    /// `array` with zeros up to `extents`. If it `takes_over`, it has the definition of that.
    fn operand(&mut self, array: ArrayId, extents: Vec<Expr>, takes_over: bool) -> ArrayId {
        if let Some(&known) = self.operands.get(&(array, extents.clone())) {
            return known;
        }
        let target = self.declare(array, extents.clone());
        self.operands.insert((array, extents), target);
        let formula = &mut self.whole.formula;
        let (axes, guard) = (formula.axes_of(target), formula.exprs.bool(true));
        let vars = formula.vars(&axes);
        let value = formula.load(array, &vars);
        let mut copy = Statement { target, axes, action: Action::Define, guard, value };
        let Formula { exprs, arrays, statements, .. } = formula;
        let maker = statements.iter().rposition(|it| it.target == array);
        if let Some(at) = maker.filter(|_| takes_over) {
            copy.map_roots(inlining(exprs, arrays, &statements[at]));
            // The rounding stays outermost, where its store does it.
            if let Node::Select { condition, then, .. } = *exprs.node(copy.value)
                && let Node::Convert(dtype, value) = *exprs.node(then)
                && copy.value == exprs.guarded(condition, then)
            {
                let value = exprs.guarded(condition, value);
                copy.value = exprs.convert(dtype, value);
            }
        }
        self.read_padded_results(&mut copy);
        self.whole.formula.statements.push(copy);
        target
    }
}
