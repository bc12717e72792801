//! Matrix products and determinants.

use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("MatMul", 1, "N N -> N", |_| {
        one(|call| narrow_product(call, &call.tensor(0)?, &call.tensor(1)?))
    }),
    row("Gemm", 7, "N N N? -> N", gemm),
    row("Einsum", 12, "N* -> N", einsum),
    row("GroupedMatMul", 29, "F F I F? -> F", |node| {
        let is_transposed = node.int("transB", 0) != 0;
        one(move |call| {
            let weights =
                if is_transposed { call.tensor(1)?.transpose(-1, -2)? } else { call.tensor(1)? };
            let product = GroupedMatMul::new(&call.tensor(0)?, &weights, &call.tensor(2)?);
            product.bias(call.optional_tensor(3)?.as_ref()).apply()
        })
    }),
    row("Det", 11, "F -> F", |_| unary(determinant)),
];

fn narrow_product(call: &Call<'_>, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    product(&call.narrowed(a)?, &call.narrowed(b)?)?.cast(a.dtype())
}

/// NumPy's `matmul`.
pub fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let depth = b.shape().get(b.rank().saturating_sub(2));
    ensure(depth.is_some() && a.shape().last() == depth, || {
        format!("it cannot multiply {:?} by {:?}", a.shape(), b.shape())
    })?;
    match (a.rank(), b.rank()) {
        (_, 1) => MatMul::new(a, &b.unsqueeze(1)?).apply()?.squeeze(-1),
        (_, 2) => MatMul::new(a, b).apply(),
        (1, _) => BatchedMatMul::new(&a.unsqueeze(0)?, b).apply()?.squeeze(-2),
        _ => BatchedMatMul::new(a, b).apply(),
    }
}

#[op_task(unregistered, forward { y[.., n] = sum(|k| a[.., k] * b[k, n]); })]
struct MatMul {
    #[input([.., K], any)]
    a: Tensor,
    #[input([K, N], any)]
    b: Tensor,
    #[output([.., N], any)]
    y: Tensor,
}

#[op_task(unregistered, forward { y[.., m, n] = sum(|k| a[.., m, k] * b[.., k, n]); })]
struct BatchedMatMul {
    #[input([.., M, K], any, broadcast)]
    a: Tensor,
    #[input([.., K, N], any, broadcast)]
    b: Tensor,
    #[output([.., M, N], any)]
    y: Tensor,
}

fn gemm(node: &mut Node<'_, '_>) -> Kernel {
    let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
    let turns = ["transA", "transB"].map(|name| node.int(name, 0) != 0);
    one(move |call| {
        let (a, b) = (call.tensor(0)?, call.tensor(1)?);
        extents::<2>(&b, "B")?;
        let dtype = a.dtype();
        let is_whole = !dtype.is_float() && alpha.fract() == 0.0 && beta.fract() == 0.0;
        let scaled = |x: Tensor, factor: f64| match is_whole {
            true => x.cast(DType::I64)? * factor as i64,
            false if factor == 1.0 => wide(&x),
            false => wide(&x)? * factor,
        };
        let turned = |x: Tensor, turns: bool| {
            if turns && x.rank() > 1 { x.transpose(-1, -2) } else { Ok(x) }
        };
        let y = scaled(narrow_product(call, &turned(a, turns[0])?, &turned(b, turns[1])?)?, alpha)?;
        let Some(c) = call.optional_tensor(2)?.filter(|_| beta != 0.0) else {
            return y.cast(dtype);
        };
        ensure(broadcast(c.shape(), y.shape())? == y.shape(), || {
            format!("`C` has shape {:?}, which does not broadcast to {:?}", c.shape(), y.shape())
        })?;
        (y + scaled(c, beta)?)?.cast(dtype)
    })
}

fn einsum(node: &mut Node<'_, '_>) -> Kernel {
    let equation = node.needs("equation").text("equation").unwrap_or_default();
    let is_valid = equation.chars().all(|it| it.is_ascii_alphabetic() || " .,->".contains(it));
    if !is_valid || equation.split(',').count() != node.inputs() {
        node.refuse(format!("`{equation}` is no equation for {} inputs", node.inputs()));
    }
    one(move |call| {
        let operands = (0..call.inputs()).map(|input| call.narrowed(&call.tensor(input)?));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        optask::einsum(&equation, &Vec::from_iter(&operands))?.cast(call.value(0)?.dtype())
    })
}

#[op_task(unregistered, forward {
    y[m, s, n] = sum(|k| x[m, k] * weights[groups[m, s], k, n]) + bias[groups[m, s], n].or(0.0);
})]
struct GroupedMatMul {
    #[input([M, K])]
    x: Tensor,
    #[input([G, K, N])]
    weights: Tensor,
    #[input([M, S], int)]
    groups: Tensor,
    #[input([G, N])]
    bias: Option<Tensor>,
    #[output([M, S, N])]
    y: Tensor,
}

fn determinant(x: &Tensor) -> Result<Tensor> {
    let (batch, side) = match x.shape() {
        [batch @ .., rows, columns] if rows == columns => (batch, *rows),
        other => {
            return Err(Error::message(format!("{other:?} is not a shape of square matrices")));
        }
    };
    let matrices = wide(x)?;
    let start = (Array::filled(matrices.dtype(), batch, Number::Int(1))?, matrices);
    let (product, _) = optask::repeat(side, start, |column, (product, matrices)| {
        Eliminate::new(&product, &matrices, column).apply()
    })?;
    product.cast(x.dtype())
}

/// One step of Gaussian elimination, which swaps the largest element of a column onto the diagonal.
#[op_task(unregistered, forward {
    let at = clamp(column[], 0, N - 1);
    let best[..] = clamp(argmax(|i| if i < at { -1.0 } else { abs(a[.., i, at]) }), 0, N - 1);
    let pivot[..] = a[.., best[..], at];
    let swapped[.., i: N, j: N] = if i == best[..] { a[.., at, j] } else { a[.., i, j] };
    next_product[..] = product[..] * if best[..] == at { pivot[..] } else { -pivot[..] };
    next[.., i, j] = if pivot[..] == 0.0 {
        0.0
    } else {
        swapped[.., i, j] - swapped[.., i, at] / pivot[..] * a[.., best[..], j]
    };
})]
struct Eliminate {
    #[input([..])]
    product: Tensor,
    #[input([.., N, N])]
    a: Tensor,
    #[input([], int)]
    column: Tensor,
    #[output([..])]
    next_product: Tensor,
    #[output([.., N, N])]
    next: Tensor,
}
