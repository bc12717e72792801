//! Finds the terms of a product that a mask makes zero, so that a schedule may skip them.
//!
//! In causal attention `p` is `exp(-inf - top)` beyond the diagonal. That is 0 unless `top` is NaN, and
//! its product with `v` is 0 unless `v` is not finite. So the tile checks both before it skips.

use super::stage::{Stage, Storage};
use super::stager::Stager;
use crate::base::{BinaryOp, ReduceOp, UnaryOp};
use crate::index::{
    Action, ArrayId, Contraction, Expr, Formula, Mask, Node, VarSet, demand, inlining, outside,
};
use crate::plan::nest::{Loop, Nest, Role, Write};

/// One operand of a contraction is `elsewhere`, presumably zero, outside of `live`.
#[derive(Clone, Copy)]
pub(super) struct Vanishing {
    pub live: Expr,
    pub elsewhere: Expr,
    /// The other operand.
    pub partner: Expr,
}

impl Stager<'_> {
    /// `root` with the definitions of the kernel's temporaries in place of reads of them.
    fn expanded(&mut self, root: Expr) -> Expr {
        // A definition may not be evaluated again once its inputs have been overwritten.
        if !self.analysis.kernel.in_place.is_empty() {
            return root;
        }
        let Formula { exprs, arrays, statements, .. } = &mut self.analysis.formula;
        let definitions = statements.iter().filter(|statement| statement.action == Action::Define);
        definitions.rfold(root, |root, definition| inlining(exprs, arrays, definition)(root))
    }

    /// `operand` without a guard that only zeroes what is zero already. It may then be read in place.
    pub(super) fn unguarded(&mut self, operand: Expr) -> Expr {
        let exprs = &mut self.analysis.formula.exprs;
        let zero = exprs.float(0.0);
        let Node::Select { condition, then, otherwise } = *exprs.node(operand) else {
            return operand;
        };
        let whole = self.expanded(then);
        let exprs = &mut self.analysis.formula.exprs;
        let mut parts = exprs.conjuncts(condition).into_iter();
        let is_idle =
            otherwise == zero && parts.all(|part| outside(exprs, &[whole], part) == [zero]);
        if is_idle { then } else { operand }
    }

    pub(super) fn vanishing(&mut self, product: &Contraction) -> Option<Vanishing> {
        let sides = [
            (product.left, product.rows, product.right),
            (product.right, product.columns, product.left),
        ];
        sides.into_iter().find_map(|(operand, across, partner)| {
            let operand = self.expanded(operand);
            let spans_both = |vars: VarSet| vars.meets(across) && vars.meets(product.depth);
            let exprs = &mut self.analysis.formula.exprs;
            let mask =
                Mask::find(exprs, &[operand], |exprs, rest| !spans_both(exprs.vars(rest[0])))?;
            let live = exprs.vars(mask.live);
            let is_length = exprs.reads_memory(mask.live) && live.meets(across | product.depth);
            (spans_both(live) || is_length).then(|| Vanishing {
                live: mask.live,
                elsewhere: mask.elsewhere[0],
                partner,
            })
        })
    }

    /// Adds the nests that check a tile, and returns where its terms count. The expressions of
    /// `vanishing` are in terms of `loops`.
    pub(super) fn counted(&mut self, like: ArrayId, vanishing: Vanishing, loops: &[Loop]) -> Expr {
        let size = self.analysis.formula.exprs.unary(UnaryOp::Abs, vanishing.elsewhere);
        let [size, partner] = [size, vanishing.partner].map(|term| self.total(like, term, loops));
        let exprs = &mut self.analysis.formula.exprs;
        let zero = exprs.float(0.0);
        let zero_if_finite = exprs.mul(partner, zero);
        let evidence = exprs.add(size, zero_if_finite);
        let is_unsafe = exprs.binary(BinaryOp::Ne, evidence, zero);
        exprs.or(is_unsafe, vanishing.live)
    }

    /// Adds a nest that sums `term` over those of `loops` along which it varies, and reads the result.
    pub(super) fn total(&mut self, like: ArrayId, term: Expr, loops: &[Loop]) -> Expr {
        let vars = self.analysis.formula.exprs.vars(term);
        let loops = loops.iter().filter(|range| vars.contains(range.position));
        let loops: Vec<_> = loops.map(|range| range.in_role(Role::Folded)).collect();
        if loops.is_empty() {
            return term;
        }
        let total = self.new_buffer(like, Storage::Tile(1));
        let exprs = &mut self.analysis.formula.exprs;
        let (zero, always) = (exprs.int(0), exprs.bool(true));
        let write = Write { fold: Some(ReduceOp::Sum), ..Write::plain(exprs, total, zero, term) };
        self.stages.push(Stage::Nest(Nest { loops, writes: vec![write], ..Nest::default() }));
        exprs.load(total, exprs.precision(), &[zero, always])
    }

    /// The part of `guard` that the readers of `target` do not already apply themselves.
    pub(super) fn beyond_demand(&mut self, target: ArrayId, guard: Expr) -> Expr {
        let formula = &mut self.analysis.formula;
        if formula.outputs.contains(&target) {
            return guard;
        }
        let reads = |&at: &usize| formula.statements[at].reads(&formula.exprs).contains(&target);
        let readers: Vec<_> = (0..formula.statements.len()).filter(reads).collect();
        let (applied, mut parts) =
            (demand(formula, target, &readers), formula.exprs.conjuncts(guard));
        parts.retain(|part| !applied.contains(part));
        formula.exprs.all(parts)
    }
}
