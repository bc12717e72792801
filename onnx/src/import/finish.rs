//! Does once what every call would do alike.

use std::collections::HashSet;
use std::sync::Arc;

use optask::Result;

use super::demands::Demand;
use crate::run::{Frame, Graph, Program, Slot, Step, Value};

pub fn finish(program: &mut Program, demands: &[Demand]) -> Result<()> {
    let (frame, mut folded) = (Frame::new(&program.constants, None), Vec::new());
    fold(&mut program.main, &frame, &mut folded);
    folded.into_iter().for_each(|(slot, value)| program.constants[slot] = Some(value));
    for (constant, demand) in program.constants.iter_mut().zip(demands) {
        if let Some(Value::Known(array)) = constant
            && demand.is_operand
            && array.elements.len() > 1
        {
            Arc::make_mut(array).uploaded = Some(array.upload()?);
        }
    }
    mark_last_reads(&mut program.main);
    Ok(())
}

/// Removes the steps that the host can compute from constants. One that fails stays, since no call may reach it.
fn fold(graph: &mut Graph, frame: &Frame<'_>, folded: &mut Vec<(Slot, Value)>) {
    graph.steps.retain_mut(|step| {
        step.bodies.iter_mut().for_each(|body| fold(body, frame, folded));
        let is_known = |&(slot, _): &(Slot, _)| matches!(frame.get(slot), Some(Value::Known(_)));
        if !step.bodies.is_empty() || !step.inputs.iter().flatten().all(is_known) {
            return true;
        }
        step.is_being_folded = true;
        let results = frame.apply(step).ok();
        step.is_being_folded = false;
        let Some(results) = results.filter(|all| all.iter().all(|it| it.known().is_some())) else {
            return true;
        };
        for (slot, value) in step.outputs.iter().zip(results) {
            slot.iter().for_each(|&slot| frame.set(slot, Some(value.clone())));
            folded.extend(slot.map(|slot| (slot, value)));
        }
        false
    });
}

/// A tensor that is still held could be stored by a program that only passes through it.
fn mark_last_reads(graph: &mut Graph) {
    let outputs = graph.steps.iter().flat_map(|step| step.outputs.iter().flatten());
    let mut held: HashSet<Slot> = outputs.copied().collect();
    graph.outputs.iter().for_each(|output| _ = held.remove(output));
    for step in graph.steps.iter_mut().rev() {
        let mut slots = Vec::from_iter(step.outputs.iter().flatten().copied());
        reads(step, &mut slots);
        step.last_reads = slots.into_iter().filter(|slot| held.remove(slot)).collect();
        step.bodies.iter_mut().for_each(mark_last_reads);
    }
}

fn reads(step: &Step, slots: &mut Vec<Slot>) {
    slots.extend(step.inputs.iter().flatten().map(|&(slot, _)| slot));
    for body in &step.bodies {
        slots.extend(&body.outputs);
        body.steps.iter().for_each(|step| reads(step, slots));
    }
}
