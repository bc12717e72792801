//! `check_op` catches wrong operators, and says what it could not check.

use optask::Operator;
use optask::prelude::*;
use optask::testing::{Case, Report, check_op, check_op_with};

fn check<O: Operator>(case: Case) -> Result<Report> {
    Device::Reference.scope(|| check_op_with::<O>([case]))
}

#[track_caller]
fn assert_fails<O: Operator>(case: Case, words: &[&str]) {
    let message = check::<O>(case).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

/// `fault` chooses a mistake in the gradient of `x`.
#[op_task(
    forward { y[n, d] = scale * x[n, d] * x[n, d] * gain[d].or(1.0); },
    backward {
        let slope[n, d] = 2.0 * x[n, d] * gain[d].or(if fault == 1 { 0.0 } else { 1.0 });
        x.grad[n, d] = slope[n, d] * y.grad[n, if fault == 2 { D - 1 - d } else { d }]
            * (if fault == 3 { 1.0 } else { scale })
            * (if fault == 4 && n == N - 1 && d == D - 1 { 1.001 } else { 1.0 })
            + if fault == 5 { sqrt(-1.0 - abs(x[n, d])) } else { 0.0 };
    }
)]
struct Faulty {
    #[input([N, D])]
    x: Tensor,
    #[weight([D])]
    gain: Option<Tensor>,
    #[output([N, D])]
    y: Tensor,
    #[arg(default = 1.0)]
    scale: f32,
    #[arg]
    fault: usize,
}

#[test]
fn a_wrong_backward_is_caught_however_small_or_rare() {
    check::<Faulty>(Case::new().arg("fault", 0)).unwrap();
    for fault in 1..=5 {
        let words = ["Faulty fails on reference for x=f32[", "`grad.x[", "finite differences give"];
        assert_fails::<Faulty>(Case::new().arg("fault", fault), &words);
    }
}

#[op_task(native)]
struct Cube {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    factor: f32,
    /// What the forward adds on any device but the reference.
    #[arg]
    drift: f32,
}

impl Native for Cube {
    fn forward(mut task: CubeForward<'_>) -> Result<()> {
        let drift = if task.device == Device::Reference { 0.0 } else { task.drift };
        task.y.set_from(0, &Vec::from_iter(task.x.floats()?.iter().map(|x| x * x * x + drift)))
    }
}

impl NativeBackward for Cube {
    fn backward(mut task: CubeBackward<'_>) -> Result<()> {
        let (x, dy) = (task.x.floats()?.into_owned(), task.y.grad.floats()?);
        (0..x.len()).try_for_each(|n| task.x.grad.add(n, task.factor * x[n] * x[n] * dy[n]))
    }
}

fn cube(factor: f32, drift: f32) -> Case {
    Case::new().arg("factor", factor).arg("drift", drift)
}

#[test]
fn a_wrong_native_backward_is_caught() {
    assert!(check::<Cube>(cube(3.0, 0.0)).unwrap().gradients() > 0);
    assert_fails::<Cube>(cube(3.1, 0.0), &["`grad.x[", "finite differences give"]);
}

#[test]
fn a_device_that_disagrees_with_the_reference_is_caught() {
    let error =
        Device::Cpu.scope(|| check_op_with::<Cube>([cube(3.0, 1e-3)])).unwrap_err().to_string();
    assert!(
        error.contains("fails on cpu") && error.contains("the reference interpreter gives"),
        "{error}"
    );
}

#[op_task(native)]
struct ForwardOnly {
    #[input([N], f32)]
    x: Tensor,
    #[output([N], f32)]
    y: Tensor,
}

impl Native for ForwardOnly {
    fn forward(mut task: ForwardOnlyForward<'_>) -> Result<()> {
        task.y.set_from(0, task.x.as_slice::<f32>()?)
    }
}

#[test]
fn a_missing_backward_is_reported() {
    let report = check::<ForwardOnly>(Case::new()).unwrap();
    assert_eq!(
        (report.gradients(), Vec::from_iter(report.notes())),
        (0, vec!["it has no backward"])
    );
}

#[op_task(
    forward { y[..] = round(x[..] / step[]) * step[]; },
    backward {
        x.grad[..] = y.grad[..];
        step.grad[] = sum(|..| y.grad[..] * (round(x[..] / step[]) - x[..] / step[]));
    }
)]
struct LearnedStep {
    #[input([..])]
    x: Tensor,
    #[weight([])]
    step: Tensor,
    #[output([..])]
    y: Tensor,
}

#[test]
fn a_surrogate_gradient_must_be_declared_unless_the_forward_is_flat() {
    assert_fails::<LearnedStep>(Case::new(), &["`grad.step[]`"]);
    let report = check::<LearnedStep>(Case::new().surrogate_gradient("step")).unwrap();
    assert_eq!(
        report.notes().filter(|note| note.contains("is a surrogate")).count(),
        2,
        "{report}"
    );
}

#[op_task(require(D == 101), forward { y[d] = sqrt(x[d] - 50.0); })]
struct Fussy {
    #[input([D])]
    x: Tensor,
    #[output([D])]
    y: Tensor,
}

optask::check_cases!(Fussy, [Case::new().extent("D", 101).range("x", 60..70)]);

#[test]
fn an_operator_with_no_call_to_check_fails_and_says_why() {
    assert_fails::<Fussy>(Case::new(), &["found no call", "check_cases!", "D == 101"]);
    assert_fails::<Fussy>(Case::new().extent("D", 101), &["it gives NaN"]);
    assert_fails::<Fussy>(
        Case::new().range("xx", 0..1),
        &["no tensor `xx`", "nearest name is `x`"],
    );
    assert!(check_op_with::<Fussy>([]).is_err());
    let report = Device::Reference.scope(check_op::<Fussy>).unwrap();
    assert!(report.calls() >= 3 && report.gradients() >= 2, "{report}");
}

/// It is NaN for a node with no edges.
#[op_task(forward {
    y[n] = x[n] + mean(|p: starts[n]..starts[n + 1]| x[column[p]]);
})]
struct NeighbourMean {
    #[input([N + 1], int)]
    starts: Tensor,
    #[input([P], int)]
    column: Tensor,
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn offsets_are_found_that_leave_no_range_empty() {
    let report = check::<NeighbourMean>(Case::new().extent("N", 9).extent("P", 23)).unwrap();
    assert!(report.gradients() >= 2, "{report}");
}
