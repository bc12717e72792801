//! Puts the channels last in the operands of a 16-bit product with windows, such as a convolution.
//!
//! Tensor cores are fed in aligned vectors of eight. A window slides by single elements, so its operand can only be
//! fetched so along an axis that no window moves along.

use super::reorder::{permute, with_last};
use super::transposes::Transposes;
use super::whole::{Whole, inherit};
use crate::index::{Contraction, Expr, Formula, Node, Statement, VarSet};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use crate::plan::gpu::panels::VECTOR;

/// A product with fewer multiplications takes less time than the launches that transpose its operands.
const FEWEST_POINTS: usize = 1 << 26;

pub fn align_windows(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    let Machine::Cuda(_) = model.machine else { return };
    let count = formula.statements.len();
    let channels = Vec::from_iter((0..count).map(|position| channels(formula, position)));
    if channels.iter().all(Option::is_none) {
        return;
    }
    let mut transposes = Transposes::default();
    for (mut statement, channels) in
        std::mem::take(&mut formula.statements).into_iter().zip(channels)
    {
        let (target, count) = (statement.target, statement.axes.len());
        match channels {
            None => formula.statements.push(statement),
            Some(Channels::Folded(var)) => {
                transposes.read_with_last(formula, &mut statement, var);
                formula.statements.push(statement);
                permute(formula, formula.statements.len() - 1, &[], &with_last(count, var));
            }
            Some(Channels::Kept([last_of_its_side, other])) => {
                transposes.read_with_last(formula, &mut statement, last_of_its_side);
                transposes.push(formula, statement, other);
            }
        }
        inherit(provenance, formula, target);
    }
    formula.remove_dead_statements();
}

/// The variables along which vectors run.
enum Channels {
    /// That of both operands.
    Folded(usize),
    /// One for each. The first already counts fastest among the rows or the columns.
    Kept([usize; 2]),
}

fn channels(formula: &mut Formula, position: usize) -> Option<Channels> {
    if formula.points(&formula.statements[position]) < FEWEST_POINTS {
        return None;
    }
    let product = Contraction::of(formula, position).filter(|it| it.groups.is_none())?;
    let statement = &formula.statements[position].clone();
    let [left, right] = [product.left, product.right].map(|it| Operand::of(formula, statement, it));
    let (left, right) =
        left.zip(right).filter(|(left, right)| left.has_windows || right.has_windows)?;
    let longest = |all: VarSet, own: &[&Operand]| {
        let fit =
            all.iter().filter(|&var| own.iter().all(|operand| operand.channels.contains(var)));
        fit.max_by_key(|&var| formula.exprs.most(statement.axes[var].extent))
    };
    if let Some(var) = longest(product.depth, &[&left, &right]) {
        return Some(Channels::Folded(var));
    }
    let vars = [longest(product.rows, &[&left])?, longest(product.columns, &[&right])?];
    let side = [product.rows, product.columns]
        .iter()
        .zip(vars)
        .position(|(all, var)| all.iter().next_back() == Some(var))?;
    Some(Channels::Kept([vars[side], vars[1 - side]]))
}

struct Operand {
    /// The variables that index a whole number of vectors by themselves, and nothing else.
    channels: VarSet,
    /// Whether it reads some element more than once.
    has_windows: bool,
}

impl Operand {
    /// `value` must be one read of 16-bit floats, with zeros around it.
    fn of(formula: &mut Formula, statement: &Statement, mut value: Expr) -> Option<Self> {
        let (vars, mut others) = (formula.exprs.vars(value), Vec::new());
        let is_whole = |&var: &usize| formula.exprs.divides(VECTOR, statement.axes[var].extent);
        let (whole, exprs) = (VarSet::from_iter(vars.iter().filter(is_whole)), &formula.exprs);
        while let Node::Select { condition, then, otherwise } = *exprs.node(value) {
            others.extend([condition, otherwise]);
            value = then;
        }
        let Node::Load { array, dtype, indices } = exprs.node(value) else { return None };
        let is_channel = |&var: &usize| {
            let mut along =
                indices.iter().chain(&others).filter(|&&it| exprs.vars(it).contains(var));
            along.next().is_some_and(|&it| exprs.as_var(it).is_some()) && along.next().is_none()
        };
        let slides = |&index: &Expr| exprs.vars(index).iter().count() > 1;
        let is_plain =
            dtype.size() == 2 && !indices.iter().chain(&others).any(|&it| exprs.reads_memory(it));
        is_plain.then(|| Self {
            channels: whole.iter().filter(is_channel).collect(),
            has_windows: indices.iter().any(slides)
                && formula.points_of(statement, vars) > formula.elements(*array),
        })
    }
}
