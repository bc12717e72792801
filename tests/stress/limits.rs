//! What lies at each limit works, and what lies past it is refused.

use optask::__private::{Stage, render};
use optask::prelude::*;

use crate::process::setting;

#[track_caller]
fn assert_refused(result: Result<Tensor>, words: &str) {
    let message = result.and_then(|tensor| tensor.eval()).expect_err(words).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

#[test]
fn a_tensor_has_up_to_sixteen_axes() -> Result<()> {
    let x = Tensor::from_slice(&Vec::from_iter((0..1 << 16).map(|n| n as f32)), &[2; 16])?;
    let reversed = x.permute(&Vec::from_iter((0..16).rev()))?;
    assert_eq!(reversed.to_vec::<f32>()?[..3], [0.0, 32768.0, 16384.0]);
    let (_, gradient) = value_and_grad(&x, |x| x.max_over(&[0, 5, 15])?.sum())?;
    assert_eq!(gradient.sum()?.item::<f32>()?, 8192.0);
    assert_refused(Tensor::zeros(&[1; 17]), "at most 16 axes");
    assert_refused(x.reshape(&[&[1], x.shape()].concat()), "at most 16 axes");
    assert_refused(x.cast(DType::I32)?.embedding(&Tensor::zeros(&[1, 2])?), "`y` would have 17");
    Ok(())
}

#[test]
fn a_tensor_that_cannot_exist_is_an_error_and_the_next_one_works() -> Result<()> {
    assert_refused(Tensor::zeros(&[1 << 29, 1 << 29]), "too many elements");
    assert_refused(Tensor::zeros(&[0, usize::MAX]), "too many elements");
    let column = Tensor::ones(&[1 << 20, 1])?;
    assert_refused(&column + column.reshape(&[1, 1 << 20])?, "out of memory");
    assert_eq!(column.sum()?.item::<f32>()?, 1048576.0);
    Ok(())
}

#[op_task(forward { y[] = sum(|i, j, k| x[i] * x[j] + x[k]); })]
struct Cubic {
    #[input([N])]
    x: Tensor,
    #[output([])]
    y: Tensor,
}

#[op_task(forward { y[] = sum(|..| x[..] * sum(|..| x[..] * sum(|i| v[i] * x[..]))); })]
struct ManyIndices {
    #[input([..])]
    x: Tensor,
    #[input([N])]
    v: Tensor,
    #[output([])]
    y: Tensor,
}

#[op_task(forward { ys[n] = x[n]; })]
struct Apart {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    ys: Vec<Tensor>,
}

#[test]
fn too_many_points_indices_or_tensors_are_refused() -> Result<()> {
    let long = Tensor::zeros(&[1 << 19])?;
    assert_refused(Cubic::new(&long).apply(), "too many points");
    assert_refused(
        ManyIndices::new(&Tensor::zeros(&[2; 16])?, &long).apply(),
        "at most 32 indices",
    );
    assert_refused(Apart::new(&long).apply().map(|ys| ys[0].clone()), "the most is 65536");
    Ok(())
}

/// Doubles its calls once for each token in brackets, and defines an operator that makes them in a chain.
macro_rules! chain {
    ($name:ident, [], $($terms:tt)*) => {
        #[op_task(forward { y[i] = x[i] $($terms)*; })]
        struct $name {
            #[input([N])]
            x: Tensor,
            #[output([N])]
            y: Tensor,
        }
    };
    ($name:ident, [$once:tt $($twice:tt)*], $($terms:tt)*) => {
        chain!($name, [$($twice)*], $($terms)* $($terms)*);
    };
}

// With seven calls in each of 16 copies, this is near the deepest expression that compiles.
chain!(Deep, [1 2 3 4], .sin().max(-2.0).tanh().abs().sqrt().min(x[i] + 1.0).clamp(0.0, 2.0));

#[test]
fn the_deepest_expression_has_two_derivatives() -> Result<()> {
    let chain = |x: f64| (0..16).fold(x, |y, _| y.sin().tanh().sqrt());
    let slope = |x: &Tensor| Ok(value_and_grad(x, |x| Deep::new(x).apply()?.sum())?.1);
    let x = Tensor::from_slice(&[0.5f32], &[1])?;
    let (first, second) = value_and_grad(&x, |x| slope(x)?.sum())?;
    let [behind, here, ahead] = [0.499, 0.5, 0.501].map(chain);
    let expected = [(ahead - behind) / 2e-3, (ahead - 2.0 * here + behind) / 1e-6];
    for (actual, expected) in [first, second].iter().zip(expected) {
        let actual = f64::from(actual.item::<f32>()?);
        assert!((actual / expected - 1.0).abs() < 1e-2, "{actual} is not {expected}");
    }
    Ok(())
}

#[test]
fn a_chain_of_a_hundred_thousand_operations_evaluates_and_drops() -> Result<()> {
    let one = Tensor::from_slice(&[1f32], &[1])?;
    let chain = (0..100_000).try_fold(one.clone(), |x, _| x + &one)?;
    assert_eq!(chain.item::<f32>()?, 100_001.0);
    Ok(())
}

/// A graph this short is fused more eagerly, into statements that then share a loop.
#[test]
fn a_chain_that_fuses_deeply_overflows_no_stack() -> Result<()> {
    let one = Tensor::new([1f32; 8])?;
    let chain = (0..3000).try_fold(one.clone(), |x, _| x + &one)?;
    assert_eq!(chain.to_vec::<f32>()?, [3001.0; 8]);
    Ok(())
}

#[test]
fn hundreds_of_tensors_are_joined_in_order() -> Result<()> {
    let parts = (0..260).map(|n| Tensor::new([n, -n])).collect::<Result<Vec<_>>>()?;
    let expected = Vec::from_iter((0..260).chain((0..260).map(|n| -n)));
    assert_eq!(Tensor::stack(&parts, 1)?.to_vec::<i32>()?, expected);
    Ok(())
}

#[op_task(forward { y[i] = x[i] - x[0]; })]
struct FromTheFirst {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

/// Quadratic work would be 2^40 operations.
#[test]
fn the_gradient_of_a_read_at_a_fixed_index_is_one_sum() -> Result<()> {
    const COUNT: usize = 1 << 20;
    let x = Tensor::zeros(&[COUNT])?;
    let slope = || Ok(value_and_grad(&x, |x| FromTheFirst::new(x).apply()?.sum())?.1);
    let ((), plan) = optask::profile::dry_run(|| slope()?.eval())?;
    let operations: u64 = plan.records().kernels.iter().map(|kernel| kernel.operations).sum();
    assert!(operations < 16 * COUNT as u64, "{operations} operations");
    assert_eq!(slope()?.to_vec::<f32>()?[..2], [1.0 - COUNT as f32, 1.0]);
    Ok(())
}

#[test]
fn too_many_pending_operations_are_refused_and_their_parts_still_work() -> Result<()> {
    // Only a gradient call lets so much work stay pending.
    let chain = |x: &Tensor| {
        let early = (-x)?;
        Ok((x.clone(), early.clone(), (0..1 << 19).try_fold(early, |x, _| x.flip(&[]))?))
    };
    let ((_, early, end), _) = value_and_grad(&Tensor::new(3f32)?, chain)?;
    assert_refused(Ok(end), "524289 operations are pending behind this, and the most is 524288");
    assert_eq!(early.item::<f32>()?, -3.0);
    Ok(())
}

#[op_task(forward { y[i, j] = (i + j) % 251; })]
struct Pattern {
    #[output([rows, columns], u8)]
    y: Tensor,
    #[arg]
    rows: usize,
    #[arg]
    columns: usize,
}

#[test]
fn a_gpu_kernel_has_64_bit_offsets_where_it_needs_them() -> Result<()> {
    let ir = |columns| {
        let zeros = Device::Cpu.scope(|| Tensor::zeros(&[3, columns]))?;
        render(&[zeros], Stage::CudaIr)
    };
    let (narrow, wide) = (ir(1 << 20)?, ir(1 << 30)?);
    assert!(!narrow.contains("i64") && wide.contains("i64"), "{narrow}{wide}");
    Ok(())
}

#[test]
#[ignore = "needs 3 GiB of memory"]
fn offsets_reach_past_32_bits() -> Result<()> {
    const COLUMNS: usize = 1 << 30;
    // The simulator would take an hour, so a GPU must be asked for.
    setting("OPTASK_DEVICE").unwrap_or(Device::Cpu).scope(|| {
        let x = Pattern::new(3, COLUMNS).apply()?;
        x.eval()?;
        let ends = x.slice(1, COLUMNS - 1..COLUMNS)?.to_vec::<u8>()?;
        assert_eq!(ends, [0, 1, 2].map(|row| ((row + COLUMNS - 1) % 251) as u8));
        let ids = Tensor::from_slice(&[3 * COLUMNS as i64 - 1], &[1])?;
        assert_eq!(x.reshape(&[3 * COLUMNS])?.gather(0, &ids)?.item::<u8>()?, ends[2]);
        let row = |row: usize| (row..row + COLUMNS % 251).map(|n| n % 251).sum::<usize>();
        let sums = [0, 1, 2].map(|at| (COLUMNS / 251 * (250 * 251 / 2) + row(at)) as i64);
        assert_eq!(x.sum_over(&[1])?.to_vec::<i64>()?, sums);
        Ok(())
    })
}
