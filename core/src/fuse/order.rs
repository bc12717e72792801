//! Puts groups in the order in which they run, and decides which outputs overwrite their inputs.
//!
//! An overwrite waits for every other reader of the old value, every check and every native task, so a run that
//! fails has changed nothing. Where it cannot wait, the output gets a new buffer. An update of a window waits for the
//! other readers of its base too, which spares it a copy.

use std::collections::BTreeSet;

use super::members::Group;
use crate::base::IdVec;
use crate::index::{Action, ArrayId, Formula, Statement};

/// Returns the groups in order, and those of the `offered` pairs of output and input that are taken.
/// The `disposable` inputs need not outlast a failure.
pub fn order(
    formula: &Formula,
    groups: Vec<Group>,
    offered: &[(ArrayId, ArrayId)],
    disposable: &[ArrayId],
) -> (Vec<Group>, Vec<(ArrayId, ArrayId)>) {
    let statements =
        |group: usize| groups[group].members.iter().map(|&member| &formula.statements[member]);
    let mut writer = formula.arrays.map(|_| None);
    let mut readers: IdVec<ArrayId, BTreeSet<usize>> = formula.arrays.map(|_| BTreeSet::new());
    let mut reads = vec![BTreeSet::new(); groups.len()];
    for (group, reads) in reads.iter_mut().enumerate() {
        for statement in statements(group) {
            writer[statement.target] = Some(group);
            reads.extend(statement.reads(&formula.exprs));
        }
        reads.iter().for_each(|&array| _ = readers[array].insert(group));
    }
    let mut overwrites = vec![Vec::new(); groups.len()];
    for &(output, input) in offered {
        if let Some(group) =
            writer[output].filter(|&group| is_safe_within(formula, &groups[group], output, input))
        {
            overwrites[group].push((output, input));
        }
    }

    let comes_from_elsewhere =
        |group: usize, array: ArrayId| writer[array].is_some_and(|writer| writer != group);
    let mut waiting: Vec<_> = (0..groups.len())
        .map(|group| {
            reads[group].iter().filter(|&&array| comes_from_elsewhere(group, array)).count()
        })
        .collect();
    let priority = |group: usize| (groups[group].members[0], group);
    let mut ready: BTreeSet<_> =
        (0..groups.len()).filter(|&group| waiting[group] == 0).map(priority).collect();
    let mut checks = formula.statements.iter().filter(|statement| can_fail(statement)).count();
    let (mut sequence, mut taken) = (Vec::new(), Vec::new());
    while let Some(&earliest) = ready.first() {
        let can_overwrite = |group: usize, input: ArrayId| {
            (checks == 0 || disposable.contains(&input))
                && readers[input].iter().all(|&reader| reader == group)
        };
        let is_free = |&&(_, group): &&(usize, usize)| {
            let is_last_reader = |statement: &Statement| match statement.action {
                Action::Update { base, .. } => readers[base].len() == 1,
                _ => true,
            };
            overwrites[group].iter().all(|&(_, input)| can_overwrite(group, input))
                && statements(group).all(is_last_reader)
        };
        let (_, group) = ready.iter().find(is_free).copied().unwrap_or(earliest);
        taken.extend(overwrites[group].iter().filter(|&&(_, input)| can_overwrite(group, input)));

        ready.remove(&priority(group));
        sequence.push(group);
        reads[group].iter().for_each(|&array| _ = readers[array].remove(&group));
        for statement in statements(group) {
            checks -= usize::from(can_fail(statement));
            for &reader in &readers[statement.target] {
                waiting[reader] -= 1;
                ready.extend((waiting[reader] == 0).then(|| priority(reader)));
            }
        }
    }
    let mut groups = groups;
    (sequence.into_iter().map(|group| std::mem::take(&mut groups[group])).collect(), taken)
}

fn can_fail(statement: &Statement) -> bool {
    matches!(statement.action, Action::Check(_) | Action::Await(_))
}

/// Whether, inside `group`, each element of `input` is read only on the way to the same element of
/// `output`.
pub fn is_safe_within(formula: &Formula, group: &Group, output: ArrayId, input: ArrayId) -> bool {
    let statements: Vec<_> =
        group.members.iter().map(|&member| &formula.statements[member]).collect();
    let Some(writer) = statements.iter().position(|statement| statement.target == output) else {
        return false;
    };
    let (exprs, shape) = (&formula.exprs, formula.shape(input));
    if let Action::Update { base, .. } = statements[writer].action {
        let loads = exprs.loads(&statements[writer].roots());
        return base == input && loads.iter().all(|(array, _)| *array != input);
    }
    let is_in_place = |indices: &[_]| {
        indices
            .iter()
            .enumerate()
            .all(|(axis, &index)| shape[axis] == 1 || exprs.as_var(index) == Some(axis))
    };
    let is_harmless = |(place, statement): (usize, &&Statement)| {
        !statement.reads(exprs).contains(&input)
            || place <= writer
                && statement.action == Action::Define
                && statement.extents() == formula.arrays[input].extents
                && group.shared.iter().all(|axis| axis.axes[place] == axis.axes[writer])
                && exprs
                    .loads(&statement.roots())
                    .iter()
                    .all(|(array, indices)| *array != input || is_in_place(indices))
    };
    statements[writer].action == Action::Define && statements.iter().enumerate().all(is_harmless)
}
