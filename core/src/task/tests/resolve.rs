use optask_macros::op_task;

use super::{Tensor, failure, floats};
use crate::Operator;
use crate::base::DType;
use crate::task::definition::Body;

#[op_task(crate = super, require(eps > 0.0), forward {
    let ms[..] = mean(|d| x[.., d] * x[.., d]);
    y[.., d] = x[.., d] * rsqrt(ms[..] + eps) * gain[d];
})]
struct Norm {
    #[input([.., D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([.., D])]
    y: Tensor,
    #[arg(default = 1e-5)]
    eps: f32,
}

#[op_task(crate = super, require(stride[0] <= 8, "the stride is too long"), forward {
    y[n, o, t] = bias[o].or(0.0) + sum(|c, k| x[n, c, t * stride[0] + k - pad].or(0.0) * w[o, c, k]);
})]
struct Convolve {
    #[input([N, C, T])]
    x: Tensor,
    #[weight([O, C, K])]
    w: Tensor,
    #[weight([O])]
    bias: Option<Tensor>,
    #[output([N, O, (T + 2 * pad - K) / stride[0] + 1])]
    y: Tensor,
    #[arg(default = [1])]
    stride: [usize; 1],
    #[arg(default = 0)]
    pad: usize,
}

#[op_task(crate = super, forward { y[..] = if cond[..] { a[..] + 1 } else { b[..] }; })]
struct Choose {
    #[input([..], bool, broadcast)]
    cond: Tensor,
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}

#[op_task(crate = super, forward {
    mixed[b, d] = sum(|k| gates[b, k] * experts[assign[b, k], b, d]);
    load[assign[b, k]] += 1;
    halves[h, b, d] = mixed[b, d] * pairs[2 * d + h].or(1.0);
})]
struct Mix {
    #[input([B, K])]
    gates: Tensor,
    #[input([B, K], int)]
    assign: Tensor,
    #[input([E, B, D])]
    experts: Vec<Tensor>,
    #[input([2 * D])]
    pairs: Option<Tensor>,
    #[output([B, D])]
    mixed: Tensor,
    #[output([E], int)]
    load: Tensor,
    #[output([2, B, D])]
    halves: Vec<Tensor>,
}

#[test]
fn dots_stand_for_any_number_of_axes() {
    for shape in [&[8][..], &[4, 8], &[2, 0, 8]] {
        assert_eq!(Norm::new(&floats(shape), &floats(&[8])).apply().unwrap(), floats(shape));
    }
    assert_eq!(
        failure(Norm::new(&floats(&[]), &floats(&[8])).apply()),
        "Norm: `x` has shape [], but it must have at least 1 axis: [.., D]"
    );
}

#[test]
fn a_mismatch_names_both_slots_both_shapes_and_the_line() {
    let (error, line) = (Norm::new(&floats(&[4, 8]), &floats(&[7])).apply().unwrap_err(), line!());
    let expected = format!(
        "Norm: `gain` has shape [7], but it must be [D] with D = 8, because `x` has shape [4, 8] (at {}:{line}:",
        file!()
    );
    assert!(error.to_string().starts_with(&expected), "{error}");
}

#[test]
fn float_slots_share_one_type() {
    let half = |shape| Tensor::new(DType::F16, shape);
    assert_eq!(Norm::new(&half(&[2]), &half(&[2])).apply().unwrap(), half(&[2]));
    assert_eq!(
        failure(Norm::new(&floats(&[2]), &half(&[2])).apply()),
        "Norm: `gain` is f16, but `x` is f32, and they must have the same type; cast one of them"
    );
    assert_eq!(
        failure(Norm::new(&Tensor::new(DType::I32, &[2]), &half(&[2])).apply()),
        "Norm: `x` is i32, but it must be one of f32, f64, f16, bf16"
    );
}

#[test]
fn a_requirement_on_a_float_is_checked() {
    assert_eq!(
        failure(Norm::new(&floats(&[2]), &floats(&[2])).eps(-0.1).apply()),
        "Norm: the requirement `eps > 0.0` fails with eps = -0.1"
    );
}

