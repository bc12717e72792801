//! Attention over more keys than a tile holds.

use optask::__private::{Stage, render};
use optask::ops::Attention;
use optask::prelude::*;

use crate::support::{agree, assert_close, counted, on_gpu, tensor, tensors};

pub fn causal(x: &[Tensor]) -> Result<Tensor> {
    Attention::new(&x[0], &x[1], &x[2]).causal(true).apply()
}

/// A user's variant, with a soft cap, and a window that hides the first tiles of the later rows.
#[op_task(forward {
    let s[.., i, j] = if j > i || i - j >= 40 { -INFINITY } else { 5.0 * tanh(sum(|d| q[.., i, d] * k[.., j, d])) };
    let top[.., i] = detach(max(|j| s[.., i, j]));
    y[.., i, e] = sum(|j| exp(s[.., i, j] - top[.., i]) * v[.., j, e])
        / sum(|j| exp(s[.., i, j] - top[.., i]));
})]
pub struct Windowed {
    #[input([.., T, D])]
    q: Tensor,
    #[input([.., T, D])]
    k: Tensor,
    #[input([.., T, E])]
    v: Tensor,
    #[output([.., T, E])]
    y: Tensor,
}

/// Its weights are not proportional to `exp(-top)`, so they must wait for the true maximum.
#[op_task(forward {
    let s[i, j] = sum(|d| q[i, d] * k[j, d]);
    let top[i] = max(|j| s[i, j]);
    y[i, e] = sum(|j| (exp(s[i, j] - top[i]) + 0.25) * v[j, e]);
})]
pub struct Floored {
    #[input([T, D])]
    q: Tensor,
    #[input([S, D])]
    k: Tensor,
    #[input([S, E])]
    v: Tensor,
    #[output([T, E])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn long_rows_are_right_both_ways() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        agree(Device::Cpu, dtype, &[&[1, 4, 150, 24], &[1, 2, 201, 24], &[1, 2, 201, 8]], causal);
    }
    let masked = |x: &[Tensor]| Attention::new(&x[0], &x[1], &x[2]).mask(&x[3]).apply();
    agree(
        Device::Cpu,
        DType::F32,
        &[&[2, 1, 9, 4], &[2, 1, 300, 4], &[2, 1, 300, 4], &[9, 300]],
        masked,
    );
    agree(Device::Cpu, DType::F32, &[&[2, 200, 8][..]; 3], |x| {
        Windowed::new(&x[0], &x[1], &x[2]).apply()
    });
    agree(Device::Cpu, DType::F32, &[&[20, 8], &[200, 8], &[200, 8]], |x| {
        Floored::new(&x[0], &x[1], &x[2]).apply()
    });
}

#[test]
#[ignore = "needs sim/run"]
fn the_running_maximum_survives_empty_rows_and_huge_scores() {
    const KEYS: usize = 200;
    let bias = |at: usize| match (at / KEYS, at % KEYS) {
        (0, _) | (1, ..150) | (2, 70..) => f32::NEG_INFINITY,
        (3, key) => 300.0 * key as f32 - 30000.0,
        (4, key) => -300.0 * key as f32,
        (5, 180) => f32::NAN,
        _ => 0.0,
    };
    let run = || {
        let x = tensors(DType::F32, &[&[1, 1, 8, 4], &[1, 1, KEYS, 4], &[1, 1, KEYS, 4]])?;
        let mask = Tensor::from_slice(&Vec::from_iter((0..8 * KEYS).map(bias)), &[8, KEYS])?;
        Attention::new(&x[0], &x[1], &x[2]).mask(&mask).apply()?.to_vec::<f32>()
    };
    let actual = on_gpu(run);
    assert!(actual[..4] == [0.0; 4] && actual[20].is_nan());
    assert_close("attention", &actual, &Device::Reference.scope(run).unwrap(), DType::F32);
}

