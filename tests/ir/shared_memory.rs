//! Warp memory, merged buffers and planned barriers, on the simulator.

use BinaryOp::{Add, Div, Lt, Mul, Rem, Sub};
use DType::{F16, F32, I32};
use LoopKind::{Serial, Unrolled, Vector};
use optask_sim::FaultKind;

use crate::support::*;

const THREADS: i64 = 64;

/// A kernel that gives one i32 for each thread, and what each thread should give.
struct Exchange {
    case: Case,
    expected: Buffer,
}

fn exchange(
    name: &str,
    expected: fn(i64) -> i64,
    body: impl FnOnce(&mut Builder, Var) -> Var,
) -> Exchange {
    let launch = Launch::new(1, [THREADS as u32, 1, 1]);
    let case =
        Case::launched(name, launch, 1, vec![Buffer::zeros(I32, THREADS as usize)], |b, p| {
            let thread = b.thread_index(Dim::X);
            let value = body(b, thread);
            b.store(p[0], thread, value);
        });
    Exchange { case, expected: Buffer::ints(I32, (0..THREADS).map(expected)) }
}

impl Exchange {
    fn check(&self) -> Module {
        let (machine, cases) = (Machine::simulated_gpu(), std::slice::from_ref(&self.case));
        assert_eq!(machine.run(cases)[0][0], self.expected, "{}", self.case.kernel.name);
        machine.lower(cases)
    }
}

/// Stores `value`, and gives what the thread `by` further on stored.
fn rotate(b: &mut Builder, buffer: Var, thread: Var, value: Var, by: i64) -> Var {
    b.store(buffer, thread, value);
    let next = b.binary_int(Add, thread, by);
    let next = b.binary_int(Rem, next, THREADS);
    b.load(buffer, next, None)
}

fn shared(b: &mut Builder, len: i64) -> Var {
    b.alloc("tile", I32, Space::Shared, len as usize)
}

/// Passes a value through `step` four times, in a loop.
fn iterate(b: &mut Builder, start: Var, mut step: impl FnMut(&mut Builder, Var) -> Var) -> Var {
    let (carry, zero) = (b.alloc("carry", I32, Space::Local, 1), b.int(I32, 0));
    b.store(carry, zero, start);
    repeat(b, Serial, I32, 4, |b, _| {
        let value = b.load(carry, zero, None);
        let value = step(b, value);
        b.store(carry, zero, value);
    });
    b.load(carry, zero, None)
}

/// Each exchange, with the barriers and the bytes of shared memory that it needs.
fn shared_exchanges() -> Vec<(Exchange, usize, usize)> {
    let own = exchange(
        "own_elements",
        |t| t + 3,
        |b, t| {
            let buffer = shared(b, 4 * THREADS);
            repeat(b, Serial, I32, 4, |b, row| {
                let (first, value) = (b.binary_int(Mul, row, THREADS), b.binary(Add, t, row));
                let at = b.binary(Add, first, t);
                b.store(buffer, at, value);
            });
            let at = b.binary_int(Add, t, 3 * THREADS);
            b.load(buffer, at, None)
        },
    );
    let halves = exchange(
        "disjoint_halves",
        |t| (t + 3) % THREADS,
        |b, t| {
            let (low, half) = (shared(b, 2 * THREADS), b.int(I32, THREADS));
            let (value, high) = (rotate(b, low, t, t, 1), b.offset(low, half));
            rotate(b, high, t, value, 2)
        },
    );
    let merged = exchange(
        "merged_buffers",
        |t| (t + 3) % THREADS,
        |b, t| {
            let (first, second) = (shared(b, THREADS), shared(b, THREADS));
            let value = rotate(b, first, t, t, 1);
            rotate(b, second, t, value, 2)
        },
    );
    let looped = exchange(
        "back_edge",
        |t| (t + 4) % THREADS,
        |b, t| {
            let buffer = shared(b, THREADS);
            iterate(b, t, |b, value| rotate(b, buffer, t, value, 1))
        },
    );
    let alternating = exchange(
        "alternating_buffers",
        |t| (t + 12) % THREADS,
        |b, t| {
            let (first, second) = (shared(b, THREADS), shared(b, THREADS));
            iterate(b, t, |b, value| {
                let value = rotate(b, first, t, value, 1);
                rotate(b, second, t, value, 2)
            })
        },
    );
    let overwritten = exchange(
        "write_after_write",
        |t| THREADS - 1 - t,
        |b, t| {
            let (buffer, last) = (shared(b, THREADS), b.int(I32, THREADS - 1));
            let opposite = b.binary(Sub, last, t);
            b.store(buffer, t, last);
            b.store(buffer, opposite, t);
            b.load(buffer, t, None)
        },
    );
    let tree = exchange(
        "tree_sum",
        |_| (0..THREADS).sum(),
        |b, t| {
            let (buffer, zero) = (shared(b, THREADS), b.int(I32, 0));
            b.store(buffer, t, t);
            for half in [32, 16, 8, 4, 2, 1] {
                let (active, partner) = (b.binary_int(Lt, t, half), b.binary_int(Add, t, half));
                b.when(active, |b| {
                    let [own, other] = [t, partner].map(|at| b.load(buffer, at, None));
                    let sum = b.binary(Add, own, other);
                    b.store(buffer, t, sum);
                });
            }
            b.load(buffer, zero, None)
        },
    );
    vec![
        (own, 0, 1024),
        (halves, 2, 512),
        (merged, 3, 256),
        (looped, 2, 256),
        (alternating, 2, 512),
        (overwritten, 2, 256),
        (tree, 7, 256),
    ]
}