#[test]
fn computed_extents_are_values_or_errors() {
    let convolve = || Convolve::new(&floats(&[2, 3, 4]), &floats(&[5, 3, 7]));
    assert_eq!(
        convolve().pad(4).stride([2]).bias(&floats(&[5])).apply().unwrap(),
        floats(&[2, 5, 3])
    );
    assert_eq!(
        failure(convolve().apply()),
        "Convolve: the extent `(T + 2 * pad - K) / stride[0] + 1` of `y` comes to -2 with T = 4, \
         pad = 0, K = 7, stride = [1]; `x` has shape [2, 3, 4]; `w` has shape [5, 3, 7]"
    );
    assert!(failure(convolve().stride([0]).apply()).contains("of `y` divides by zero"));
    assert!(failure(convolve().pad(1 << 62).apply()).contains("of `y` overflows"));
    assert!(failure(convolve().pad(1 << 58).apply()).contains("which is too large"));
    assert!(failure(convolve().pad(usize::MAX).apply()).contains("does not fit in an i64"));
    assert_eq!(
        failure(convolve().stride([9]).apply()),
        "Convolve: the stride is too long: `stride[0] <= 8` fails with stride = [9]"
    );
}

#[test]
fn broadcasting_follows_numpy() {
    let choose = |cond: &[usize], a: &[usize], b: &[usize]| {
        Choose::new(&Tensor::new(DType::Bool, cond), &floats(a), &floats(b)).apply()
    };
    assert_eq!(choose(&[], &[3, 1], &[2, 1, 4]).unwrap(), floats(&[2, 3, 4]));
    assert_eq!(choose(&[1], &[0], &[1, 1]).unwrap(), floats(&[1, 0]));
    assert_eq!(
        failure(choose(&[], &[2, 3], &[2])),
        "Choose: `b` has shape [2], but it must broadcast to [..] with `..` = [2, 3], because `a` has shape [2, 3]"
    );
}

#[test]
fn any_takes_the_kinds_that_the_body_makes_sense_for() {
    let of = |dtype| Tensor::new(dtype, &[2]);
    let choose = |dtype| Choose::new(&of(DType::Bool), &of(dtype), &of(dtype)).apply();
    assert_eq!(choose(DType::U8).unwrap(), of(DType::U8));
    assert_eq!(
        failure(choose(DType::Bool)),
        "Choose: `a` is bool, but it must be one of f32, f64, f16, bf16, i8, i32, i64, u8"
    );
}

#[test]
fn the_first_extent_of_a_list_counts_its_tensors() {
    let (gates, assign) = (floats(&[4, 2]), Tensor::new(DType::I32, &[4, 2]));
    let experts = vec![floats(&[4, 6]); 3];
    let (mixed, load, halves) = Mix::new(&gates, &assign, &experts).apply().unwrap();
    assert_eq!((mixed, load), (floats(&[4, 6]), Tensor::new(DType::I64, &[3])));
    assert_eq!(halves, vec![floats(&[4, 6]); 2]);
    assert_eq!(
        failure(Mix::new(&gates, &assign, [floats(&[4, 6]), floats(&[4, 5])]).apply()),
        "Mix: `experts.1` has shape [4, 5], but it must be [B, D] with D = 6, because `experts.0` has shape [4, 6]"
    );
    assert_eq!(
        failure(Mix::new(&gates, &assign, &experts).pairs(&floats(&[11])).apply()),
        "Mix: `pairs` has shape [11], but it must be [2 * D], where 2 * D = 12 with D = 6, because \
         `experts.0` has shape [4, 6]"
    );
}

#[test]
fn the_formula_is_kept_as_it_was_written() {
    let Body::Formula { text, .. } = Norm::registration().definition.body else {
        panic!("no formula")
    };
    assert_eq!(
        text,
        "let ms[..] = mean(|d| x[.., d] * x[.., d]);\ny[.., d] = x[.., d] * rsqrt(ms[..] + eps) * gain[d];"
    );
}
