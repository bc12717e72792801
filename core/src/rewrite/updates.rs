//! Puts the readers of an array before its update, wherever they do not need the result.
//!
//! Fusion keeps that order, so the update finds its base spent and writes only its window.

use std::collections::BTreeSet;

use super::whole::Whole;
use crate::index::Action;
use crate::plan::cost::model::Model;

pub fn read_before_updates(Whole { formula, .. }: &mut Whole, _: &Model) {
    let statements = &formula.statements;
    let base_of = |position: usize| match statements[position].action {
        Action::Update { base, .. } => Some(base),
        _ => None,
    };
    if (0..statements.len()).all(|position| base_of(position).is_none()) {
        return;
    }
    let reads = Vec::from_iter(statements.iter().map(|it| it.reads(&formula.exprs)));
    let (mut readers, mut is_made) =
        (formula.arrays.map(|_| BTreeSet::new()), formula.arrays.map(|_| false));
    for (position, statement) in statements.iter().enumerate() {
        is_made[statement.target] = true;
        reads[position].iter().for_each(|&array| _ = readers[array].insert(position));
    }
    let mut waiting =
        Vec::from_iter(reads.iter().map(|own| own.iter().filter(|&&it| is_made[it]).count()));
    let mut ready = BTreeSet::from_iter((0..statements.len()).filter(|&it| waiting[it] == 0));
    let mut sorted = Vec::with_capacity(statements.len());
    while let Some(&earliest) = ready.first() {
        let is_free = |&at: &usize| base_of(at).is_none_or(|base| readers[base].len() == 1);
        let position = ready.iter().copied().find(is_free).unwrap_or(earliest);
        ready.remove(&position);
        reads[position].iter().for_each(|&array| _ = readers[array].remove(&position));
        for &reader in &readers[statements[position].target] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(reader));
        }
        sorted.push(statements[position].clone());
    }
    formula.statements = sorted;
}
