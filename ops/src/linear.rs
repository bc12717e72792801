//! Matrix products.

use crate::prelude::*;

/// Multiplies each row by a transposed weight matrix, and adds a bias.
#[op_task(forward { y[.., o] = sum(|i| x[.., i] * w[o, i]) + bias[o].or(0.0); })]
pub struct Linear {
    #[input([.., I])]
    x: Tensor,
    /// One row for each output.
    #[weight([O, I])]
    w: Tensor,
    #[weight([O])]
    bias: Option<Tensor>,
    #[output([.., O])]
    y: Tensor,
}

/// Multiplies the matrices in the last two axes. The axes before them broadcast.
#[op_task(compose)]
pub struct Matmul {
    /// Of shape `[.., M, K]`.
    #[input]
    a: Tensor,
    /// Of shape `[.., K, N]`.
    #[input]
    b: Tensor,
    /// Of shape `[.., M, N]`.
    #[output]
    y: Tensor,
}

impl Compose for Matmul {
    fn compose(&self) -> Result<Tensor> {
        // The formula's `broadcast` would stretch the axes of the matrices too.
        let (a, b) = (self.a.shape(), self.b.shape());
        let &[.., _, columns] = a else {
            return Err(Error::shape("Matmul", "a", a, "it must have at least 2 axes: [.., M, K]"));
        };
        if !matches!(*b, [.., rows, _] if rows == columns) {
            let expected =
                format!("it must be [.., K, N] with K = {columns}, because `a` has shape {a:?}");
            return Err(Error::shape("Matmul", "b", b, expected));
        }
        BroadcastMatmul::new(&self.a, &self.b).apply()
    }
}

/// A matrix product in which any axis may broadcast: the formula of `Matmul`.
#[op_task(forward { y[.., m, n] = sum(|k| a[.., m, k] * b[.., k, n]); })]
struct BroadcastMatmul {
    #[input([.., M, K], broadcast)]
    a: Tensor,
    #[input([.., K, N], broadcast)]
    b: Tensor,
    #[output([.., M, N])]
    y: Tensor,
}