#[test]
#[ignore = "needs sim/run"]
fn scores_are_computed_once_forward_and_never_stored() {
    const LENGTH: u64 = 512;
    const WIDTH: u64 = 16;
    // Each instruction does 16 x 8 x 16 multiplications.
    const ONE_PRODUCT: u64 = LENGTH * LENGTH * WIDTH / 2048;
    let shape = [1, 1, LENGTH as usize, WIDTH as usize];
    let attend = |x: &[Tensor]| Attention::new(&x[0], &x[1], &x[2]).apply();
    let cost =
        |results: &[Tensor]| counted(["mma", "write_bytes"], || optask::eval(results).unwrap());
    on_gpu(|| {
        let x = tensors(DType::BF16, &[&shape[..]; 3])?;
        let [mma, written] = cost(&[attend(&x)?]);
        assert_eq!(mma, 2 * ONE_PRODUCT);
        assert!(written < LENGTH * LENGTH / 2, "{written}");
        let [masked, _] = cost(&[causal(&x)?]);
        assert!(masked < mma * 6 / 10, "{masked} with a mask, and {mma} without");
        // The width of a model's heads is a constant, so no operand is copied to align it.
        let params = x.into_iter().map(Param::new).collect::<Result<Vec<_>>>()?;
        let (loss, gradients) = optask::value_and_grad(&params, |params| {
            let y = attend(&Vec::from_iter(params.iter().map(Param::value)))?;
            (&y * tensor(y.dtype(), y.shape(), 9)?)?.sum()
        })?;
        let results = gradients.iter().map(|(_, gradient)| gradient.clone()).chain([loss]);
        let [_, written] = cost(&Vec::from_iter(results));
        assert!(written < LENGTH * LENGTH * 4, "{written}");
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn attention_that_was_cast_up_to_f32_is_as_accurate_as_f32() {
    let run = || {
        let x = tensors(DType::BF16, &[&[1, 1, 40, 16][..]; 3])?;
        causal(&x.iter().map(|x| x.cast(DType::F32)).collect::<Result<Vec<_>>>()?)?.to_vec::<f32>()
    };
    assert_close("attention", &on_gpu(run), &Device::Reference.scope(run).unwrap(), DType::F32);
}

/// The tangent of `attend`, where the second half of `x` is the direction of the first.
fn tangent(x: &[Tensor], attend: fn(&[Tensor]) -> Result<Tensor>) -> Result<Tensor> {
    Ok(optask::jvp(&x[..3].to_vec(), &x[3..].to_vec(), |x| attend(x))?.1)
}

#[test]
#[ignore = "needs sim/run"]
fn a_tangent_shares_the_pass_of_its_forward() {
    const LENGTH: u64 = 256;
    const ONE_PRODUCT: u64 = LENGTH * LENGTH * 16 / 2048;
    on_gpu(|| {
        let x = tensors(DType::BF16, &[&[1, 1, LENGTH as usize, 16][..]; 6])?;
        let dy = tangent(&x, |x| Attention::new(&x[0], &x[1], &x[2]).apply())?;
        let [mma, written] = counted(["mma", "write_bytes"], || dy.eval().unwrap());
        assert_eq!(mma, 6 * ONE_PRODUCT);
        assert!(written < LENGTH * LENGTH * 2, "{written}");
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn tangents_follow_the_running_maximum() {
    for (dtype, length) in [(DType::BF16, 70), (DType::F32, 140)] {
        let run = || {
            let x = tensors(dtype, &[&[1, 1, length, 16][..]; 6])?;
            tangent(&x, causal)?.cast(DType::F32)?.to_vec::<f32>()
        };
        assert_close("the tangent", &on_gpu(run), &Device::Cpu.scope(run).unwrap(), dtype);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn few_queries_share_out_their_keys() {
    const KEYS: usize = 700;
    // The first runs of keys are wholly hidden, and from the second query all keys are.
    let bias =
        |at: usize| if at < 300 || at / KEYS == 1 { f32::NEG_INFINITY } else { (at % 7) as f32 };
    for (dtype, heads, queries) in [(DType::F32, 2, 1), (DType::BF16, 4, 2)] {
        let run = || {
            let x =
                tensors(dtype, &[&[1, heads, queries, 64], &[1, 2, KEYS, 64], &[1, 2, KEYS, 32]])?;
            let mask = Tensor::from_slice(
                &Vec::from_iter((0..queries * KEYS).map(bias)),
                &[queries, KEYS],
            )?;
            let y = Attention::new(&x[0], &x[1], &x[2]).mask(&mask.cast(dtype)?).apply()?;
            let ir = render(std::slice::from_ref(&y), Stage::CudaIr)?;
            Ok((y.cast(DType::F32)?.to_vec::<f32>()?, ir))
        };
        let ((actual, ir), (expected, _)) = (on_gpu(run), Device::Reference.scope(run).unwrap());
        assert_close("attention", &actual, &expected, dtype);
        // Blocks share out the runs of both sets of keys, in the one launch that reads them.
        let reading = |line: &&str| {
            line.starts_with("kernel") && (line.contains("%k:") || line.contains("%v:"))
        };
        let kernels = Vec::from_iter(ir.lines().filter(reading));
        let blocks = format!("blocks {} ", 2 * KEYS.div_ceil(32));
        assert!(matches!(kernels[..], [only] if only.contains(&blocks)), "{kernels:#?}");
    }
}
