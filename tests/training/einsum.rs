//! `einsum`, against the operators that say the same.

use optask::einsum;
use optask::prelude::*;

use crate::{assert_close, assert_error};

#[test]
fn equations_mean_what_they_do_in_numpy() -> Result<()> {
    Device::Reference.scope(|| {
        let (a, b, square) =
            (Tensor::randn(&[2, 1, 3, 4])?, Tensor::randn(&[5, 4, 3])?, Tensor::randn(&[3, 3])?);
        let (row, masked) = (Tensor::randn(&[3])?, (&square * Tensor::eye(3))?);
        let cases = [
            ("...ij, ...jk -> ...ik", vec![&a, &b], a.matmul(&b)?),
            ("...ij,...jk", vec![&a, &b], a.matmul(&b)?),
            ("nbij,bjk->kn", vec![&a, &b], a.matmul(&b)?.sum_over(&[1, 2])?.transpose(0, 1)?),
            ("i...->i", vec![&b], b.sum_over(&[1, 2])?),
            ("cbA", vec![&b], b.permute(&[2, 1, 0])?),
            ("ii", vec![&square], masked.sum()?),
            ("ii->i", vec![&square], masked.sum_over(&[0])?),
            ("i,ij,j", vec![&row, &square, &row], (row.unsqueeze(1)? * &square * &row)?.sum()?),
        ];
        for (equation, operands, expected) in cases {
            assert_close(equation, &einsum(equation, &operands)?, &expected);
        }
        let (counts, scale) = (Tensor::new([1i64 << 40, 1])?, Tensor::full(&[], 3i64)?);
        assert_eq!(einsum("i,->", &[&counts, &scale])?.item::<i64>()?, 3 + (3 << 40));
        Ok(())
    })
}

#[test]
fn a_chain_has_the_gradients_of_its_products() -> Result<()> {
    let factors = [Tensor::randn(&[9, 17])?, Tensor::randn(&[17, 8])?, Tensor::randn(&[8, 5])?];
    let (_, found) =
        value_and_grad(&factors, |[a, b, c]| einsum("ij,jk,kl", &[a, b, c])?.sin()?.sum())?;
    optask::eval(&found)?;
    let moved = factors.map(|factor| factor.to_device(Device::Reference).unwrap());
    let (_, expected) = value_and_grad(&moved, |[a, b, c]| a.matmul(b)?.matmul(c)?.sin()?.sum())?;
    found
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_close("a gradient", found, expected));
    Ok(())
}

#[test]
fn a_bad_equation_says_what_is_wrong() -> Result<()> {
    let x = Tensor::zeros(&[2, 3])?;
    for (equation, count, words) in [
        ("ij,jk", 1, "the count of terms is 2, but that of tensors is 1"),
        ("ijk", 1, "`ijk` does not fit a tensor of shape [2, 3]"),
        ("i1", 1, "`1` is no letter"),
        ("...i...", 1, "one `...`"),
        ("ij->ik", 1, "`k` does not"),
        ("ij->ii", 1, "`i` does not"),
        ("ij,jk", 2, "operands.1"),
        ("ii", 1, file!()),
    ] {
        assert_error(einsum(equation, &vec![&x; count]), words);
    }
    assert_error(einsum("", &[]), file!());
    Ok(())
}

/// One statement would have 2⁶⁰ points, or 41 indices.
#[test]
fn a_long_chain_is_taken_two_at_a_time() -> Result<()> {
    Device::Reference.scope(|| {
        let letters = Vec::from_iter(('a'..='z').chain('A'..='Z'));
        for (side, count) in [(16, 14), (2, 40)] {
            // It moves each row one on, and doubles it.
            let shift = (0..side * side)
                .map(|at| if (at / side + 1) % side == at % side { 2f32 } else { 0.0 });
            let shift = Tensor::from_slice(&Vec::from_iter(shift), &[side, side])?;
            let terms = Vec::from_iter(letters.windows(2).take(count).map(String::from_iter));
            let (total, gradient) = value_and_grad(&shift, |it| {
                einsum(&terms.join(","), &vec![it; count])?.at((0, (count % side) as i64))
            })?;
            assert_eq!(total.item::<f32>()?, 2f32.powi(count as i32));
            assert_eq!(
                (gradient * &shift)?.sum()?.item::<f32>()?,
                count as f32 * 2f32.powi(count as i32)
            );
        }
        Ok(())
    })
}
