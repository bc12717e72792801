//! Computes once a dear function that two statements of a kernel would each compute.
//!
//! The backward of `s = cap * tanh(raw / cap)` needs that `tanh` both for `s` and for its slope, and that of
//! a softmax needs the exponentials that its forward has summed.

use crate::index::{Action, Expr, Memo, Statement, demand};
use crate::plan::Kernel;
use crate::plan::cost::arithmetic::STORE_AND_LOAD;

pub fn share_dear_functions(kernel: &mut Kernel) {
    while let Some((function, users)) = repeated_function(kernel) {
        let formula = &mut kernel.formula;
        let first = formula.statements[users[0]].clone();
        let name = format!("{}.shared", formula.arrays[first.target].name);
        let target = formula.declare(&name, formula.exprs.dtype(function), first.extents());
        let mut memo = Memo::from_iter([(function, formula.load_in_place(target))]);
        for at in users {
            let value = &mut formula.statements[at].value;
            *value = formula.exprs.rewrite(*value, &mut memo, &mut |_, _| None);
        }
        let conditions = demand(formula, target, &users);
        let is_used = formula.exprs.all(conditions);
        let value = formula.exprs.guarded(is_used, function);
        let (action, guard) = (Action::Define, formula.exprs.bool(true));
        formula.statements.insert(users[0], Statement { target, action, guard, value, ..first });
        kernel.shared.iter_mut().for_each(|axis| axis.axes.insert(users[0], axis.axes[users[0]]));
    }
}

/// The outermost dear function that a statement and a later definition over the same points have, and their positions.
fn repeated_function(Kernel { formula, shared, .. }: &Kernel) -> Option<(Expr, [usize; 2])> {
    let (exprs, statements) = (&formula.exprs, &formula.statements);
    /// The terms of a sum take a tile of their own, which must stay in the cache.
    const MOST_TERMS: usize = 1 << 16;
    let shared_points = shared.iter().map(|axis| axis.extent).product::<usize>();
    let can_share = |at: usize| match statements[at].action {
        Action::Define => true,
        // A range leaves out terms that a tile would hold.
        Action::Reduce(_) => {
            exprs
                .vars(statements[at].guard)
                .iter()
                .all(|axis| axis < formula.rank(statements[at].target))
                && formula.points(&statements[at]) <= MOST_TERMS.saturating_mul(shared_points)
        }
        _ => false,
    };
    let dear_functions = |(at, statement): (usize, &Statement)| {
        let mut nodes = exprs.reachable(&[statement.value]);
        nodes.retain(|&node| {
            exprs.cost(node) as f64 > 2.0 * STORE_AND_LOAD
                && exprs.vars(node) == exprs.vars(statement.value)
        });
        if can_share(at) { nodes } else { Vec::new() }
    };
    let functions = Vec::from_iter(statements.iter().enumerate().map(dear_functions));
    let pairs =
        (0..statements.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    // Neighbours share a loop nest, and so their values.
    let is_apart = |&[first, second]: &[usize; 2]| {
        statements[second].action == Action::Define
            && statements[first..second].iter().any(|between| between.action != Action::Define)
    };
    pairs.filter(is_apart).find_map(|[first, second]| {
        let function = functions[first].iter().rfind(|it| functions[second].contains(it))?;
        let are_alike = statements[first].extents() == statements[second].extents()
            && shared.iter().all(|axis| axis.axes[first] == axis.axes[second]);
        are_alike.then_some((*function, [first, second]))
    })
}
