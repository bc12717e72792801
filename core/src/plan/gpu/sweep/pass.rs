//! Restates a pass as scores, the weights that follow from them, and the results that fold those.
//!
//! All expressions here share one set of variables: one for each shared axis, and [`OWN`].

use rustc_hash::FxHashMap;

use super::weighing::Weighing;
use crate::base::{BinaryOp, DType, Kind, ReduceOp, UnaryOp};
use crate::index::{
    Action, ArrayId, Contraction, Expr, Exprs, Formula, Mask, Memo, Node, VarSet, outside,
};
use crate::plan::analysis::Analysis;
use crate::plan::gpu::online::running_maxima;
use crate::plan::kernel::Kernel;
use crate::plan::nest::{Loop, Role, position};
use crate::plan::tiling::MOST_DIMS;

/// The variable of a statement's own axis: the depth of a score, or the width of a result.
pub const OWN: usize = 0;

/// A matrix with one line for each row, which stays, or for each column, which streams past.
#[derive(Clone, Copy, PartialEq)]
pub struct Factor {
    pub value: Expr,
    /// The extent of [`OWN`], and the most that it can be.
    pub extent: Expr,
    pub width: usize,
    pub streams: bool,
}

/// A product that is never stored. A read of `array` stands for its bare sum.
pub struct Score {
    pub array: ArrayId,
    /// The operand that stays, and the one that streams.
    pub operands: [usize; 2],
}

/// A result that folds over the columns.
pub struct Fold {
    pub target: ArrayId,
    pub indices: Vec<Expr>,
    pub op: ReduceOp,
    pub weight: Expr,
    /// The operand that the weights multiply, if the result is a product.
    pub partner: Option<usize>,
    /// What to store, where a read of `target` stands for the folded value.
    pub finished: Expr,
    /// Whether it must be scaled as the running maximum grows.
    pub follows: bool,
}

pub struct Pass {
    pub formula: Formula,
    pub dtype: DType,
    pub rows: Loop,
    pub columns: Loop,
    /// The other axes that the results keep, and that they fold.
    pub batch: Vec<Loop>,
    pub outer: Vec<Loop>,
    pub operands: Vec<Factor>,
    pub scores: Vec<Score>,
    pub folds: Vec<Fold>,
    /// The fold that the others read while it is still being taken.
    pub maximum: Option<usize>,
    /// Has what each weight comes to where the mask hides it.
    pub mask: Option<Mask>,
    /// Whether some product leaves terms out by zeroing their weights.
    pub zeroes_terms: bool,
    pub weighing: Weighing,
}

impl Pass {
    pub fn new(analysis: &Analysis<'_>) -> Option<Self> {
        let (kernel, mut formula) = (analysis.kernel, analysis.formula.clone());
        if !kernel.in_place.is_empty() || kernel.shared.len() > MOST_DIMS {
            return None;
        }
        let (dtype, last) = (kernel.rounds_to?, formula.statements.len() - 1);
        let mut axes = Vec::new();
        for (shared, axis) in kernel.shared.iter().enumerate() {
            let is_folded = analysis.role(last, axis.axes[last]) == Role::Folded;
            let role = if is_folded { Role::Folded } else { Role::Kept };
            axes.push(Loop::fixed(
                &mut formula.exprs,
                position::WITHIN + shared,
                kernel.extents_of(&[shared])[0],
                role,
            ));
        }
        let first = analysis.contractions.iter().position(Option::is_some)?;
        let [rows, columns] = grid(kernel, first, analysis.contractions[first].as_ref()?, &axes)?;
        let others = axes.iter().filter(|&axis| ![&rows, &columns].contains(&axis)).cloned();
        let (batch, outer) = others.partition(|axis| axis.role == Role::Kept);
        let pass = Self {
            formula,
            dtype,
            rows,
            columns,
            batch,
            outer,
            operands: Vec::new(),
            scores: Vec::new(),
            folds: Vec::new(),
            maximum: None,
            mask: None,
            zeroes_terms: false,
            weighing: Weighing::default(),
        };
        let mut reader = Reader { pass, analysis, axes, wide: FxHashMap::default() };
        (0..=last).try_for_each(|at| reader.statement(at))?;
        let mut pass = reader.pass;
        pass.find_maximum(kernel)?;
        pass.find_mask();
        pass.absorb_conditions();
        pass.hoist_constants();
        let mut exprs = std::mem::take(&mut pass.formula.exprs);
        pass.weighing = Weighing::new(&pass, &mut exprs);
        pass.formula.exprs = exprs;
        (!pass.scores.is_empty()).then_some(pass)
    }

