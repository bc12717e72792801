//! Stores integer temporaries in 8 or 32 bits where their bounds allow. Arithmetic on them then fits
//! 32 bits too, and fills whole vectors.

use super::whole::Whole;
use crate::base::DType;
use crate::index::{Action, Formula, Interval, replacing_reads};
use crate::plan::cost::model::Model;

pub fn narrow_integers(Whole { formula, .. }: &mut Whole, _: &Model) {
    let Formula { exprs, arrays, statements, outputs, .. } = formula;
    let mut keeps_type = arrays.map(|_| false);
    let needed_whole = statements.iter().flat_map(|statement| statement.needs_whole());
    outputs.iter().chain(needed_whole).for_each(|&array| keeps_type[array] = true);
    let mut any = false;
    for statement in statements {
        if any {
            statement.map_roots(replacing_reads(exprs, |exprs, array, indices| {
                Some(exprs.load(array, arrays[array].dtype, indices))
            }));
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
