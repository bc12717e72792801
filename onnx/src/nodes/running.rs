//! Running sums and products.

use super::padding::pad_with;
use super::prelude::*;

pub const ROWS: &[Row] = &[
    row("CumSum", 11, "N #I -> N", |node| running(node, 0, |x| x.cumsum(1))),
    row("CumProd", 26, "N #I -> N", |node| running(node, 1, |x| CumProd::new(x).apply())),
    row("LogCumSumExp", 29, "F -> F", |node| {
        let axis = node.int("axis", 0);
        unary(move |x| along_middle(x, x.axis(axis)?, |x| LogCumSumExp::new(x).apply()))
    }),
];

fn along_middle(
    x: &Tensor,
    axis: usize,
    formula: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let roomy = if x.dtype().is_float() { wide(x)? } else { x.clone() };
    formula(&around(&roomy, axis)?)?.cast(x.dtype())?.reshape(x.shape())
}

fn running(node: &mut Node<'_, '_>, start: i64, formula: fn(&Tensor) -> Result<Tensor>) -> Kernel {
    let (is_reversed, is_exclusive) = (node.flag("reverse", false), node.flag("exclusive", false));
    let turned = move |x: Tensor| if is_reversed { x.flip(&[1]) } else { Ok(x) };
    one(move |call| {
        let x = call.tensor(0)?;
        along_middle(&x, x.axis(call.number(1)?.int())?, |x| {
            let mut terms = turned(x.clone())?;
            if is_exclusive {
                terms = pad_with(&terms, &[0, 1, 0], &[0; 3], Number::Int(start))?
                    .slice(1, 0..x.shape()[1])?;
            }
            turned(formula(&terms)?)
        })
    })
}

#[op_task(unregistered, forward { y[r, t, w] = y[r, t - 1, w].or(1) * x[r, t, w]; })]
struct CumProd {
    #[input([R, T, W], any)]
    x: Tensor,
    #[output([R, T, W], any)]
    y: Tensor,
}

#[op_task(unregistered, forward { y[r, t, w] = logaddexp(y[r, t - 1, w].or(-INFINITY), x[r, t, w]); })]
struct LogCumSumExp {
    #[input([R, T, W])]
    x: Tensor,
    #[output([R, T, W])]
    y: Tensor,
}
