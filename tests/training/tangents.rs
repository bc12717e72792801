//! `jvp`: forward mode, alone and nested. `check_op` and the random programs test it for each kind of formula.

use optask::nn::Linear;
use optask::prelude::*;
use optask::{checkpoint, eval, jvp, repeat, scan, vjp};

use crate::{assert_close, assert_error, floats};

fn on_reference(test: impl FnOnce() -> Result<()>) -> Result<()> {
    Device::Reference.scope(test)
}

fn tangent(
    x: &Tensor,
    direction: &Tensor,
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    Ok(jvp(x, direction, function)?.1)
}

/// Asserts that each element of the Jacobian is the same in both modes, and finite.
#[track_caller]
fn assert_transposes(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
    let unit = |like: &Tensor, at: usize| {
        let elements = Vec::from_iter((0..like.elements()).map(|own| f32::from(own == at)));
        Tensor::from_slice(&elements, like.shape())
    };
    let (y, pull) = vjp(x, &function)?;
    let rows = (0..y.elements()).map(|at| pull(&unit(&y, at)?)?.reshape(&[x.elements()]));
    let columns =
        (0..x.elements()).map(|at| tangent(x, &unit(x, at)?, &function)?.reshape(&[y.elements()]));
    let rows = Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)?;
    assert!(floats(&rows).iter().any(|&slope| slope != 0.0));
    assert_close("the Jacobian", &Tensor::stack(&columns.collect::<Result<Vec<_>>>()?, 1)?, &rows);
    Ok(())
}

#[test]
fn results_of_any_arrangement_get_tangents() -> Result<()> {
    let (x, y) = (Tensor::new([2f32, 3.0, 0.0])?, Tensor::new([5f32, 2.0, 5.0])?);
    let (dx, dy) = (Tensor::new([1f32, 10.0, 100.0])?, Tensor::new([2f32, 7.0, 4.0])?);
    let (values, tangents) = jvp(&(x, y), &(dx, dy), |(x, y)| {
        let others = vec![y.argmax(0)?, (x * y.detach()?)?, x.clone(), Tensor::ones(&[1])?];
        Ok((x.prod()?, y.max()?, others))
    })?;
    assert_eq!((floats(&tangents.0), floats(&tangents.1)), (vec![600.0], vec![3.0]));
    assert_eq!((floats(&values.0), floats(&values.1)), (vec![0.0], vec![5.0]));
    assert_eq!(tangents.2[0].dtype(), DType::I64);
    let others = Vec::from_iter(tangents.2.iter().map(floats));
    assert_eq!(others, [&[0.0][..], &[5.0, 20.0, 500.0], &[1.0, 10.0, 100.0], &[0.0]]);
    Ok(())
}

#[test]
fn it_nests_in_any_order_and_keeps_perturbations_apart() -> Result<()> {
    on_reference(|| {
        let (x, u, v) =
            (Tensor::new([1f32, 2.0])?, Tensor::new([10f32, 1.0])?, Tensor::new([1f32, 3.0])?);
        let cube = |x: &Tensor| x * x * x;
        let gradient = |x: &Tensor| Ok(value_and_grad(x, |x| cube(x)?.sum())?.1);
        assert_eq!(floats(&tangent(&x, &u, gradient)?), [60.0, 12.0]);
        let (_, [by_x, by_u]) =
            value_and_grad(&[x.clone(), u.clone()], |[x, u]| tangent(x, u, cube)?.sum())?;
        assert_eq!((floats(&by_x), floats(&by_u)), (vec![60.0, 12.0], vec![3.0, 12.0]));
        assert_eq!(floats(&tangent(&x, &v, |x| tangent(x, &u, cube))?), [60.0, 36.0]);
        assert_eq!(floats(&tangent(&x, &v, |x| vjp(x, cube)?.1(&u))?), [60.0, 36.0]);
        assert_eq!(floats(&vjp(&x, |x| tangent(x, &u, cube))?.1(&v)?), [60.0, 36.0]);
        let third = tangent(&x, &v, |x| tangent(x, &u, gradient))?;
        assert_eq!(floats(&third), [60.0, 18.0]);

        // The inner call must not take the outer variable for its own, though they are the same tensor.
        let one = x.ones_like()?;
        let confusable = tangent(&x, &one, |x| x * tangent(x, &one, |y| x + y))?;
        assert_eq!(floats(&confusable), [1.0, 1.0]);
        // The direction moves too: x * 3x².
        assert_eq!(floats(&tangent(&x, &one, |x| tangent(x, x, cube))?), [9.0, 36.0]);
        // A value that is read on the way keeps its tangent.
        let read = tangent(&x, &u, |x| {
            let square = (x * x)?;
            assert_eq!(floats(&square), [1.0, 4.0]);
            square * x
        })?;
        assert_eq!(floats(&read), [30.0, 12.0]);
        Ok(())
    })
}

