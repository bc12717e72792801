//! Puts the channels last in an array whose last axis is indexed by data, or by coordinates that are floats.
//!
//! Sampling `x[n, c, row[i], column[i]]` gathers every element by itself, and its gradient scatters them so.
//! In a transposed copy, each sample is a run of channels, which a CPU moves as vectors.

use rustc_hash::FxHashMap;

use super::reorder::{Uses, accesses, move_last};
use super::transposes::{Transposes, misplaced};
use super::whole::{Whole, inherit};
use crate::base::Kind;
use crate::index::{Action, Contraction, Expr, Formula};
use crate::plan::Machine;
use crate::plan::cost::arithmetic::GATHER;
use crate::plan::cost::model::Model;

/// In simple vector operations: to transpose a vector's worth of an array, with its trip through memory.
const TRANSPOSITION: f64 = 6.0;

pub fn put_channels_last(Whole { formula, provenance, .. }: &mut Whole, model: &Model) {
    if !matches!(model.machine, Machine::Cpu(_)) {
        return;
    }
    let count = formula.statements.len();
    let mut channels = Vec::from_iter((0..count).map(|position| channel(formula, position, model)));
    if channels.iter().all(Option::is_none) {
        return;
    }
    move_temporaries(formula, &mut channels);
    let mut transposes = Transposes::default();
    for (statement, channel) in std::mem::take(&mut formula.statements).into_iter().zip(channels) {
        let target = statement.target;
        match channel {
            Some(var) => transposes.push(formula, statement, var),
            None => formula.statements.push(statement),
        }
        inherit(provenance, formula, target);
    }
    formula.remove_dead_statements();
}

/// The variable along which a statement had better run its vectors, in transposed arrays.
fn channel(formula: &mut Formula, position: usize, model: &Model) -> Option<usize> {
    let statement = &formula.statements[position];
    if !matches!(statement.action, Action::Define | Action::Reduce(_) | Action::Scatter { .. }) {
        return None;
    }
    let (domain, accesses) = (formula.domain(statement), accesses(formula, position));
    let (statement, exprs) = (&formula.statements[position], &formula.exprs);
    let is_gathered = |indices: &[Expr]| {
        let is_irregular = |node| {
            (exprs.reads_memory(node) || exprs.kind(node) == Kind::Float)
                && !exprs.vars(node).is_empty()
        };
        indices.last().is_some_and(|&last| exprs.reachable(&[last]).into_iter().any(is_irregular))
    };
    let gathers = Vec::from_iter(accesses.iter().filter(|(_, indices)| is_gathered(indices)));
    let gain = |var: usize| {
        let is_plain = |indices: &[Expr]| {
            let mut along = indices.iter().filter(|&&index| exprs.vars(index).contains(var));
            along.next().is_none_or(|&index| exprs.as_var(index).is_some())
                && along.next().is_none()
        };
        let mut moved = FxHashMap::default();
        for (array, indices) in &accesses {
            is_plain(indices).then_some(())?;
            moved.extend(
                misplaced(formula, indices, var)
                    .map(|axis| ((*array, axis), formula.elements(*array))),
            );
        }
        let spared =
            gathers.iter().filter(|(_, indices)| misplaced(formula, indices, var).is_some());
        let spared =
            spared.map(|(_, indices)| formula.points_of(statement, exprs.vars_of(indices)) as f64);
        let gain = GATHER * spared.sum::<f64>()
            - TRANSPOSITION * moved.values().map(|&it| it as f64).sum::<f64>();
        (gain / model.lanes > model.launch_in_work()).then_some(var)
    };
    let var = (0..domain.len())
        .rev()
        .filter(|&var| !gathers.is_empty() && domain[var] as f64 >= model.lanes)
        .find_map(gain)?;
    // A product packs its operands anyway.
    Contraction::of(formula, position).is_none().then_some(var)
}

/// Spares the copy of each temporary that only such statements read, and products, which take any order.
fn move_temporaries(formula: &mut Formula, channels: &mut [Option<usize>]) {
    let uses = Uses::of(formula);
    for position in 0..channels.len() {
        while let Some(var) = channels[position]
            && let Some((array, axis)) =
                accesses(formula, position).into_iter().find_map(|(array, indices)| {
                    let axis = misplaced(formula, &indices, var)
                        .filter(|_| uses.is_movable(formula, array))?;
                    let mut agrees = |&reader: &usize| match channels[reader] {
                        Some(var) => accesses(formula, reader).iter().all(|(other, at)| {
                            *other != array || formula.exprs.as_var(at[axis]) == Some(var)
                        }),
                        None => Contraction::of(formula, reader).is_some(),
                    };
                    let all_agree = uses.readers[array].iter().all(&mut agrees);
                    let writer = uses.writers[array]?;
                    let is_free = formula.statements[writer].action != Action::Recur
                        && channels[writer].is_none_or(|own| own == axis);
                    (all_agree && is_free).then_some((array, axis))
                })
        {
            move_last(formula, &uses, array, axis);
            let own = uses.writers[array].and_then(|writer| channels[writer].as_mut());
            own.into_iter().for_each(|var| *var = formula.rank(array) - 1);
        }
    }
}
