//! The tangents that agree with a `backward` block.
//!
//! Such a block is linear in the outputs' gradients, so its own backward with respect to those is its transpose.

use rustc_hash::FxHashSet;

use super::TangentRequest;
use crate::index::{
    Action, ArrayId, Formula, GradientRequest, Memo, Node, Operand, Statement, differentiate,
};

/// What the inputs whose gradients were written add to the outputs' tangents.
pub struct Transposed {
    /// It has the forward's arrays, and only the statements that come after the forward's.
    pub formula: Formula,
    /// The tangents that it reads.
    pub inputs: Vec<(ArrayId, Operand)>,
    /// One for each output.
    pub shares: Vec<Option<ArrayId>>,
}

impl Transposed {
    pub fn of(forward: &Formula, trainable: &[bool], request: &TangentRequest) -> Self {
        let is_written = |input| forward.written.of_inputs.iter().any(|&(of, _)| of == input);
        let inputs = forward.inputs.iter().zip(&request.given);
        let wanted = Vec::from_iter(inputs.map(|(&input, &given)| given && is_written(input)));
        let moved = Vec::from_iter((0..wanted.len()).filter(|&position| wanted[position]));
        let mut shares = vec![None; forward.outputs.len()];
        if moved.is_empty() {
            let (exprs, arrays) = (forward.exprs.clone(), forward.arrays.clone());
            let formula = Formula { exprs, arrays, ..Formula::default() };
            return Self { formula, inputs: Vec::new(), shares };
        }

        let given = request.wanted.clone();
        let mut backward = differentiate(forward, trainable, &GradientRequest { given, wanted });
        let (mut seeds, mut wanted) = (Vec::new(), Vec::new());
        for (&input, operand) in backward.formula.inputs.iter().zip(&backward.operands) {
            wanted.push(matches!(operand, Operand::OutputGradient(_)));
            if let Operand::OutputGradient(output) = *operand {
                seeds.push((output, input));
            }
        }
        backward.formula.attach(seeds.iter().map(|&(_, seed)| seed).collect());
        let (given, trainable) = (vec![true; moved.len()], vec![false; moved.len()]);
        let twice =
            differentiate(&backward.formula, &trainable, &GradientRequest { given, wanted });

        let mut formula = twice.formula;
        let operands = formula.inputs.iter().zip(twice.operands);
        let inputs = operands.filter_map(|(&input, operand)| match operand {
            Operand::OutputGradient(at) => Some((input, Operand::InputTangent(moved[at]))),
            _ => None,
        });
        let inputs = inputs.collect();
        let own = FxHashSet::from_iter(forward.statements.iter().map(|it| it.target));
        formula.statements.retain(|statement| !own.contains(&statement.target));
        for (position, (output, target)) in seeds.into_iter().enumerate() {
            shares[output] = Some(formula.outputs[position]);
            // Any value would do for a gradient that a condition still reads.
            let (axes, guard) = (formula.axes_of(target), formula.exprs.bool(true));
            let (action, value) = (Action::Define, formula.exprs.float(0.0));
            formula.statements.insert(0, Statement { target, axes, action, guard, value });
        }
        Self { formula, inputs, shares }
    }
}

impl Formula {
    /// Drops `detach` around whatever is made from `arrays`, where it would cut a term out of the transpose.
    fn attach(&mut self, mut arrays: FxHashSet<ArrayId>) {
        let Self { exprs, statements, .. } = self;
        for statement in statements {
            if statement.reads(exprs).iter().any(|array| arrays.contains(array)) {
                arrays.insert(statement.target);
                statement.value =
                    exprs.rewrite(statement.value, &mut Memo::default(), &mut |exprs, node| {
                        let Node::Detach(value) = *node else { return None };
                        let mut reads = exprs.loads(&[value]).into_iter();
                        reads.any(|(array, _)| arrays.contains(&array)).then_some(value)
                    });
            }
        }
    }
}
