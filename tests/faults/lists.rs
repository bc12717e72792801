//! Lists of very many tensors.

use std::collections::BTreeMap;

use optask::__private::{Stage, render};
use optask::ops::Aggregate;
use optask::prelude::*;
use optask::profile::{capture, dry_run};

/// What it takes to compile and to run something.
#[derive(Debug)]
struct Cost {
    /// The distinct kernels, and the length of their statements in index notation.
    kernels: usize,
    text: usize,
    /// What all launches read and write.
    bytes: u64,
}

type Program = fn(usize) -> Result<Vec<Tensor>>;

fn cost(program: Program, size: usize) -> Cost {
    let (_, seen) = dry_run(|| optask::eval(&program(size)?)).unwrap();
    let tasks = &seen.records().kernels;
    let texts = BTreeMap::from_iter(tasks.iter().map(|task| (&task.name, task.formula().len())));
    let bytes = tasks.iter().map(|task| task.bytes).sum();
    Cost { kernels: texts.len(), text: texts.values().sum(), bytes }
}

/// Ten times the size takes about the same code, and about ten times the traffic. What fuses at the ends
/// of a run of equal kernels differs from size to size.
#[track_caller]
fn assert_linear(program: Program, size: usize) {
    let [few, many] = [size, 10 * size].map(|size| cost(program, size));
    assert!(many.kernels <= few.kernels + 2, "{few:?}, then {many:?}");
    assert!(many.text <= 2 * few.text, "{few:?}, then {many:?}");
    assert!(many.bytes <= 12 * few.bytes, "{few:?}, then {many:?}");
}

#[track_caller]
fn assert_agrees(program: Program, size: usize) {
    let run = || {
        let results = program(size)?;
        optask::eval(&results)?;
        results.iter().map(|result| result.cast(DType::F32)?.to_vec()).collect::<Result<Vec<_>>>()
    };
    let (actual, expected): (Vec<Vec<f32>>, _) =
        (run().unwrap(), Device::Reference.scope(run).unwrap());
    for (result, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let largest = expected.iter().fold(0f32, |most, value| most.max(value.abs()));
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 2e-5 * largest;
        assert!(actual.iter().zip(expected).all(is_close), "{result}: {actual:?}, {expected:?}");
    }
}

/// Small whole numbers, whose sums are exact.
fn numbers(count: usize, seed: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|at| ((at * 7 + seed * 3) % 11) as f32 - 5.0))
}

fn tensor(shape: &[usize], seed: usize) -> Result<Tensor> {
    Tensor::from_slice(&numbers(shape.iter().product(), seed), shape)
}

fn rows(count: usize, shape: &[usize]) -> Result<Vec<Tensor>> {
    (0..count).map(|seed| tensor(shape, seed)).collect()
}

fn with_gradients(
    inputs: Vec<Tensor>,
    loss: impl Fn(&Vec<Tensor>) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let (loss, mut results) = value_and_grad(&inputs, loss)?;
    results.push(loss);
    Ok(results)
}

fn squares(x: &Tensor) -> Result<Tensor> {
    (x * x)?.sum()
}

#[test]
fn the_gradient_of_a_stack_is_linear() -> Result<()> {
    let on_first: Program =
        |count| with_gradients(rows(count, &[8])?, |xs| Tensor::stack(xs, 0)?.tanh()?.sum());
    let on_last: Program =
        |count| with_gradients(rows(count, &[3, 2])?, |xs| squares(&Tensor::stack(xs, -1)?));
    let of_three_lengths: Program = |count| {
        let xs = (0..count).map(|seed| tensor(&[2, 1 + seed % 3], seed)).collect::<Result<_>>()?;
        with_gradients(xs, |xs| squares(&Tensor::concat(xs, 1)?))
    };
    for (program, size) in [(on_first, 600), (on_last, 40), (of_three_lengths, 40)] {
        assert_linear(program, size);
    }
    for (seed, gradient) in on_last(100)?[..100].iter().enumerate() {
        let twice = Vec::from_iter(numbers(6, seed).iter().map(|x| 2.0 * x));
        assert_eq!(gradient.to_vec::<f32>()?, twice);
    }
    Ok(())
}

