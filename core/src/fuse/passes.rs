//! Puts the statements of each [pass](Pass) in the place of its token, as one group.

use super::members::Group;
use crate::index::Action;
use crate::rewrite::{Pass, Whole};

pub fn restore(Whole { formula, passes, .. }: &mut Whole, mut groups: Vec<Group>) -> Vec<Group> {
    if passes.is_empty() {
        return groups;
    }
    let (mut positions, mut walking) = (Vec::new(), Vec::new());
    for statement in std::mem::take(&mut formula.statements) {
        let first = formula.statements.len();
        if let Some(Pass { statements, shared }) = passes.get(&statement.target) {
            formula.statements.extend_from_slice(statements);
            let members = Vec::from_iter(first..formula.statements.len());
            walking.push(Group { members, shared: shared.clone() });
            positions.push(None);
        } else if matches!(&statement.action, Action::Await(it) if it.iter().any(|it| passes.contains_key(it)))
        {
            positions.push(None);
        } else {
            formula.statements.push(statement);
            positions.push(Some(first));
        }
    }
    for group in &mut groups {
        group.members = group.members.iter().filter_map(|&member| positions[member]).collect();
    }
    groups.retain(|group| !group.members.is_empty());
    groups.into_iter().chain(walking).collect()
}