    fn find_maximum(&mut self, kernel: &Kernel) -> Option<()> {
        let mut maxima = running_maxima(kernel);
        if let Some((top, followers)) = maxima.pop() {
            self.maximum = self.folds.iter().position(|fold| fold.target == top);
            self.folds.iter_mut().for_each(|fold| fold.follows = followers.contains(&fold.target));
        }
        maxima.is_empty().then_some(())
    }

    fn find_mask(&mut self) {
        let (weights, both) = (self.weights(), [self.rows.position, self.columns.position]);
        let is_trivial = |exprs: &Exprs, rest: &[Expr]| {
            self.folds.iter().zip(rest).all(|(fold, &weight)| match exprs.as_const(weight) {
                Some(constant) => constant == fold.op.identity(exprs.kind(weight)),
                None => {
                    (fold.op, exprs.kind(weight)) == (ReduceOp::Sum, Kind::Float)
                        && !both.iter().all(|&axis| exprs.vars(weight).contains(axis))
                }
            })
        };
        self.mask = Mask::find(&mut self.formula.exprs, &weights, is_trivial);
    }

    pub fn weights(&self) -> Vec<Expr> {
        self.folds.iter().map(|fold| fold.weight).collect()
    }

    /// The variables that change during a sweep.
    pub fn swept(&self) -> VarSet {
        self.outer.iter().chain([&self.columns]).map(|axis| axis.position).collect()
    }

    /// Whether `node` reads the running maximum.
    pub fn is_maximum(&self, node: &Node) -> bool {
        let top = self.maximum.map(|fold| self.folds[fold].target);
        matches!(*node, Node::Load { array, .. } if Some(array) == top)
    }

    /// `root` for a running maximum that is shown as finite until the sweep is over.
    pub fn while_running(&self, exprs: &mut Exprs, root: Expr) -> Expr {
        let lowest = exprs.float(f64::NEG_INFINITY);
        exprs.rewrite(root, &mut Memo::default(), &mut |exprs, node| match *node {
            Node::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), a, b)
                if b == lowest && self.is_maximum(exprs.node(a)) =>
            {
                Some(exprs.bool(op == BinaryOp::Ne))
            }
            _ => None,
        })
    }

    /// Whether a sweep can get it wrong where some value is not finite.
    pub fn needs_flags(&self) -> bool {
        let mut exprs = self.formula.exprs.clone();
        self.mask.is_some() || self.zeroes_terms || self.minds_empty_rows(&mut exprs)
    }

    /// Whether the formula takes exponentials in a row whose maximum stays -inf. They are NaN, where a
    /// sweep makes them 0.
    pub fn minds_empty_rows(&self, exprs: &mut Exprs) -> bool {
        let lowest = exprs.float(f64::NEG_INFINITY);
        self.folds.iter().filter(|fold| fold.follows).any(|fold| {
            let emptied = exprs.rewrite(fold.weight, &mut Memo::default(), &mut |_, node| {
                self.is_maximum(node).then_some(lowest)
            });
            let mut nodes = exprs.reachable(&[emptied]).into_iter();
            nodes.any(|node| matches!(exprs.node(node), Node::Unary(UnaryOp::Exp, _)))
        })
    }
}

/// The axes of the rows and of the columns: the longest kept and folded ones that lie on opposite
/// sides of the product at `position`.
fn grid(
    kernel: &Kernel,
    position: usize,
    product: &Contraction,
    axes: &[Loop],
) -> Option<[Loop; 2]> {
    let longest = |side: VarSet, role: Role| {
        let own = axes.iter().zip(&kernel.shared);
        let own =
            own.filter(|(axis, shared)| axis.role == role && side.contains(shared.axes[position]));
        own.map(|(axis, _)| axis.clone()).max_by_key(Loop::longest)
    };
    let sides = [(product.rows, product.columns), (product.columns, product.rows)].into_iter();
    sides
        .filter_map(|(kept, folded)| {
            Some([longest(kept, Role::Kept)?, longest(folded, Role::Folded)?])
        })
        .max_by_key(|[rows, columns]| rows.longest() * columns.longest())
}

struct Reader<'a> {
    pass: Pass,
    analysis: &'a Analysis<'a>,
    axes: Vec<Loop>,
    /// The value of each array so far that has rows and columns.
    wide: FxHashMap<ArrayId, Expr>,
}

