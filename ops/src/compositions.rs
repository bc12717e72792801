//! Methods that are a few operators in a row, which fusion joins.

use crate::prelude::*;
use crate::{Clamp, Normalize, TensorOps};

/// `x` at the precision of its arithmetic, so that a method rounds only its result to 16 bits.
#[track_caller]
fn wide(method: &'static str, x: &Tensor) -> Result<Tensor> {
    if !x.dtype().is_float() {
        return Err(Error::invalid(method, format!("it takes floats, and `x` is {}", x.dtype())));
    }
    x.cast(x.dtype().precision())
}

/// The same for two tensors, which must have one type.
#[track_caller]
fn both_wide(method: &'static str, x: &Tensor, other: &Tensor) -> Result<[Tensor; 2]> {
    if x.dtype() != other.dtype() {
        let message =
            format!("its tensors must have one type, and are {} and {}", x.dtype(), other.dtype());
        return Err(Error::invalid(method, message));
    }
    Ok([wide(method, x)?, wide(method, other)?])
}

#[track_caller]
pub(crate) fn selu(x: &Tensor) -> Result<Tensor> {
    const ALPHA: f64 = 1.673_263_242_354_377_2;
    const SCALE: f64 = 1.050_700_987_355_480_5;
    (wide("selu", x)?.elu(ALPHA)? * SCALE)?.cast(x.dtype())
}

#[track_caller]
pub(crate) fn celu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    if alpha <= 0.0 {
        return Err(Error::invalid("celu", format!("`alpha` must be positive, and is {alpha}")));
    }
    // A large positive element could overflow in the quotient.
    let own = wide("celu", x)?;
    let below = ((&own / alpha)?.elu(1.0)? * alpha)?;
    own.greater(&own.zeros_like()?)?.if_else(&own, &below)?.cast(x.dtype())
}

#[track_caller]
pub(crate) fn hard_sigmoid(x: &Tensor) -> Result<Tensor> {
    ((wide("hard_sigmoid", x)? + 3.0)?.relu6()? / 6.0)?.cast(x.dtype())
}

#[track_caller]
pub(crate) fn hard_swish(x: &Tensor) -> Result<Tensor> {
    let own = wide("hard_swish", x)?;
    // The floor keeps -inf from meeting a gate of 0.
    (Clamp::new(&own).min(-3.0).apply()? * hard_sigmoid(&own)?)?.cast(x.dtype())
}

#[track_caller]
pub(crate) fn glu(x: &Tensor, axis: i64) -> Result<Tensor> {
    let (own, extent) = (wide("glu", x)?, x.shape()[x.axis(axis)?]);
    if extent % 2 == 1 {
        return Err(Error::shape(
            "glu",
            "x",
            x.shape(),
            format!("axis {axis} must have an even extent"),
        ));
    }
    let [value, gate] = [own.slice(axis, 0..extent / 2)?, own.slice(axis, extent / 2..extent)?];
    (value * gate.sigmoid()?)?.cast(x.dtype())
}

/// Lines a vector up with axis 1 of `x`.
#[track_caller]
pub(crate) fn per_channel(x: &Tensor, slope: &Tensor) -> Result<Tensor> {
    match *slope.shape() {
        [] | [1] => slope.reshape(&[]),
        [channels] if x.shape().get(1) == Some(&channels) => {
            slope.reshape(&[vec![channels], vec![1; x.rank() - 2]].concat())
        }
        _ => {
            let expected =
                format!("it must have one element, or one for each channel of {:?}", x.shape());
            Err(Error::shape("PRelu", "slope", slope.shape(), expected))
        }
    }
}

#[track_caller]
pub(crate) fn normalize(x: &Tensor, axis: i64, eps: f64) -> Result<Tensor> {
    Normalize::new(&x.move_axis(axis, -1)?).eps(eps).apply()?.move_axis(-1, axis)
}

#[track_caller]
pub(crate) fn cosine_similarity(x: &Tensor, other: &Tensor, axis: i64) -> Result<Tensor> {
    const EPS: f64 = 1e-8;
    let [a, b] = both_wide("cosine_similarity", x, other)?;
    let shape = (&a + &b)?.shape().to_vec();
    let [a, b] = [a.broadcast(&shape)?, b.broadcast(&shape)?];
    (normalize(&a, axis, EPS)? * normalize(&b, axis, EPS)?)?.sum_over(&[axis])?.cast(x.dtype())
}

#[track_caller]
pub(crate) fn huber_loss(x: &Tensor, target: &Tensor, delta: f64) -> Result<Tensor> {
    if !(delta > 0.0 && delta.is_finite()) {
        let message = format!("`delta` must be positive and finite, and is {delta}");
        return Err(Error::invalid("huber_loss", message));
    }
    let [own, target] = both_wide("huber_loss", x, target)?;
    (own.smooth_l1_loss(&target, delta)? * delta)?.cast(x.dtype())
}

#[track_caller]
pub(crate) fn cosine_embedding_loss(
    x: &Tensor,
    other: &Tensor,
    signs: &Tensor,
    margin: f64,
) -> Result<Tensor> {
    const NAME: &str = "cosine_embedding_loss";
    let [a, b] = both_wide(NAME, x, other)?;
    let cosine = cosine_similarity(&a, &b, -1)?;
    if signs.shape() != cosine.shape() {
        return Err(Error::shape(
            NAME,
            "signs",
            signs.shape(),
            format!("it must be {:?}", cosine.shape()),
        ));
    }
    let is_alike = signs.greater(&signs.zeros_like()?)?;
    is_alike.if_else(&(1.0 - &cosine)?, &(&cosine - margin)?.relu()?)?.mean()?.cast(x.dtype())
}