#[test]
fn a_long_join_keeps_every_bit_of_every_type() -> Result<()> {
    let lengths: [fn(usize) -> usize; 2] = [|part| part % 3, |part| part];
    for length in lengths {
        let part = |at: usize| vec![[-0.0, f32::INFINITY, at as f32][at % 3]; length(at)];
        let parts = (0..40).map(|at| Tensor::from_slice(&part(at), &[length(at)]));
        let joined = Tensor::concat(&parts.collect::<Result<Vec<_>>>()?, 0)?.to_vec::<f32>()?;
        assert!(joined.into_iter().map(f32::to_bits).eq((0..40).flat_map(part).map(f32::to_bits)));
    }
    let large = Vec::from_iter((0..40).map(|at| i64::MAX - at));
    let scalars = large.iter().map(|&value| Tensor::new(value)).collect::<Result<Vec<_>>>()?;
    assert_eq!(Tensor::stack(&scalars, 0)?.to_vec::<i64>()?, large);
    Ok(())
}

#[test]
fn an_unrolled_net_with_stacked_states_has_the_kernels_of_a_short_one() {
    let net: Program = |steps| {
        let w = (tensor(&[8, 8], 0)? * 0.03)?;
        with_gradients(vec![w, tensor(&[4, steps, 8], 1)?], |inputs| {
            let (mut state, mut states) = (Tensor::zeros(&[4, 8])?, Vec::new());
            for step in 0..steps {
                state = (state.matmul(&inputs[0])? + inputs[1].at((.., step))?)?.tanh()?;
                states.push(state.clone());
            }
            squares(&Tensor::stack(&states, 1)?)
        })
    };
    assert_linear(net, 50);
    assert_agrees(net, 20);
}

/// The sum of the squares of some pieces.
fn over(pieces: impl IntoIterator<Item = Result<Tensor>>) -> Result<Tensor> {
    let each = pieces.into_iter().map(|piece| squares(&piece?));
    Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0)?.sum()
}

#[test]
fn the_gradient_of_many_slices_is_linear() {
    let programs: [Program; 4] = [
        |count| {
            let pieces = |x: &Tensor| x.split(0, &vec![2; count]);
            with_gradients(rows(1, &[2 * count, 3])?, |x| over(pieces(&x[0])?.into_iter().map(Ok)))
        },
        |count| {
            with_gradients(rows(1, &[3, count, 5])?, |x| {
                over((0..count).map(|t| x[0].at((1.., t))))
            })
        },
        |count| {
            with_gradients(rows(1, &[count + 2, 70])?, |x| {
                over((0..count).map(|t| x[0].slice(0, t..t + 3)))
            })
        },
        |count| {
            let inner = |x: &Tensor| over((0..count).map(|t| x.at(t)));
            with_gradients(rows(1, &[count, 3])?, |x| squares(&value_and_grad(&x[0], inner)?.1))
        },
    ];
    for program in programs {
        assert_linear(program, 60);
        assert_agrees(program, 30);
    }
}

#[test]
fn overlapping_slices_add_up_their_gradients_in_f32() -> Result<()> {
    let x = Tensor::ones(&[400])?.cast(DType::BF16)?;
    let (_, gradient) = value_and_grad(&x, |x| {
        let windows = (0..300).map(|start| x.slice_at(0, start % 3, 2));
        Tensor::concat(&windows.collect::<Result<Vec<_>>>()?, 0)?.cast(DType::F32)?.sum()? * 3.0
    })?;
    assert_eq!(gradient.cast(DType::F32)?.to_vec::<f32>()?[..5], [300.0, 600.0, 600.0, 300.0, 0.0]);
    Ok(())
}

#[test]
fn long_or_strided_windows_that_slide_share_their_kernels() {
    let long: Program = |count| {
        let x = tensor(&[2 * count], 0)?;
        (0..count).map(|start| squares(&x.slice(0, start..start + count)?)).collect()
    };
    let strided: Program = |count| {
        let x = tensor(&[4 * count], 0)?;
        (0..count).map(|start| squares(&x.slice_step(0, start..4 * count, count)?)).collect()
    };
    for program in [long, strided] {
        assert!(cost(program, 300).kernels <= cost(program, 30).kernels);
        assert_agrees(program, 30);
    }
}

