//! Operations that run a hand-written task. Their formulas declare the operands and results, and
//! have no statements.

use std::sync::Arc;

use super::Operation;
use super::operation::{Derived, Key, call_words};
use super::recipe::Instance;
use crate::base::{DType, Result, Shape, Site, TensorType};
use crate::index::{GradientRequest, Operand};
use crate::task::binding::{Bindings, ValueId};
use crate::task::definition::{ArgumentValue, Definition, Role};
use crate::task::native::{NativeCall, NativeTask};
use crate::task::resolve::{Resolved, resolve_with_shapes};

/// The types of the tensors in the slots that `chosen` picks, in declared order.
fn tensors(
    definition: &Definition,
    call: &Resolved,
    chosen: impl Fn(Role) -> bool,
) -> Vec<TensorType> {
    let slots = definition.tensors.iter().zip(&call.tensors).filter(|(slot, _)| chosen(slot.role));
    slots.flat_map(|(_, members)| members.iter().cloned()).collect()
}

fn numbered(id: fn(usize) -> ValueId, types: Vec<TensorType>) -> Vec<(ValueId, TensorType)> {
    types.into_iter().enumerate().map(|(position, ty)| (id(position), ty)).collect()
}

impl Operation {
    fn of_task(task: NativeTask, order: usize) -> Self {
        let name = task.definition.name;
        let [mut inputs, outputs] = [&task.inputs, &task.outputs]
            .map(|all| Vec::from_iter(all.iter().map(|it| it.1.clone())));
        let precision = DType::precision_of(inputs.iter().chain(&outputs).map(|ty| ty.dtype));
        for (argument, value) in task.definition.arguments.iter().zip(&task.arguments) {
            let scalars = value.iter().filter(|_| argument.dynamic);
            inputs.extend(scalars.map(|_| TensorType::new(argument.kind.dtype(precision), &[])));
        }
        let like =
            |output: usize, _| inputs.iter().position(|it| it.shape == outputs[output].shape);
        let instance = Instance::of_slots(
            (name, std::ptr::from_ref(task.definition).addr()),
            [&inputs, &outputs],
            false,
            like,
        );
        Self::new(name, order, instance.formula(), instance).with_task(task)
    }

    /// The forward of a native operator. `shapes` has those of each output slot that declares none.
    pub fn native(
        definition: &'static Definition,
        types: &[Vec<TensorType>],
        arguments: &[ArgumentValue],
        shapes: &[Vec<Shape>],
        code: NativeCall,
        site: Site,
    ) -> Result<Arc<Self>> {
        let slots: Vec<_> = types.iter().map(Vec::as_slice).collect();
        let mut words = call_words(definition, &slots, |ty| ty, arguments);
        words.extend(
            [code.forward.scratch, code.backward.map_or(0, |entry| entry.scratch)]
                .map(|bytes| bytes as u64),
        );
        let key = Key::Native(
            std::ptr::from_ref(definition).addr(),
            words,
            shapes.to_vec(),
            code.settings.clone(),
        );
        Self::cached(key, || {
            let call = resolve_with_shapes(definition, types, arguments, shapes, site)?;
            let bindings = Bindings::of_call(definition, call.tensors.iter().map(Vec::len))?;
            let task = NativeTask {
                definition,
                entry: code.forward,
                call: code,
                binding: bindings.forward.clone(),
                arguments: arguments.to_vec(),
                inputs: numbered(
                    ValueId::Operand,
                    tensors(definition, &call, |role| role != Role::Output),
                ),
                outputs: numbered(
                    ValueId::Result,
                    tensors(definition, &call, |role| role == Role::Output),
                ),
            };
            Ok(Self::of_task(task, 0).bound(definition, call, bindings))
        })
    }

    /// The backward task gets every gradient that its binding names. The wanted ones come first among
    /// the results, and the others are never read.
    pub(super) fn native_backward(
        &self,
        forward: &NativeTask,
        request: &GradientRequest,
    ) -> Result<Derived, &'static str> {
        let Some(Bindings { backward: binding, .. }) = &self.bindings else {
            return Err("its backward is a native task, so it cannot be differentiated twice");
        };
        let entry = forward.call.backward.ok_or(
            "it is native and has no backward task, so no gradient can pass through it; implement \
             `NativeBackward`, or `detach` its inputs",
        )?;
        let gradients = |id: fn(usize) -> ValueId, of: &[(ValueId, TensorType)]| -> Vec<_> {
            let all = of
                .iter()
                .enumerate()
                .map(|(position, (_, ty))| (position, (id(position), ty.clone())));
            all.filter(|(_, (gradient, _))| binding.binds(*gradient)).collect()
        };
        let given = gradients(ValueId::ResultGradient, &forward.outputs);
        let mut written = gradients(ValueId::OperandGradient, &forward.inputs);
        written.sort_by_key(|(operand, _)| !request.wanted[*operand]);

        let operands = (0..forward.inputs.len())
            .map(Operand::Input)
            .chain((0..forward.outputs.len()).map(Operand::Output))
            .chain(given.iter().map(|(result, _)| Operand::OutputGradient(*result)))
            .chain((forward.inputs.len()..self.formula.inputs.len()).map(Operand::Input))
            .collect();
        let values = forward.inputs.iter().chain(&forward.outputs).cloned();
        let task = NativeTask {
            entry,
            binding: binding.clone(),
            inputs: values.chain(given.into_iter().map(|(_, gradient)| gradient)).collect(),
            outputs: written.into_iter().map(|(_, gradient)| gradient).collect(),
            ..forward.clone()
        };
        Ok(Derived::new(Arc::new(Self::of_task(task, 1)), operands))
    }
}
