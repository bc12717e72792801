//! Takes apart an equation that has more points or indices than one statement may.

use std::collections::BTreeMap;

use super::{Labels, in_one_statement};
use crate::base::{DType, Error, Result, element_count};
use crate::index::VarSet;
use crate::tensor::Tensor;

/// The extent of each label, which is not 1 if any of its axes says otherwise.
fn extents<'a>(labels: &'a Labels, operands: &[&Tensor]) -> BTreeMap<&'a String, usize> {
    let mut extents = BTreeMap::new();
    for (label, &own) in
        labels.iter().zip(operands).flat_map(|(own, it)| own.iter().zip(it.shape()))
    {
        let known = extents.entry(label).or_insert(own);
        *known = if *known == 1 { own } else { *known };
    }
    extents
}

pub fn is_too_large(labels: &Labels, operands: &[&Tensor]) -> bool {
    operands.len() > 2 && {
        let shape = Vec::from_iter(extents(labels, operands).into_values());
        shape.len() > VarSet::MAX_AXES || element_count(&shape).is_none()
    }
}

/// Multiplies two operands at a time: of those that share a label, the two whose product frees the most memory.
#[track_caller]
pub fn contract(labels: Labels, operands: &[&Tensor]) -> Result<Tensor> {
    let (extents, dtype) = (extents(&labels, operands), operands[0].dtype());
    if let Some(other) = operands.iter().find(|it| it.dtype() != dtype) {
        return Err(Error::invalid(
            "einsum",
            format!("its operands hold both {dtype} and {}", other.dtype()),
        ));
    }
    // The products on the way are no more rounded than those inside one operator.
    let exact = if dtype.is_float() && dtype.size() == 2 { DType::F32 } else { dtype };
    let mut tensors = Vec::new();
    for operand in operands {
        tensors.push(operand.cast(exact)?);
    }
    let size = |own: &[String]| own.iter().map(|label| extents[label] as f64).product::<f64>();
    let mut open = labels.clone();
    while tensors.len() > 2 {
        let pairs = (0..tensors.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        let priced = pairs.map(|[a, b]| {
            let (kept, is_outer) =
                (kept(&open, [a, b]), !open[a].iter().any(|it| open[b].contains(it)));
            (is_outer, size(&kept) - size(&open[a]) - size(&open[b]), [a, b], kept)
        });
        let best = priced.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (.., [a, b], kept) = best.expect("there is a pair");
        let (right, own) = (tensors.remove(b), open.remove(b));
        let left = std::mem::replace(&mut open[a], kept.clone());
        tensors[a] = in_one_statement(vec![left, own, kept], &[&tensors[a], &right])?;
    }
    in_one_statement(open, &[&tensors[0], &tensors[1]])?.cast(dtype)
}

/// The labels of a `pair` that another operand or the result has, once each.
fn kept(labels: &Labels, pair: [usize; 2]) -> Vec<String> {
    let mut kept = Vec::new();
    for label in pair.iter().flat_map(|&at| &labels[at]) {
        let is_needed =
            (0..labels.len()).any(|at| !pair.contains(&at) && labels[at].contains(label));
        if is_needed && !kept.contains(label) {
            kept.push(label.clone());
        }
    }
    kept
}
