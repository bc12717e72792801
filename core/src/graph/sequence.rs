//! Fixes the order of a graph's collectives, before fusion could change it.
//!
//! Ranks with different numbers of rows fuse differently, and one with none may find that nothing reads
//! a collective's result. All must still run the same collectives in the same order. So that order
//! follows from the collectives alone, and each is made to need the one before it.

use std::borrow::Cow;

use super::{Graph, Parallel, Step, ValueId};

impl Graph {
    pub fn communicates(&self) -> bool {
        self.steps.iter().any(|step| step.operation.communicates())
    }

    /// The steps that communicate, in the order in which they do.
    pub fn exchanges(&self) -> Vec<usize> {
        // A step's depth is the longest chain of collectives that ends in it.
        let (mut depths, mut exchanges) = (Vec::<usize>::new(), Vec::new());
        for (position, step) in self.steps.iter().enumerate() {
            let mut depth = producers(step).map(|producer| depths[producer]).max().unwrap_or(0);
            if step.operation.communicates() {
                depth += 1;
                let turn = match step.operation.parallel {
                    Some(Parallel::Reduction { turn }) => turn,
                    _ => 0,
                };
                exchanges.push((depth, turn, position));
            }
            depths.push(depth);
        }
        exchanges.sort_unstable();
        exchanges.into_iter().map(|(.., position)| position).collect()
    }

    /// The same work, with each exchange straight after what it needs, so that it starts early; and
    /// where each of its steps was before.
    ///
    /// Each exchange but the first has one more operand, and the graph may have one more output. Those
    /// only hold the chain together.
    pub fn sequenced(&self) -> (Cow<'_, Self>, Vec<usize>) {
        let (exchanges, count) = (self.exchanges(), self.steps.len());
        if exchanges.is_empty() {
            return (Cow::Borrowed(self), (0..count).collect());
        }
        // For each step, the first exchange that needs it.
        let mut due = vec![exchanges.len(); count];
        exchanges.iter().enumerate().for_each(|(turn, &step)| due[step] = turn);
        for (position, step) in self.steps.iter().enumerate().rev() {
            producers(step).for_each(|producer| due[producer] = due[producer].min(due[position]));
        }
        let (mut order, mut places) = (Vec::from_iter(0..count), vec![0; count]);
        order.sort_by_key(|&step| due[step]);
        (0..).zip(&order).for_each(|(place, &step)| places[step] = place);

        let moved = |id: &mut ValueId| {
            if let ValueId::Result { step, .. } = id {
                *step = places[*step as usize];
            }
        };
        let mut graph = self.clone();
        graph.steps = order.iter().map(|&step| self.steps[step].clone()).collect();
        graph.steps.iter_mut().flat_map(|step| &mut step.operands).for_each(moved);
        graph.outputs.iter_mut().for_each(moved);
        let mut link = None;
        for step in exchanges.into_iter().map(|step| places[step]) {
            graph.steps[step as usize].operands.extend(link);
            link = Some(ValueId::Result { step, result: 0 });
        }
        graph.outputs.extend(link.filter(|last| !graph.outputs.contains(last)));
        (Cow::Owned(graph), order)
    }
}

fn producers(step: &Step) -> impl Iterator<Item = usize> {
    step.operands.iter().filter_map(|operand| match *operand {
        ValueId::Result { step, .. } => Some(step as usize),
        ValueId::Leaf(_) => None,
    })
}