#[test]
fn a_model_takes_gradients_a_twin_or_a_list_as_its_direction() -> Result<()> {
    on_reference(|| {
        let (model, twin, x) = (Linear::new(3, 2)?, Linear::new(3, 2)?, Tensor::randn(&[4, 3])?);
        let forward = |model: &Linear| model.forward(&x);
        assert_close("by a twin", &jvp(&model, &twin, forward)?.1, &forward(&twin)?.detach()?);
        let listed = Vec::from_iter(twin.parameters().iter().map(|(_, param)| param.value()));
        assert_close("by a list", &jvp(&model, &listed, forward)?.1, &forward(&twin)?);

        let loss = |model: &Linear| forward(model)?.sin()?.sum();
        let (_, grads) = value_and_grad(&model, loss)?;
        let (_, by_forward) = jvp(&model, &grads, |model| Ok(value_and_grad(model, loss)?.1))?;
        let direction = grads.iter().map(|(_, gradient)| gradient.detach());
        let direction = direction.collect::<Result<Vec<_>>>()?;
        let (slope, by_reverse) =
            value_and_grad(&model, |model| Ok(jvp(model, &direction, loss)?.1))?;
        let square: f32 = direction.iter().flat_map(floats).map(|it| it * it).sum();
        assert_close("the slope along the gradient", &slope, &Tensor::new(square)?);
        for ((_, a), (_, b)) in by_forward.iter().zip(by_reverse.iter()) {
            assert_close("a Hessian's product", a, b);
        }

        model.weight.set_frozen(true);
        assert_close(
            "the bias alone",
            &jvp(&model, &twin, forward)?.1,
            &listed[1].broadcast(&[4, 2])?,
        );
        model.weight.set_frozen(false);
        let early = forward(&model)?;
        assert_error(jvp(&model, &twin, |model| forward(model) * &early), "before this call");
        assert_error(jvp(&twin, &grads, forward), "the parameter `weight` has no tangent");
        Ok(())
    })
}

#[test]
fn tangents_that_do_not_fit_are_refused() -> Result<()> {
    let x = Tensor::ones(&[2])?;
    let refusal = |direction: &Vec<Tensor>| jvp(&x, direction, Tensor::sin);
    assert_error(
        refusal(&vec![Tensor::ones(&[3])?]),
        "variable 0 is f32[2], but its tangent is f32[3]",
    );
    assert_error(refusal(&vec![x.cast(DType::F16)?]), "is f32[2], but its tangent is f16[2]");
    assert_error(refusal(&vec![x.clone(); 2]), "for each variable, which is 1, but got 2");
    let ids = x.cast(DType::I64)?;
    assert_error(jvp(&ids, &ids, |ids| Ok(ids.clone())), "a variable holds i64");
    let elsewhere = on_reference(|| jvp(&Tensor::ones(&[2])?, &x, Tensor::sin).map(drop));
    if x.device() != Device::Reference {
        assert_error(elsewhere, "is on reference, but its tangent is on");
    }
    Ok(())
}

