//! Restates a formula for many sets of inputs at once, as work that leaves a loop needs.
//!
//! The inputs that vary get a new first axis. The results are never differentiated.

use super::{Action, ArrayId, Axis, Expr, Formula, Memo, Node, Size, Statement, VarSet};
use crate::base::{BinaryOp, IdVec, Kind, ReduceOp, UnaryOp};

impl Formula {
    pub fn has_room_for_axis(&self) -> bool {
        self.statements.iter().all(|statement| statement.axes.len() < VarSet::MAX_AXES)
    }

    /// Each output gets the new axis too.
    pub fn batched(&self, count: &Size, varying: &[bool]) -> Self {
        let (mut wide, axis, mut widened) = self.with_wide_inputs(count, varying);
        for statement in &self.statements {
            let mut statement = statement.clone();
            if let Action::Scatter { base: Some(base), .. } | Action::Update { base, .. } =
                &mut statement.action
                && !widened[*base]
            {
                let axes = [vec![axis], wide.axes_of(*base)].concat();
                let vars = wide.vars(&axes);
                let (like, value) = (&self.arrays[*base], wide.load(*base, &vars[1..]));
                *base = wide.define_as(&like.name, like.dtype, axes, value);
            }
            if !statement.is_check() {
                widened[statement.target] = true;
                wide.arrays[statement.target].extents.insert(0, axis.extent);
            }
            let var = wide.insert_axis(&mut statement, 0, axis, &widened);
            if let Action::Scatter { indices, .. } | Action::Update { indices, .. } =
                &mut statement.action
            {
                indices.insert(0, var);
            }
            wide.statements.push(statement);
        }
        wide
    }

    /// The statement that defines the only output, if all others are checks.
    fn sole_statement(&self) -> Option<&Statement> {
        let mut statements = self.statements.iter().filter(|statement| !statement.is_check());
        statements.next().filter(|_| statements.next().is_none())
    }

    /// Whether [`Self::folded`] applies.
    pub fn can_fold(&self) -> bool {
        self.sole_statement().is_some_and(|statement| {
            let reads_it = |check: &Statement| check.reads(&self.exprs).contains(&statement.target);
            let adds = matches!(
                statement.action,
                Action::Define
                    | Action::Reduce(ReduceOp::Sum)
                    | Action::Scatter { op: ReduceOp::Sum, base: None, .. }
            );
            adds && !self.statements.iter().any(reads_it)
        })
    }

    /// The only output, which holds floats, is summed over the new axis.
    pub fn folded(&self, count: &Size, varying: &[bool]) -> Self {
        let (mut wide, axis, widened) = self.with_wide_inputs(count, varying);
        let output = self.outputs[0];
        for mut statement in self.statements.iter().cloned() {
            // It goes first among the axes that are summed over, where it is in memory.
            let position = match statement.action {
                Action::Define | Action::Reduce(_) => self.rank(output),
                _ => 0,
            };
            wide.insert_axis(&mut statement, position, axis, &widened);
            if statement.action == Action::Define {
                statement.action = Action::Reduce(ReduceOp::Sum);
                if let Node::Convert(dtype, exact) = *wide.exprs.node(statement.value)
                    && dtype.is_float()
                {
                    statement.value = wide.exprs.as_float(exact);
                }
            }
            wide.statements.push(statement);
        }
        let like = &self.arrays[output];
        wide.arrays[output].dtype = self.precision();
        wide.outputs.clear();
        wide.output(&like.name, like.dtype, output);
        wide
    }

    /// A copy with no statements, the new axis, and which arrays have it.
    fn with_wide_inputs(
        &self,
        count: &Size,
        varying: &[bool],
    ) -> (Self, Axis, IdVec<ArrayId, bool>) {
        let mut wide = Self { statements: Vec::new(), written: Default::default(), ..self.clone() };
        let axis = Axis { name: "trip", extent: count.within(&mut wide.exprs) };
        let mut widened = self.arrays.map(|_| false);
        for (&input, _) in self.inputs.iter().zip(varying).filter(|(_, varies)| **varies) {
            widened[input] = true;
            wide.arrays[input].extents.insert(0, axis.extent);
        }
        (wide, axis, widened)
    }

    /// Gives `statement` one more axis, along which it reads the `widened` arrays. Returns its variable.
    fn insert_axis(
        &mut self,
        statement: &mut Statement,
        place: usize,
        axis: Axis,
        widened: &IdVec<ArrayId, bool>,
    ) -> Expr {
        let (var, mut memo) = (self.exprs.var(place, axis.extent), Memo::default());
        statement.axes.insert(place, axis);
        statement.map_roots(|root| {
            self.exprs.rewrite(root, &mut memo, &mut |exprs, node| match *node {
                Node::Var { position, extent } if position >= place => {
                    Some(exprs.var(position + 1, extent))
                }
                Node::Load { array, dtype, ref indices } if widened[array] => {
                    Some(exprs.load(array, dtype, &[&[var], &indices[..]].concat()))
                }
                _ => None,
            })
        });
        var
    }

    /// Whether the only output is a map that is linear in the `varying` inputs, so that the sum of its
    /// values is its value at their sums. A quotient is none, since the sum before it could overflow.
    pub fn is_linear_in(&self, varying: &[bool]) -> bool {
        #[derive(Clone, Copy, PartialEq)]
        enum Degree {
            Fixed,
            Linear,
            Other,
        }
        use Degree::{Fixed, Linear, Other};
        let [Statement { action: Action::Define, value, .. }] = self.statements[..] else {
            return false;
        };
        let varies =
            |array| self.inputs.iter().zip(varying).any(|(&at, &flag)| flag && at == array);
        let is_zero = |expr| self.exprs.as_const(expr).is_some_and(|value| !value.truth());
        let mut degrees = rustc_hash::FxHashMap::<Expr, Degree>::default();
        for expr in self.exprs.reachable(&[value]) {
            let (node, children) = (self.exprs.node(expr), self.exprs.node(expr).children());
            let below = Vec::from_iter(children.iter().map(|child| degrees[child]));
            let is_term = |at: usize| below[at] == Linear || is_zero(children[at]);
            let is_fixed = below.iter().all(|&degree| degree == Fixed);
            let degree = match (node, &below[..]) {
                (Node::Load { array, .. }, _) if is_fixed && varies(*array) => Linear,
                _ if is_fixed => Fixed,
                (Node::Convert(..) | Node::Unary(UnaryOp::Neg, _), [Linear])
                | (Node::Binary(BinaryOp::Add | BinaryOp::Sub, ..), [Linear, Linear])
                | (Node::Binary(BinaryOp::Mul, ..), [Linear, Fixed] | [Fixed, Linear]) => Linear,
                (Node::Select { .. }, [Fixed, ..]) if is_term(1) && is_term(2) => Linear,
                _ => Other,
            };
            let is_float = self.exprs.kind(expr) == Kind::Float;
            degrees.insert(expr, if degree == Linear && !is_float { Other } else { degree });
        }
        degrees[&value] == Linear
    }
}