fn count_barriers(function: &Function) -> usize {
    let mut count = 0;
    for_each_stmt(&function.body, &mut |stmt| count += usize::from(*stmt == Stmt::Barrier));
    count
}

/// Removes the barrier that `skip` others come before.
fn remove_barrier(block: &mut Vec<Stmt>, skip: &mut isize) {
    block.retain_mut(|stmt| {
        stmt.blocks_mut(|inner| remove_barrier(inner, skip));
        *skip -= isize::from(*stmt == Stmt::Barrier);
        *stmt != Stmt::Barrier || *skip != -1
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn no_barrier_is_missing_and_each_prevents_a_race() {
    for (exchange, barriers, bytes) in shared_exchanges() {
        let module = exchange.check();
        let kernel = &module.functions[0];
        assert_eq!(
            (count_barriers(kernel), emit::dynamic_shared_bytes(kernel)),
            (barriers, bytes),
            "{kernel}"
        );
        for barrier in 0..barriers {
            let mut weakened = module.clone();
            remove_barrier(&mut weakened.functions[0].body, &mut (barrier as isize));
            let fault = gpu::run(&weakened, std::slice::from_ref(&exchange.case)).remove(0).err();
            let kind = fault.map(|fault| fault.kind);
            assert!(
                matches!(kind, Some(FaultKind::Race | FaultKind::Uninitialised)),
                "barrier {barrier} of {kernel}"
            );
        }
    }
}

/// Fills a warp buffer of 96 so that element `e` of warp `w` is `1000 w + e`, and reads `wanted`.
fn warp_exchange(
    name: &str,
    element: fn(&mut Builder, Var, Var) -> Var,
    stride: i64,
    expected: fn(i64) -> i64,
) -> Exchange {
    exchange(name, expected, |b, t| {
        let (buffer, lane, warp) =
            (b.alloc("row", I32, Space::Warp, 96), b.lane_index(), b.binary_int(Div, t, 32));
        let base = b.binary_int(Mul, warp, 1000);
        repeat(b, Unrolled, I32, 3, |b, k| {
            let at = element(b, lane, k);
            let value = b.binary(Add, base, at);
            b.store(buffer, at, value);
        });
        let wanted = b.binary_int(Mul, t, stride);
        let wanted = b.binary_int(Rem, wanted, 96);
        b.load(buffer, wanted, None)
    })
}

fn mul_add(b: &mut Builder, x: Var, factor: i64, y: Var) -> Var {
    let product = b.binary_int(Mul, x, factor);
    b.binary(Add, product, y)
}

#[test]
#[ignore = "needs NVRTC"]
fn warp_memory_becomes_registers_where_each_lane_stores_its_own() {
    let runs = |b: &mut Builder, lane, k| mul_add(b, lane, 3, k);
    let rows = |b: &mut Builder, lane, k| mul_add(b, k, 32, lane);
    for (exchange, shuffles) in [
        (warp_exchange("runs_in_step", runs, 9, |t| t / 32 * 1000 + t * 9 % 96), 1),
        (warp_exchange("runs_anywhere", runs, 7, |t| t / 32 * 1000 + t * 7 % 96), 3),
        (warp_exchange("rows_anywhere", rows, 7, |t| t / 32 * 1000 + t * 7 % 96), 3),
    ] {
        let text = exchange.check().to_string();
        assert_eq!(
            (text.matches("warp_shuffle").count(), text.contains("shared")),
            (shuffles, false),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn other_warp_memory_becomes_volatile_shared_memory() {
    let mirrored = |b: &mut Builder, lane, k| {
        let (forwards, last) = (mul_add(b, lane, 3, k), b.int(I32, 95));
        b.binary(Sub, last, forwards)
    };
    let module = warp_exchange("mirrored", mirrored, 7, |t| t / 32 * 1000 + t * 7 % 96).check();
    assert!(emit::source(&module).contains("volatile i32"));
    assert_eq!(count_barriers(&module.functions[0]), 0);
}

#[test]
#[ignore = "needs NVRTC"]
fn aligned_vector_loops_move_all_four_lanes_in_one_request() {
    // Each of 32 threads copies four elements, starting at `shift`.
    for (dtype, shift, count, requests) in
        [(F32, 0, 128, 1), (F16, 4, 120, 1), (F32, 0, 126, 3), (F32, 2, 128, 2), (F32, 1, 128, 4)]
    {
        let input = Buffer::ints(dtype, 0..shift + count);
        let launch = Launch::new(1, [32, 1, 1]);
        let case = Case::launched(
            "copy",
            launch,
            1,
            vec![Buffer::zeros(dtype, count as usize), input],
            |b, p| {
                let thread = b.thread_index(Dim::X);
                repeat(b, Vector, I32, 4, |b, lane| {
                    let to = mul_add(b, thread, 4, lane);
                    let (inside, from) =
                        (b.binary_int(Lt, to, count), b.binary_int(Add, to, shift));
                    b.when(inside, |b| {
                        let value = b.load(p[1], from, None);
                        b.store(p[0], to, value);
                    });
                });
            },
        );
        let cases = [case];
        let (buffers, counters) =
            gpu::run(&Machine::simulated_gpu().lower(&cases), &cases).remove(0).unwrap();
        assert_eq!(buffers[0], Buffer::ints(dtype, shift..shift + count));
        let stores = if count % 4 == 0 { 1 } else { 3 };
        assert_eq!(
            (counters.read.requests, counters.written.requests),
            (requests, stores),
            "{dtype} from {shift}, {count}"
        );
    }
}