/// Each root and logarithm meets a 0 that an earlier branch, range or scatter has left.
#[op_task(forward {
    let kept[i] = if x[i] > 0.0 { x[i] } else { 0.0 };
    let bins[i: N] = 0.0;
    bins[i / 2] += x[i] * x[i];
    y[i] = sqrt(kept[i] * 2.0) + sqrt(max(x[i], 0.0)) + sqrt(bins[i]) + sqrt(sum(|j: 0..i| x[j] * x[j]))
        + if x[i] > 0.0 { ln(x[i]) } else { 1.0 };
})]
struct Poles {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

/// Its ties meet in extremes, scattered ones too, and it overwrites.
#[op_task(forward {
    let top[i: N] = x[0];
    top[i / 2] max= x[i];
    let last[i: N] = x[i];
    last[i / 3] = x[i] * x[i];
    y[i] = top[i] + last[i] + min(|j| x[j]) + max(x[i], x[0]) + prod(|j: 0..=i| x[j] - 2.0) + logsumexp(|j| x[j]);
})]
struct Ties {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[test]
fn poles_and_ties_have_the_slopes_of_the_gradient() -> Result<()> {
    on_reference(|| {
        assert_transposes(&Tensor::new([2f32, -1.0, 3.0, -4.0])?, |x| Poles::new(x).apply())?;
        assert_transposes(&Tensor::new([2f32, 2.0, -1.0, -1.0, 3.0])?, |x| Ties::new(x).apply())
    })
}

/// Its gradient for `x` is no derivative: it is masked, reversed and summed along. That for `gain` is derived.
#[op_task(
    forward { y[i] = round(x[i]) * gain[i]; },
    backward {
        let masked[i] = if abs(x[i]) <= 2.0 { detach(y.grad[i]) * y[i] } else { 0.0 };
        x.grad[i] = sum(|j: 0..=i| masked[N - 1 - j]);
    }
)]
struct Surrogate {
    #[input([N])]
    x: Tensor,
    #[input([N])]
    gain: Tensor,
    #[output([N])]
    y: Tensor,
}