#[op_task(forward {
    let mean[d] = mean(|n| xs[n, d] * xs[n, d]);
    ys[n, d] = xs[n, d] * gains[n, d] - mean[d];
})]
struct Centre {
    #[input([N, D])]
    xs: Vec<Tensor>,
    #[input([N, D], broadcast)]
    gains: Vec<Tensor>,
    #[output([N, D])]
    ys: Vec<Tensor>,
}

fn centred(xs: &[Tensor]) -> Result<Vec<Tensor>> {
    let gain = |n: usize| tensor(&[5][..n % 2], n);
    Centre::new(xs, (0..xs.len()).map(gain).collect::<Result<Vec<_>>>()?).apply()
}

#[test]
fn an_operator_on_long_lists_is_linear() -> Result<()> {
    let program: Program =
        |count| with_gradients(rows(count, &[5])?, |xs| over(centred(xs)?.into_iter().map(Ok)));
    assert_linear(program, 60);
    assert_agrees(program, 60);
    for count in [2, 32] {
        let ys = centred(&rows(count, &[5])?)?;
        let mean =
            |d: usize| (0..count).map(|n| numbers(5, n)[d].powi(2)).sum::<f32>() / count as f32;
        for n in [0, 1] {
            let y = (0..5).map(|d| numbers(5, n)[d] * numbers(5, n)[d * n] - mean(d));
            assert_eq!(ys[n].to_vec::<f32>()?, Vec::from_iter(y));
        }
    }
    Ok(())
}

#[test]
fn pieces_that_are_read_one_by_one_are_computed_once() -> Result<()> {
    let traffic = |program: Program, count| {
        let pieces = program(count)?;
        let (_, seen) = capture(|| pieces.iter().try_for_each(Tensor::eval))?;
        let records = seen.records();
        Ok::<u64, optask::Error>(
            records.launches.iter().map(|it| records.kernels[it.kernel].bytes).sum(),
        )
    };
    let programs: [Program; 3] = [
        |count| centred(&rows(count, &[5])?),
        |count| tensor(&[count, 5], 0)?.softmax(0)?.split(0, &vec![1; count]),
        |count| {
            with_gradients(rows(count, &[5])?, |xs| squares(&Tensor::stack(xs, 0)?.softmax(0)?))
        },
    ];
    for program in programs {
        assert!(traffic(program, 200)? <= 6 * traffic(program, 40)?);
    }
    Ok(())
}

#[op_task(compose)]
struct Copies {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    ys: Vec<Tensor>,
    #[arg]
    count: usize,
}

impl Compose for Copies {
    fn compose(&self) -> Result<Vec<Tensor>> {
        Ok(vec![self.x.clone(); self.count])
    }
}

#[test]
fn a_list_of_too_many_pieces_is_refused() -> Result<()> {
    let x = Tensor::zeros(&[65_537])?;
    let (outcome, seen) = capture(|| Ok(x.split(0, &vec![1; 65_537])))?;
    for outcome in [outcome, Copies::new(&x, 65_537).apply()] {
        assert!(outcome.is_err_and(|error| error.to_string().contains("the most is 65536")));
    }
    assert!(seen.records().operators.is_empty(), "no piece is cut first");
    assert_eq!(Copies::new(&x, 65_536).apply()?.len(), 65_536);
    Ok(())
}

#[op_task(forward {
    y[d] = x[d] + sum(|n| float(n + 1) * xs[n, d]) + sum(|m| float(counts[m, d]));
}, backward {
    xs.grad[n, d] = float(n + 1) * y.grad[d];
})]
struct Weighted {
    #[input([D])]
    x: Tensor,
    #[input([N, D], broadcast)]
    xs: Vec<Tensor>,
    #[input([M, D], int, untrainable)]
    counts: Vec<Tensor>,
    #[output([D])]
    y: Tensor,
}

