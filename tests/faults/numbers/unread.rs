//! Elements of a temporary that nothing reads.

use optask::prelude::*;

use super::{around, assert_agrees, assert_close, slope};

/// Declares an operator from one vector to another of the given length.
macro_rules! vector_op {
    ($name:ident [$($length:tt)*] { $($body:tt)* }) => {
        #[op_task(forward { $($body)* })]
        struct $name {
            #[input([N])]
            x: Tensor,
            #[output([$($length)*])]
            y: Tensor,
        }
    };
}

vector_op!(Decayed [N] {
    let p[i, j] = exp(x[j] - x[i]);
    y[i] = sum(|j: 0..=i| p[i, j]);
});

#[test]
fn an_element_beyond_a_range_adds_nothing_to_any_derivative() -> Result<()> {
    let x = Tensor::new([0f32, 100.0])?;
    let first = |x: &Tensor| slope(x, |x| Decayed::new(x).apply());
    let second = slope(&x, |x| first(x)?.slice(0, 0..1))?;
    for derivative in [first(&x)?, second] {
        let values = derivative.to_vec::<f32>()?;
        assert!(values.iter().all(|value| value.abs() < 1e-6), "{values:?}");
    }
    Ok(())
}

vector_op!(Guarded [N] {
    let root[i] = sqrt(x[i]);
    let twice[i] = root[i] * root[i] * root[i];
    y[i] = if x[i] > 0.0 { twice[i] } else { 0.0 };
});

vector_op!(Strided [N / 2] {
    let t[i] = ln(x[i]);
    y[i] = t[2 * i];
});

vector_op!(Windowed [N / 3] {
    let t[i] = ln(x[i]);
    y[i] = sum(|k: 2| t[3 * i + k]);
});

vector_op!(Early [1] {
    let h[t] = h[t - 1].or(1.0) * x[t];
    y[i] = h[1];
});

vector_op!(Squared [1] {
    let square[i, j] = x[i] * x[j];
    let row[i] = sum(|j: 0..=i| square[i, j] * x[i]);
    y[i] = row[0];
});

#[test]
fn guards_strides_and_recurrences_leave_elements_unread() -> Result<()> {
    const INFINITY: f32 = f32::INFINITY;
    let x = Tensor::new([-1f32, 0.0, 4.0])?;
    assert_close(&slope(&x, |x| Guarded::new(x).apply())?, &[0.0, 0.0, 3.0]);
    let x = Tensor::new([2f32, 0.0, 4.0, f32::NAN])?;
    assert_close(&slope(&x, |x| Strided::new(x).apply())?, &[0.5, 0.0, 0.25, 0.0]);
    let x = Tensor::new([1f32, 2.0, 0.0, 4.0, 8.0, 0.0])?;
    assert_close(&slope(&x, |x| Windowed::new(x).apply())?, &[1.0, 0.5, 0.0, 0.25, 0.125, 0.0]);
    let x = Tensor::new([2f32, 3.0, INFINITY, 5.0])?;
    assert_close(&slope(&x, |x| Early::new(x).apply())?, &[3.0, 2.0, 0.0, 0.0]);
    assert_close(&slope(&x, |x| Squared::new(x).apply())?, &[12.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[op_task(forward {
    let t[r] = ln(x[r]);
    y[n] = t[ids[n]];
})]
struct Gathered {
    #[input([R])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([N])]
    y: Tensor,
}

#[op_task(forward {
    let bins[r: N] = 0.0;
    bins[ids[n]] += ln(x[n]);
    y[] = bins[0];
})]
struct FirstBin {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([])]
    y: Tensor,
}

#[test]
fn gathers_and_scatters_leave_elements_unread() -> Result<()> {
    let (x, ids) = (Tensor::new([2f32, 0.0, 4.0])?, Tensor::new([0i64, 2, 0])?);
    let first = |x: &Tensor| slope(x, |x| Gathered::new(x, &ids).apply());
    assert_close(&first(&x)?, &[1.0, 0.0, 0.25]);
    assert_close(&slope(&x, first)?, &[-0.5, 0.0, -0.0625]);
    assert_close(&slope(&x, |x| FirstBin::new(x, &ids).apply())?, &[0.5, 0.0, 0.25]);
    Ok(())
}

#[op_task(forward {
    let h[n, o] = sum(|c| x[n, c] * w[c, o]);
    y[n, o] = if keep[n] { h[n, o] } else { 0.0 };
})]
struct KeptRows {
    #[input([N, C])]
    x: Tensor,
    #[input([C, O])]
    w: Tensor,
    #[input([N], bool)]
    keep: Tensor,
    #[output([N, O])]
    y: Tensor,
}

#[test]
fn an_unread_row_of_a_matrix_product_adds_nothing_to_the_weights() -> Result<()> {
    let keep = Vec::from_iter((0..40).map(|row| row % 4 != 0));
    let x = Vec::from_iter(keep.iter().flat_map(|&kept| [if kept { 1.0 } else { f32::NAN }; 24]));
    let (x, keep) = (Tensor::from_slice(&x, &[40, 24])?, Tensor::from_slice(&keep, &[40])?);
    let gradient = slope(&Tensor::ones(&[24, 32])?, |w| KeptRows::new(&x, w, &keep).apply())?;
    assert_close(&gradient, &[30.0; 24 * 32]);
    Ok(())
}

#[op_task(forward {
    let decay[i, j] = exp(level[j] - level[i]);
    let weight[i, j] = decay[i, j] * sum(|d| q[i, d] * k[j, d]);
    y[i, e] = sum(|j: 0..=i| weight[i, j] * v[j, e]);
})]
struct DecayingAttention {
    #[input([T])]
    level: Tensor,
    #[input([T, D])]
    q: Tensor,
    #[input([T, D])]
    k: Tensor,
    #[input([T, D])]
    v: Tensor,
    #[output([T, D])]
    y: Tensor,
}

#[test]
fn overflow_beyond_the_diagonal_reaches_no_tile_of_a_chain_of_products() -> Result<()> {
    let level = Tensor::from_slice(&Vec::from_iter((0..150).map(|t| t as f32)), &[150])?;
    let [q, k, v] = [0.1, 0.2, 0.3].map(|scale| (around(scale, &[150, 8]) - 1.5 * scale).unwrap());
    assert_agrees(&[level, q, k, v], |x| {
        DecayingAttention::new(&x[0], &x[1], &x[2], &x[3]).apply()
    });
    Ok(())
}