/// A norm's backward as it is usually written, with means of the gradients.
#[op_task(
    forward {
        let centred[i] = x[i] - mean(|j| x[j]);
        let scale = rsqrt(mean(|j| centred[j] * centred[j]));
        y[i] = centred[i] * scale;
    },
    backward {
        x.grad[i] = (y.grad[i] - mean(|j| y.grad[j]) - y[i] * mean(|j| y.grad[j] * y[j])) * scale + 0.0 * y.grad[i];
    }
)]
struct Norm {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

#[op_task(forward { y[..] = x[..]; }, backward { x.grad[..] = clamp(y.grad[..], -1.0, 1.0); })]
struct ClipGradient {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

#[op_task(native)]
struct Opaque {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

impl Native for Opaque {
    fn forward(mut task: OpaqueForward<'_>) -> Result<()> {
        task.x.floats()?.iter().enumerate().try_for_each(|(at, &value)| task.y.set(at, value))
    }
}

#[test]
fn a_written_backward_is_transposed_and_what_has_no_transpose_is_named() -> Result<()> {
    on_reference(|| {
        let x = Tensor::new([0.7f32, 2.6, -1.2])?;
        assert_transposes(&x, |x| Surrogate::new(x, &x.sin()?).apply())?;
        assert_transposes(&x, |x| Norm::new(x).apply())?;
        let clipped = tangent(&x, &x, |x| ClipGradient::new(x).apply());
        assert_error(clipped, "ClipGradient: its `backward` block is not linear");
        assert_error(tangent(&x, &x, |x| Opaque::new(x).apply()), "Opaque: it is native");
        let constant = tangent(&x, &x.ones_like()?, |x| x * Opaque::new(&x.detach()?).apply())?;
        assert_eq!(floats(&constant), floats(&x));
        Ok(())
    })
}

/// Solves a triangular system, which takes a loop.
#[op_task(forward { x[i] = b[i] - sum(|j: 0..i| sin(b[i] * b[j]) * x[j]); })]
struct Solve {
    #[input([N])]
    b: Tensor,
    #[output([N])]
    x: Tensor,
}

/// Nested loops with a captured variable, a carry that starts constant and one that is updated in a window.
fn loops(x: &Tensor) -> Result<Tensor> {
    let init = (Tensor::ones(&[])?, Tensor::zeros(&[3])?, Tensor::new(0i64)?);
    let ((last, cache, _), ys) = scan(init, x, |(state, cache, at), own| {
        let state = repeat(2, state, |_, state| (state * &own + x.sum()?)?.sin())?;
        let cache = cache.update_at(0, &at, &(&state + cache.sum())?.reshape(&[1])?)?;
        Ok(((state.clone(), cache, (at + 1)?), state))
    })?;
    let mixed = checkpoint(|| (ys * cache + &last)?.tanh())?;
    Solve::new(&mixed).apply()
}

#[test]
fn loops_and_checkpoints_have_tangents_of_any_order() -> Result<()> {
    let inputs = || Ok((Tensor::new([0.3f32, -0.8, 0.5])?, Tensor::new([1f32, 2.0, -1.0])?));
    let first = || inputs().and_then(|(x, v)| jvp(&x, &v, loops));
    let (value, slope) = first()?;
    eval([&value, &slope])?;
    on_reference(|| {
        let (x, v) = inputs()?;
        assert_close("the value", &value, &loops(&x)?);
        assert_close("the tangent", &slope, &first()?.1);
        assert_transposes(&x, loops)?;
        let gradient = |x: &Tensor| Ok(value_and_grad(x, |x| loops(x)?.sum())?.1);
        let twice = value_and_grad(&x, |x| (gradient(x) * &v)?.sum())?.1;
        assert_close("forward over reverse", &tangent(&x, &v, gradient)?, &twice);
        let reversed = value_and_grad(&x, |x| tangent(x, &v, loops)?.sum())?.1;
        assert_close("reverse over forward", &reversed, &twice);
        let forward = tangent(&x, &v, |x| tangent(x, &v, loops))?.sum()?;
        assert_close("forward over forward", &forward, &(twice * &v)?.sum()?);
        Ok(())
    })
}

#[test]
fn a_loop_runs_once_and_keeps_nothing_from_its_trips() -> Result<()> {
    let (x, w) = (Tensor::zeros(&[64, 64])?, Tensor::ones(&[64, 64])?);
    let looped = |w: &Tensor| repeat(1000, x.clone(), |_, x| (x.matmul(w)? + w)?.tanh())?.sin();
    let (y, dy) = jvp(&w, &w, looped)?;
    let program = optask::__private::snapshot(std::slice::from_ref(&y));
    assert_eq!(program.targets.len(), 2, "reading the result computes its tangent too");
    let steps = program.graph.steps;
    assert_eq!(steps.iter().filter(|step| step.operation.region.is_some()).count(), 1);
    let (_, capture) = optask::profile::dry_run(|| eval([&y, &dy]))?;
    assert!(capture.peak_bytes() < 100 * 64 * 64 * 4, "{}", capture.peak_bytes());
    Ok(())
}

#[test]
fn views_lists_casts_and_random_numbers_carry_tangents() -> Result<()> {
    on_reference(|| {
        let x = Tensor::new([[1f32, -2.0, 3.0], [0.5, 4.0, -1.5]])?;
        assert_transposes(&x, |x| {
            let parts = Vec::from_iter((0..20).map(|at| match at % 3 {
                0 => Tensor::ones(&[2, 1]).unwrap(),
                column => x.slice(1, column..column + 1).unwrap(),
            }));
            let joined = Tensor::concat(&parts, 1)?.transpose(0, 1)?;
            joined.cast(DType::BF16)?.cast(DType::F32)?.cumsum(0)?.relu()?.slice(0, 17..20)
        })?;
        let ones = Tensor::ones(&[64])?;
        let (y, dy) = jvp(&ones, &ones, |x| optask::ops::Dropout::new(x).apply())?;
        assert!(
            floats(&y) == floats(&dy) && floats(&y).contains(&0.0) && floats(&y).contains(&2.0)
        );
        Ok(())
    })
}

#[test]
fn sorting_moves_tangents_with_their_values_and_f64_keeps_its_digits() -> Result<()> {
    let (x, direction) = (Tensor::new([3f32, 7.0, 7.0, 1.0])?, Tensor::new([1f32, 2.0, 3.0, 4.0])?);
    assert_eq!(floats(&tangent(&x, &direction, |x| Ok(x.top_k(3)?.0))?), [2.0, 3.0, 1.0]);
    let (x, direction) = (x.cast(DType::F64)?, direction.cast(DType::F64)?);
    let slope = tangent(&x, &direction, |x| x.log()?.sum())?.item::<f64>()?;
    assert!((slope - (1.0 / 3.0 + 5.0 / 7.0 + 4.0)).abs() < 1e-14, "{slope}");
    Ok(())
}

#[test]
fn what_attention_hides_reaches_no_tangent() -> Result<()> {
    on_reference(|| {
        let keys = |last: f32| Tensor::from_slice(&[0.5, -1.0, last], &[1, 1, 3, 1]);
        let q = Tensor::from_slice(&[1f32, 2.0], &[1, 1, 2, 1])?;
        let mask = Tensor::new([[0.0, 0.0, f32::NEG_INFINITY], [f32::NEG_INFINITY; 3]])?;
        let slopes = |last: f32| {
            let x = (q.clone(), keys(last)?);
            let attend = |(q, k): &(Tensor, Tensor)| {
                optask::ops::Attention::new(q, k, k).mask(&mask).apply()
            };
            jvp(&x, &x, attend).map(|(_, slopes)| floats(&slopes))
        };
        let plain = slopes(3.0)?;
        assert!(plain[0] != 0.0 && plain[1] == 0.0 && slopes(f32::NAN)? == plain);
        Ok(())
    })
}

#[test]
fn it_works_inside_a_loop_and_under_mixed_precision() -> Result<()> {
    on_reference(|| {
        // Newton's steps towards the root of x² - a, which grows with `a` by 1 / (2 * root).
        let root = |a: &Tensor| {
            repeat(6, a.clone(), |_, x| {
                let (error, slope) = jvp(&x, &x.ones_like()?, |x| x * x - a)?;
                &x - error / slope
            })
        };
        let (value, slope) = jvp(&Tensor::new(4f32)?, &Tensor::new(1f32)?, root)?;
        assert_close("the root", &Tensor::stack(&[value, slope], 0)?, &Tensor::new([2f32, 0.25])?);

        let weight = Param::new(Tensor::new([1f32, 3.0])?)?;
        let square = |weight: &Param| {
            optask::mixed_precision(DType::BF16, || weight.value() * weight.value())
        };
        let (_, slope) = jvp(&weight, &Tensor::new([1f32, 2.0])?, square)?;
        assert_eq!((slope.dtype(), floats(&slope)), (DType::BF16, vec![2.0, 12.0]));
        Ok(())
    })
}

#[test]
fn one_program_serves_like_sizes() -> Result<()> {
    let slope = |length: usize| {
        let x = Tensor::from_slice(&vec![2f32; length], &[length])?;
        tangent(&x, &x, |x| (x * x)?.sum())?.item::<f32>()
    };
    assert_eq!(slope(40)?, 320.0);
    let before = optask::compilations().programs_on_this_thread;
    assert_eq!((slope(50)?, optask::compilations().programs_on_this_thread), (400.0, before));
    Ok(())
}