#[test]
fn a_list_may_be_empty_or_mix_shapes_and_integer_types() -> Result<()> {
    let (x, none) = (Tensor::new([1f32, 2.0])?, Vec::<Tensor>::new());
    assert_eq!(Weighted::new(&x, &none, &none).apply()?.to_vec::<f32>()?, [1.0, 2.0]);
    let counts = [Tensor::new([200u8, 1])?, Tensor::new([-1000i32, 0])?];
    let xs = (0..20).map(|n| Tensor::ones(&[2][..n % 2])).collect::<Result<_>>()?;
    let results = with_gradients(xs, |xs| Weighted::new(&x, xs, &counts).apply()?.sum())?;
    assert_eq!(results[20].item::<f32>()?, 3.0 + 2.0 * 210.0 - 799.0);
    assert_eq!(results[18].to_vec::<f32>()?, [38.0]);
    assert_eq!(results[19].to_vec::<f32>()?, [20.0; 2]);
    Ok(())
}

#[test]
fn long_lists_are_right_inside_loops_and_checkpoints() {
    fn rotated(x: &Tensor, w: &Tensor) -> Result<Tensor> {
        let rows = (0..20).map(|row| (x.at((row + 1) % 20)? * w)?.tanh());
        Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)
    }
    let program: Program = |trips| {
        let inputs = vec![(tensor(&[4], 0)? * 0.1)?, (tensor(&[trips, 20, 4], 1)? * 0.1)?];
        with_gradients(inputs, |inputs| {
            let (last, all) = optask::scan(Tensor::ones(&[20, 4])?, &inputs[1], |state, x| {
                let own = rotated(&x, &inputs[0])?;
                let next = rotated(&(state + &own)?, &inputs[0])?;
                Ok((next, own))
            })?;
            squares(&optask::checkpoint(|| rotated(&last, &inputs[0]))?)? + squares(&all)?
        })
    };
    assert_agrees(program, 3);
}

#[test]
fn a_step_over_very_many_parameters_has_narrow_enough_kernels() -> Result<()> {
    let mut params = rows(600, &[2])?.into_iter().map(Param::new).collect::<Result<Vec<_>>>()?;
    let loss = |params: &Vec<Param>| {
        params.iter().try_fold(Tensor::zeros(&[2])?, |sum, param| sum + param.value())?.sum()
    };
    optask::optim::Sgd::new(1.0).clip_norm(1200f32.sqrt() / 2.0).step(&mut params, loss)?;
    for (seed, param) in params.iter().enumerate() {
        let moved = param.value().to_vec::<f32>()?.into_iter().zip(numbers(2, seed));
        assert!(moved.into_iter().all(|(now, before)| (before - now - 0.5).abs() < 1e-5));
    }
    Ok(())
}

#[op_task(forward { y[i] = sum(|k| taps[k] * x[i + k].or(0.0)); })]
struct Filter {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg]
    taps: Vec<f32>,
}

/// A launch on a GPU takes 4,096 bytes of parameters, which is 512 pointers.
#[test]
fn no_kernel_has_too_many_parameters_for_a_gpu() -> Result<()> {
    const COUNT: usize = 600;
    let (xs, values) = (rows(COUNT, &[4])?, Vec::from_iter((0..COUNT).map(|n| numbers(4, n))));
    let total = (0..4).map(|at| values.iter().map(|row| row[at]).sum());
    let experts = xs.iter().map(|x| x.reshape(&[1, 4])).collect::<Result<Vec<_>>>()?;
    let (gates, assign) = (Tensor::new([[1f32]])?, Tensor::new([[COUNT as i64 - 2]])?);
    let cases = [
        (Tensor::stack(&xs, 0)?, values.concat()),
        (xs[1..].iter().try_fold(xs[0].clone(), |sum, x| sum + x)?, total.collect()),
        (Aggregate::new(&gates, &assign, &experts).apply()?, values[COUNT - 2].clone()),
        (
            Filter::new(&Tensor::ones(&[COUNT])?, numbers(COUNT, 0)).apply()?,
            (0..COUNT).map(|at| numbers(COUNT - at, 0).iter().sum()).collect(),
        ),
    ];
    for (result, expected) in cases {
        let source = render(std::slice::from_ref(&result), Stage::Cuda)?;
        let kernels = source.split("__global__").skip(1);
        let pointers = kernels.map(|kernel| kernel.split('{').next().unwrap().matches('*').count());
        assert!((1..=512).contains(&pointers.max().unwrap()));
        assert_eq!(result.to_vec::<f32>()?, expected);
    }
    Ok(())
}
