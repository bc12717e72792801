//! What a task is, for those who watch a program run.

use crate::fuse::Kernel;
use crate::graph::Blame;
use crate::index::{Action, Formula, Statement};

pub struct Moment {
    pub name: String,
    /// The operators that it works for, with a prime for each time they were differentiated.
    pub operators: Vec<(String, Blame)>,
    /// Arithmetic operations, counted in the formulas. Points that a guard skips are counted too.
    pub operations: u64,
    /// The least traffic that it could cause: each element that it uses, once.
    pub bytes: u64,
}

impl Moment {
    pub(super) fn of_copy(bytes: usize, maker: (String, Blame)) -> Self {
        let name = "copy".to_owned();
        Self { name, operators: vec![maker], operations: 0, bytes: 2 * bytes as u64 }
    }

    pub(super) fn of_native(formula: &Formula, maker: (String, Blame)) -> Self {
        let slots = formula.inputs.iter().chain(&formula.outputs);
        let bytes = slots.map(|&slot| formula.type_of(slot).bytes() as u64).sum();
        Self { name: "native task".to_owned(), operators: vec![maker], operations: 0, bytes }
    }

    /// The first invocation of a kernel is credited with all of its work.
    pub(super) fn of_launch(
        (position, kernel): (usize, &Kernel),
        invocation: usize,
        operators: Vec<(String, Blame)>,
    ) -> Self {
        let (formula, name) = (&kernel.formula, format!("kernel {position}.{invocation}"));
        if invocation > 0 {
            return Self { name, operators, operations: 0, bytes: 0 };
        }
        let each = formula.statements.iter().map(|statement| operations(formula, statement));
        Self {
            name,
            operators,
            operations: each.fold(0, u64::saturating_add),
            bytes: bytes(formula),
        }
    }

    /// The name, and the operators.
    pub fn label(&self) -> String {
        let mut operators: Vec<_> = self.operators.iter().map(|(name, _)| name.as_str()).collect();
        operators.dedup();
        format!("{}: {}", self.name, operators.join(", "))
    }
}

fn operations(formula: &Formula, statement: &Statement) -> u64 {
    let (exprs, points) = (&formula.exprs, formula.points(statement));
    let nodes =
        exprs.reachable(&[statement.value]).into_iter().filter(|&node| exprs.cost(node) > 0);
    let adds = matches!(statement.action, Action::Reduce(_) | Action::Scatter { .. });
    let each = nodes.map(|node| formula.points_of(statement, exprs.vars(node)));
    each.fold(points * usize::from(adds), usize::saturating_add) as u64
}

fn bytes(formula: &Formula) -> u64 {
    let mut touched = formula.arrays.map(|_| 0usize);
    for statement in &formula.statements {
        for (array, indices) in formula.exprs.loads(&statement.roots()) {
            let points = formula.points_of(statement, formula.exprs.vars_of(&indices));
            touched[array] = touched[array].saturating_add(points);
        }
        touched[statement.target] = match statement.action {
            Action::Update { .. } => formula.points(statement),
            _ => usize::MAX,
        };
    }
    let size =
        |&array| touched[array].min(formula.elements(array)) * formula.arrays[array].dtype.size();
    formula.inputs.iter().chain(&formula.outputs).map(size).sum::<usize>() as u64
}
