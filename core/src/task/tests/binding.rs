use optask_macros::op_task;

use super::{Tensor, failure};
use crate::Operator;
use crate::task::binding::Bindings;
use crate::tasks::ValueId::{Argument, Operand, OperandGradient, Result, ResultGradient};
use crate::tasks::*;

#[op_task(crate = super, forward {
    y[b, d] = scale * sum(|k| gates[b, k] * experts[assign[b, k], b, d]) + bias[d].or(0.0);
})]
struct BiasedAggregate {
    #[input([B, K])]
    gates: Tensor,
    #[input([B, K], int)]
    assign: Tensor,
    #[input([E, B, D])]
    experts: Vec<Tensor>,
    #[weight([D])]
    bias: Option<Tensor>,
    #[output([B, D])]
    y: Tensor,
    #[arg(default = 1.0)]
    scale: f32,
}

fn signature(task: TaskKind) -> OpTaskSignature {
    BiasedAggregate::signature(task).unwrap()
}

fn without_argument() -> OpTaskBinding {
    OpTaskBinding::new()
        .with_tensors("gates", [Operand(0)])
        .with_tensors("assign", [Operand(1)])
        .with_tensors("experts", [Operand(2), Operand(3)])
        .with_tensors("y", [Result(0)])
}

fn forward() -> OpTaskBinding {
    without_argument().with_argument("scale", "f32", Argument(0))
}

#[test]
fn the_macro_gives_the_signature_that_one_would_write() {
    let written = OpTaskSignature::new(TaskKind::Forward)
        .with_slot(SlotSignature::new("gates", Role::Input))
        .with_slot(SlotSignature::new("assign", Role::Input).untrainable())
        .with_slot(SlotSignature::new("experts", Role::Input).variadic())
        .with_slot(SlotSignature::new("bias", Role::Weight).optional())
        .with_slot(SlotSignature::new("y", Role::Output))
        .with_argument("scale", "f32");
    assert_eq!(signature(TaskKind::Forward), written);
    assert_eq!(BiasedAggregate::signature(TaskKind::Init), None);
}

#[test]
fn the_backward_keeps_every_slot_and_adds_the_trainable_gradients() {
    assert_eq!(
        infer_bwd_signature(&signature(TaskKind::Forward)).to_string(),
        "backward
  gates: input, read-only
  assign: input, untrainable, read-only
  experts: input, variadic, read-only
  bias: weight, optional, read-only
  y: output, read-only
  gates.grad: input gradient, read-write
  experts.grad: input gradient, variadic, read-write
  bias.grad: weight gradient, optional, read-write
  y.grad: output gradient, read-only
  scale: f32"
    );
}

#[test]
fn untrainable_and_absent_slots_get_no_gradient() {
    let bindings =
        Bindings::of_call(BiasedAggregate::registration().definition, [1, 1, 2, 0, 1]).unwrap();
    assert_eq!(bindings.forward, forward());
    let expected = forward()
        .with_tensors(SlotName::gradient_of("gates"), [OperandGradient(0)])
        .with_tensors(SlotName::gradient_of("experts"), [OperandGradient(2), OperandGradient(3)])
        .with_tensors(SlotName::gradient_of("y"), [ResultGradient(0)]);
    assert_eq!(bindings.backward, expected);

    let with_bias = forward().with_tensors("bias", [Operand(4)]);
    let backward = infer_bwd_binding(&signature(TaskKind::Forward), &with_bias).unwrap();
    assert_eq!(backward.tensors(SlotName::gradient_of("bias")), [OperandGradient(4)]);
}

fn assert_refused(task: TaskKind, cases: impl IntoIterator<Item = (OpTaskBinding, &'static str)>) {
    for (binding, problem) in cases {
        let expected = format!("the binding does not fit the {task} task: {problem}");
        assert_eq!(failure(check_binding(&signature(task), &binding)), expected);
    }
}

#[test]
fn a_wrong_forward_binding_is_refused() {
    let bias = |values: &[ValueId]| forward().with_tensors("bias", values.to_vec());
    let scale = |type_name, value| without_argument().with_argument("scale", type_name, value);
    assert_refused(
        TaskKind::Forward,
        [
            (OpTaskBinding::new(), "`gates` is not optional, but nothing is bound to it"),
            (
                forward().with_tensors("bais", [Operand(4)]),
                "it has no slot `bais`; the nearest name is `bias`",
            ),
            (forward().with_tensors("y", [Result(1)]), "`y` is bound twice"),
            (
                bias(&[Operand(4), Operand(5)]),
                "`bias` is not variadic, but 2 tensors are bound to it",
            ),
            (
                bias(&[Result(1)]),
                "`bias` takes values such as operand 0, but result 1 is bound to it",
            ),
            (
                forward().with_tensors(SlotName::gradient_of("y"), [ResultGradient(0)]),
                "it has no gradients, but `y.grad` is bound",
            ),
            (without_argument(), "nothing is bound to the argument `scale`"),
            (scale("i64", Argument(0)), "`scale` is `f32`, but a `i64` is bound to it"),
            (
                scale("f32", Operand(0)),
                "`scale` is an argument, but operand 0, which is a tensor, is bound to it",
            ),
            (forward().with_argument("scale", "f32", Argument(0)), "`scale` is bound twice"),
            (
                forward().with_argument("scael", "f32", Argument(1)),
                "it has no argument `scael`; the nearest name is `scale`",
            ),
        ],
    );
}

#[test]
fn a_wrong_backward_binding_is_refused() {
    let inferred = |forward| infer_bwd_binding(&signature(TaskKind::Forward), &forward).unwrap();
    let with_gradient =
        |slot, value| inferred(forward()).with_tensors(SlotName::gradient_of(slot), [value]);
    assert_refused(
        TaskKind::Backward,
        [
            (forward(), "`gates.grad` is not optional, but nothing is bound to it"),
            (
                with_gradient("assign", OperandGradient(1)),
                "`assign` is untrainable, but `assign.grad` is bound",
            ),
            (
                with_gradient("bias", OperandGradient(4)),
                "`bias.grad` has [gradient of operand 4], but `bias` has []",
            ),
            (
                inferred(forward()).with_tensors("bias", [Operand(4)]),
                "`bias.grad` has [], but `bias` has [operand 4]",
            ),
            (
                inferred(forward().with_tensors("bias", [Operand(0)])),
                "`gates.grad` is written, but its gradient of operand 0 is bound a second time",
            ),
        ],
    );
    assert!(infer_bwd_binding(&signature(TaskKind::Backward), &inferred(forward())).is_err());
    assert!(infer_bwd_binding(&signature(TaskKind::Forward), &without_argument()).is_err());
}
