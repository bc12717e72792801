//! What each value is for, found from the outputs backwards.

use optask::DType;

use crate::run::{Graph, Slot, Use};

#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// Whether any output depends on it.
    pub is_needed: bool,
    /// Whether the gradient of some output reaches it.
    pub has_gradient: bool,
    /// Whether it holds integers or truth values from which a setting is made.
    pub feeds_setting: bool,
    /// Whether a node that may run on the device reads its elements.
    pub is_operand: bool,
    pub is_literal: bool,
    pub is_statistic: bool,
}

/// The demand on each slot. The steps that no output needs are removed.
pub fn of(main: &mut Graph, types: &[Option<DType>]) -> Vec<Demand> {
    let mut walk = Walk { demands: vec![Demand::default(); types.len()], types };
    walk.graph(main, Demand { has_gradient: true, ..Demand::default() });
    walk.demands
}

struct Walk<'a> {
    demands: Vec<Demand>,
    types: &'a [Option<DType>],
}

impl Walk<'_> {
    fn graph(&mut self, graph: &mut Graph, on_outputs: Demand) {
        graph.outputs.iter().for_each(|&slot| self.read(slot, Use::Data, on_outputs));
        graph.steps.reverse();
        graph.steps.retain_mut(|step| {
            let outputs = step.outputs.iter().flatten().map(|&slot| self.demands[slot]);
            let any = |has: fn(Demand) -> bool| outputs.clone().any(has);
            let demand = Demand {
                is_needed: any(|it| it.is_needed),
                has_gradient: any(|it| it.has_gradient),
                feeds_setting: any(|it| it.feeds_setting),
                ..Demand::default()
            };
            if demand.is_needed {
                step.feeds_setting = demand.feeds_setting;
                step.bodies.iter_mut().for_each(|body| self.graph(body, demand));
                step.inputs.iter().flatten().for_each(|&(slot, how)| self.read(slot, how, demand));
            }
            demand.is_needed
        });
        graph.steps.reverse();
    }

    /// `slot` is read to make results on which there is the demand `after`.
    fn read(&mut self, slot: Slot, how: Use, after: Demand) {
        let (demand, is_float) = (&mut self.demands[slot], self.types[slot].map(DType::is_float));
        let is_data = matches!(how, Use::Data | Use::Literal);
        demand.is_needed = true;
        demand.has_gradient |= is_data && after.has_gradient && is_float != Some(false);
        demand.feeds_setting |=
            (how == Use::Setting || is_data && after.feeds_setting) && is_float == Some(false);
        demand.is_operand |= is_data && !after.feeds_setting || how == Use::Statistic;
        demand.is_literal |= how == Use::Literal;
        demand.is_statistic |= how == Use::Statistic;
    }
}
