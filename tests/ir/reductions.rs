//! Reductions across threads, on the simulator, which also reports any race or misused shuffle.

use BinaryOp::{Add, And, Eq, Lt, Mul, Or};
use DType::{F32, I32, I64};

use crate::support::*;

const WIDTHS: [u32; 18] =
    [1, 2, 3, 4, 8, 12, 16, 32, 33, 48, 64, 100, 128, 160, 201, 256, 512, 1024];
const ROUNDS: usize = 2;

/// Each width, with up to 4 rows along each of y and z.
fn blocks() -> impl Iterator<Item = [u32; 3]> {
    let rows = || (1..=4).flat_map(|y| (1..=4).map(move |z| [y, z]));
    let all = WIDTHS.into_iter().flat_map(move |x| rows().map(move |[y, z]| [x, y, z]));
    all.filter(|[x, y, z]| x * y * z <= 1024)
}

/// The greatest value and its lowest index.
fn argmax(b: &mut Builder, left: &[Var], right: &[Var]) -> Vec<Var> {
    let (greater, tied) = (b.binary(Lt, right[0], left[0]), b.binary(Eq, left[0], right[0]));
    let earlier = b.binary(Lt, left[1], right[1]);
    let tie_won = b.binary(And, tied, earlier);
    let wins = b.binary(Or, greater, tie_won);
    vec![b.select(wins, left[0], right[0]), b.select(wins, left[1], right[1])]
}

/// In a loop, every thread writes its row's sum, maximum and argmax. All data is negative.
fn case(threads: [u32; 3]) -> Case {
    let launch = Launch::new(1, threads);
    let (count, mut random) = (launch.thread_count() as usize, fastrand::Rng::with_seed(7));
    let input = Buffer::ints(F32, (0..ROUNDS * count).map(|_| -random.i64(1..200)));
    let buffers = [F32, F32, I64]
        .map(|dtype| Buffer::zeros(dtype, ROUNDS * count))
        .into_iter()
        .chain([input]);
    Case::launched(&format!("{threads:?}"), launch, 3, buffers.collect(), |b, p| {
        repeat(b, LoopKind::Serial, I32, ROUNDS as i64, |b, round| {
            let (first, rank, x) =
                (b.binary_int(Mul, round, count as i64), b.thread_rank(), b.thread_index(Dim::X));
            let at = b.binary(Add, first, rank);
            let (value, position) = (b.load(p[3], at, None), b.cast(I64, x));
            let mut results = b.thread_reduce(&[(ReduceOp::Sum, value), (ReduceOp::Max, value)]);
            results.push(b.thread_reduce_with(&[value, position], argmax)[1]);
            results.into_iter().zip(p).for_each(|(result, &output)| b.store(output, at, result));
        });
    })
}

#[test]
#[ignore = "needs NVRTC"]
fn every_thread_gets_the_total_of_its_row() {
    let cases: Vec<Case> = blocks().map(case).collect();
    for (threads, buffers) in blocks().zip(Machine::simulated_gpu().run(&cases)) {
        let input: Vec<i64> = buffers[3].values.iter().map(|value| value.int()).collect();
        let each_row = |dtype, total: fn(&[i64]) -> i64| {
            Buffer::ints(
                dtype,
                input.chunks(threads[0] as usize).flat_map(|row| vec![total(row); row.len()]),
            )
        };
        assert_eq!(buffers[0], each_row(F32, |row| row.iter().sum()), "sum, {threads:?}");
        assert_eq!(buffers[1], each_row(F32, |row| *row.iter().max().unwrap()), "max, {threads:?}");
        let first_greatest =
            |row: &[i64]| row.iter().position(|x| Some(x) == row.iter().max()).unwrap() as i64;
        assert_eq!(buffers[2], each_row(I64, first_greatest), "argmax, {threads:?}");
    }
}

#[test]
fn only_rows_that_span_warps_use_shared_memory_and_barriers() {
    for threads @ [x, y, z] in blocks() {
        let module = Machine::simulated_gpu().lower(&[case(threads)]);
        let spans = (0..y * z).any(|row| row * x / 32 != (row * x + x - 1) / 32);
        assert_eq!(emit::dynamic_shared_bytes(&module.functions[0]) > 0, spans, "{threads:?}");
        // The two reductions take turns, so the barrier of each also guards the other's next round.
        // With many rows their buffers are large enough to share bytes, which takes two more.
        let barriers = module.to_string().matches("  barrier").count();
        let allowed: &[usize] = if !spans {
            &[0]
        } else if y * z == 1 {
            &[2]
        } else {
            &[2, 4]
        };
        assert!(allowed.contains(&barriers), "{threads:?} has {barriers} barriers");
    }
}
