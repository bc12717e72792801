//! Computes a convolution of three taps with fewer multiplications: 4 for two results along an axis, in place of 6.
//!
//! Along two axes that is 16 matrix products for 36. This is Winograd's F(2, 3), which rounds about as the plain sum does.
//! Larger tiles would save more, but they lose a digit. The gradient of the filters is the same identity, transposed.

mod find;
mod transforms;
mod write;

use super::reorder::Uses;
use super::weights::Weights;
use super::whole::{Whole, inherit};
use crate::index::{Action, ArrayId, Formula, inlining};
use crate::plan::Machine;
use crate::plan::cost::model::Model;
use find::Convolution;

pub fn share_multiplications(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    // A GPU has multiplications to spare.
    let Machine::Cpu(_) = model.machine else { return };
    let (weights, mut done) = (Weights::of(formula, provenance), Vec::new());
    for mut statement in std::mem::take(&mut formula.statements) {
        if let Some(convolution) = Convolution::of(formula, &statement, &weights, model) {
            let written;
            (statement, written) = write::in_tiles(formula, &statement, &convolution);
            inherit(provenance, formula, statement.target);
            // What reads the result has other tiles, and would draw the last of these statements away from the rest.
            let own = formula.arrays.ids().rev().take_while(|&array| array >= written.products);
            own.for_each(|array| provenance[array].is_run = true);
            done.push((statement.target, written));
        }
        formula.statements.push(statement);
    }
    if !done.is_empty() {
        keep_channels_last(formula, &done);
    }
}

/// Lets the maps that follow a convolution read its result as it lies, and takes one that only leads to the next
/// convolution into the copy that that one makes.
fn keep_channels_last(formula: &mut Formula, done: &[(ArrayId, write::Written)]) {
    let uses = Uses::of(formula);
    let inline = |formula: &mut Formula, array: ArrayId| {
        let Formula { exprs, arrays, statements, .. } = formula;
        let definition = statements[uses.writers[array].expect("it is movable")].clone();
        for &reader in &uses.readers[array] {
            statements[reader].map_roots(inlining(exprs, arrays, &definition));
        }
    };
    let is_map = |formula: &Formula, at: usize| formula.statements[at].action == Action::Define;
    for &(result, _) in done {
        if uses.is_movable(formula, result)
            && uses.readers[result].iter().all(|&at| is_map(formula, at))
        {
            inline(formula, result);
        }
    }
    for (_, written) in done {
        let copy = uses.writers[written.data].expect("it has just been written");
        let [source] = formula.statements[copy].reads(&formula.exprs)[..] else { continue };
        let is_last = |read: &ArrayId| {
            2 * formula.elements(*read) < formula.elements(source)
                || done.iter().any(|it| it.1.result == *read)
        };
        let follows = |at: usize| {
            is_map(formula, at) && formula.statements[at].reads(&formula.exprs).iter().all(is_last)
        };
        if uses.is_movable(formula, source)
            && uses.readers[source] == [copy]
            && uses.writers[source].is_some_and(follows)
        {
            inline(formula, source);
        }
    }
    formula.remove_dead_statements();
}
