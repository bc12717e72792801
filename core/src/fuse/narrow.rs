//! Stores integer temporaries in 8 or 32 bits where their bounds allow. Arithmetic on them then fits
//! 32 bits too, and fills whole vectors.

use crate::base::DType;
use crate::index::{Action, Formula, Interval, Memo, Node};

pub fn narrow_integers(formula: &mut Formula) {
    let Formula { exprs, arrays, statements, outputs, .. } = formula;
    let mut keeps_type = arrays.map(|_| false);
    let needed_whole = statements.iter().flat_map(|statement| statement.needs_whole());
    outputs.iter().chain(needed_whole).for_each(|&array| keeps_type[array] = true);
    let (mut memo, mut any) = (Memo::default(), false);
    for statement in statements {
        if any {
            statement.map_roots(|root| {
                exprs.rewrite(root, &mut memo, &mut |exprs, node| match node {
                    Node::Load { array, indices, .. } => {
                        Some(exprs.load(*array, arrays[*array].dtype, indices))
                    }
                    _ => None,
                })
            });
        }
        let array = &mut arrays[statement.target];
        let fits = |&dtype: &DType| exprs.bounds(statement.value).within(Interval::of(dtype));
        if statement.action == Action::Define
            && array.dtype == DType::I64
            && !keeps_type[statement.target]
            && let Some(narrow) = [DType::U8, DType::I32].into_iter().find(fits)
        {
            (array.dtype, any) = (narrow, true);
        }
    }
}
