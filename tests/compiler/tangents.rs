//! The forward mode of attention shares the forward's kernel, and stores no scores even when it is trained through.

use optask::__private::{Stage, TensorType, placeholder, render};
use optask::ops::Attention;
use optask::prelude::*;
use optask::profile::dry_run;
use optask::{eval, jvp};

use crate::agree;
use crate::masks::WindowAttention;

/// Causal attention whose scores know nothing of the range of the sums.
#[op_task(forward {
    let s[.., i, j] = sum(|d| q[.., i, d] * k[.., j, d]) * rsqrt(float(D));
    let norm[.., i] = logsumexp(|j: 0..=i| s[.., i, j]);
    y[.., i, d] = sum(|j: 0..=i| exp(s[.., i, j] - norm[.., i]) * v[.., j, d]);
})]
struct Ranged {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., T, D])]
    k: Tensor,
    #[input([.., T, D])]
    v: Tensor,
    #[output([.., T, D])]
    y: Tensor,
}

type Function = fn(&[Tensor]) -> Result<Tensor>;

const SPELLINGS: [Function; 4] = [
    |x| Attention::new(&x[0], &x[1], &x[2]).causal(true).apply(),
    |x| Ranged::new(&x[0], &x[1], &x[2]).apply(),
    |x| WindowAttention::new(&x[0], &x[1], &x[2], 64).apply(),
    |x| x[0].matmul(&x[1].transpose(-1, -2)?)?.softmax(-1)?.matmul(&x[2]),
];

/// The second half of `x` is the direction of the first.
fn both(x: &[Tensor], attend: Function) -> Result<[Tensor; 2]> {
    jvp(&x[..3].to_vec(), &x[3..].to_vec(), |x| attend(x)).map(Into::into)
}

#[test]
fn it_is_one_kernel_of_six_products_that_skip_what_a_mask_hides() -> Result<()> {
    let x = [(); 6].map(|()| placeholder(TensorType::new(DType::F32, &[1, 4, 4096, 64])));
    for (position, attend) in SPELLINGS.into_iter().enumerate() {
        let graph = render(&both(&x, attend)?, Stage::Graph)?;
        let count = |words: &str| graph.lines().filter(|line| line.contains(words)).count();
        assert_eq!(count("kernel "), 1, "{graph}");
        // The other two are the total of the weights, and its tangent.
        assert_eq!(count("sum(|"), 8, "{graph}");
        assert_eq!(count("sum(|d| if"), if position < 3 { 3 } else { 0 }, "{graph}");
    }
    Ok(())
}

fn gradients(x: &Vec<Tensor>, attend: Function) -> Result<Vec<Tensor>> {
    let loss = |x: &Vec<Tensor>| both(x, attend).and_then(|[y, dy]| y.mse_loss(&dy));
    Ok(value_and_grad(x, loss)?.1)
}

#[test]
fn training_through_it_stores_no_scores() -> Result<()> {
    let x = vec![placeholder(TensorType::new(DType::F32, &[1, 4, 4096, 64])); 6];
    for attend in SPELLINGS {
        let graph = render(&gradients(&x, attend)?, Stage::Graph)?;
        let mut stored = graph.lines().filter_map(|line| Some(line.split_once(" over ")?.0));
        assert!(
            !stored
                .any(|arrays| arrays.contains("4096, 4096]")
                    || arrays.contains("4096, 2049..=4096]")),
            "{graph}"
        );
    }
    Ok(())
}

/// At these lengths, a tile has as many rows as it ever gets.
#[test]
fn its_memory_is_linear_in_the_length() -> Result<()> {
    let peaks = |length: usize| -> Result<[usize; 2]> {
        let x = vec![Tensor::from_slice(&vec![0f32; length * 16], &[1, 1, length, 16])?; 6];
        let alone = dry_run(|| eval(&both(&x, SPELLINGS[0])?))?.1;
        let trained = dry_run(|| eval(&gradients(&x, SPELLINGS[0])?))?.1;
        Ok([alone.peak_bytes(), trained.peak_bytes()])
    };
    for (short, long) in peaks(1 << 17)?.into_iter().zip(peaks(1 << 18)?) {
        assert!(long < short * 5 / 2, "{short} and {long} bytes");
    }
    Ok(())
}

#[test]
fn tangents_and_their_gradients_are_right_over_several_tiles() {
    agree(&[&[1, 1, 100, 4][..]; 6], |x| Ok(both(x, SPELLINGS[0])?[1].clone()));
}