impl Reader<'_> {
    fn statement(&mut self, at: usize) -> Option<()> {
        let (formula, shared) = (&mut self.pass.formula, &self.analysis.kernel.shared);
        let (statement, product) =
            (formula.statements[at].clone(), &self.analysis.contractions[at]);
        let (target, rank) = (statement.target, formula.rank(statement.target));
        let (mut vars, mut own) = (Vec::new(), Vec::new());
        for (axis, extent) in statement.extents().into_iter().enumerate() {
            let known = shared.iter().position(|shared| shared.axes[at] == axis);
            own.extend(
                (known.is_none() && formula.exprs.most(extent) > 1).then_some((axis, extent)),
            );
            vars.push(formula.exprs.var(known.map_or(OWN, |it| self.axes[it].position), extent));
        }
        let folds = Vec::from_iter(shared.iter().map(|axis| axis.axes[at] >= rank));
        let is_result =
            folds.iter().zip(&self.axes).all(|(&it, axis)| it == (axis.role == Role::Folded));
        if !is_result && (folds.contains(&true) || formula.outputs.contains(&target)) {
            return None;
        }

        let indices = vars[..rank].to_vec();
        let folded = formula.load(target, &indices);
        let fold = |op, weight, partner, finished| {
            let indices = indices.clone();
            Fold { target, indices, op, weight, partner, finished, follows: false }
        };
        match (&statement.action, product, &own[..]) {
            (Action::Define, _, []) => {
                let value = self.restated(statement.value, &vars);
                self.wide.insert(target, value);
            }
            (&Action::Reduce(op), None, []) if is_result => {
                let [guard, term] =
                    [statement.guard, statement.value].map(|it| self.restated(it, &vars));
                let exprs = &mut self.pass.formula.exprs;
                let kind = Some(exprs.kind(term)).filter(|&kind| kind != Kind::Bool)?;
                let identity = exprs.constant(op.identity(kind));
                let weight = exprs.select(guard, term, identity);
                self.pass.folds.push(fold(op, weight, None, folded));
            }
            (_, Some(product), &[(axis, extent)]) if is_result == (axis < rank) => {
                let [left, right, scale, guard] =
                    [product.left, product.right, product.scale, product.guard]
                        .map(|root| self.restated(root, &vars));
                let exprs = &mut self.pass.formula.exprs;
                let scaled = exprs.mul(folded, scale);
                let finished = exprs.guarded(guard, scaled);
                let zero = exprs.float(0.0);
                let has_rows = exprs.vars(left).contains(self.pass.rows.position);
                let [stays, streams] = if has_rows { [left, right] } else { [right, left] };
                let is_weight = !exprs.vars(stays).contains(OWN);
                // Where the weight is zero anyway, the flags tell if zeroing its partner would have mattered.
                let (streams, zeroes_terms) = match exprs.node(streams).clone() {
                    Node::Select { condition, then, otherwise }
                        if is_weight
                            && otherwise == zero
                            && outside(exprs, &[stays], condition) == [zero] =>
                    {
                        (then, true)
                    }
                    _ => (streams, !exprs.is(product.term_guard, true)),
                };
                let streams = self.operand(streams, extent, true)?;
                if is_result && is_weight {
                    self.pass.zeroes_terms |= zeroes_terms;
                    self.pass.folds.push(fold(ReduceOp::Sum, stays, Some(streams), finished));
                } else if !is_result && !zeroes_terms {
                    let operands = [self.operand(stays, extent, false)?, streams];
                    self.pass.scores.push(Score { array: target, operands });
                    self.wide.insert(target, finished);
                } else {
                    return None;
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// `root` in terms of `vars`, with the values of the wide arrays in place of reads of them.
    fn restated(&mut self, root: Expr, vars: &[Expr]) -> Expr {
        let exprs = &mut self.pass.formula.exprs;
        exprs.rewrite(root, &mut Memo::default(), &mut |_, node| match *node {
            Node::Var { position, .. } => Some(vars[position]),
            Node::Load { array, .. } => self.wide.get(&array).copied(),
            _ => None,
        })
    }

    /// The position of an operand. Fails unless it is the same for the whole sweep, or for all rows.
    fn operand(&mut self, value: Expr, extent: Expr, streams: bool) -> Option<usize> {
        let width = self.pass.formula.exprs.most(extent);
        let (pass, operand) = (&mut self.pass, Factor { value, extent, width, streams });
        let foreign = if streams { VarSet::of(pass.rows.position) } else { pass.swept() };
        if pass.formula.exprs.vars(value).meets(foreign) {
            return None;
        }
        let known = pass.operands.iter().position(|&other| other == operand);
        pass.operands.extend(known.is_none().then_some(operand));
        Some(known.unwrap_or(pass.operands.len() - 1))
    }
}
