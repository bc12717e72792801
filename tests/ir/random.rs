//! Random programs through the whole pipeline.

use BinaryOp::*;
use DType::{I32, I64};
use LoopKind::{Serial, Unrolled, Vector};
use fastrand::Rng;

use crate::support::*;

const LEN: i64 = 61;

/// Writes integer code in which every value ends up in a checksum, one for each lane.
struct Generator {
    random: Rng,
    dtype: DType,
    input: Var,
    checksum: Var,
    lane: Var,
    values: Vec<Var>,
}

impl Generator {
    /// Favours recent values, which makes deep expressions.
    fn value(&mut self) -> Var {
        let len = self.values.len();
        self.values[self.random.usize(..len).max(self.random.usize(..len))]
    }

    fn operand(&mut self, b: &mut Builder) -> Var {
        let constants =
            [0, 1, -1, 2, 3, 4, 8, 12, 16, 32, 48, -7, 1 << 28, i32::MAX.into(), 1 << 61];
        if self.random.bool() {
            self.value()
        } else {
            b.int(self.dtype, self.random.choice(constants).unwrap())
        }
    }

    fn condition(&mut self, b: &mut Builder) -> Var {
        let mut sides = [self.value(), self.operand(b)];
        self.random.shuffle(&mut sides);
        b.binary(self.random.choice([Lt, Lt, Le, Le, Eq, Ne]).unwrap(), sides[0], sides[1])
    }

    fn expression(&mut self, b: &mut Builder) -> Var {
        let (x, y) = (self.value(), self.operand(b));
        match self.random.u8(..16) {
            0 => {
                let condition = self.condition(b);
                b.select(condition, x, y)
            }
            1 => b.unary(self.random.choice([UnaryOp::Neg, UnaryOp::Abs]).unwrap(), x),
            2 => {
                let other =
                    b.cast(self.random.choice([I32, I64, DType::U8, DType::Bool]).unwrap(), x);
                b.cast(self.dtype, other)
            }
            3 => {
                let zero = b.int(self.dtype, 0);
                let (begun, unfinished) = (b.binary(Le, zero, x), b.binary_int(Lt, x, LEN));
                let inside = b.binary(And, begun, unfinished);
                b.load(self.input, x, Some(inside))
            }
            _ => b.binary(
                self.random
                    .choice([Add, Add, Add, Sub, Mul, Mul, Div, Div, Rem, Rem, Min, Max])
                    .unwrap(),
                x,
                y,
            ),
        }
    }

    fn block(&mut self, b: &mut Builder, depth: u32) {
        let visible = self.values.len();
        for _ in 0..self.random.u8(4..10) {
            match self.random.u8(..if depth < 2 { 12 } else { 10 }) {
                10 => {
                    let condition = self.condition(b);
                    let [then, otherwise] = [(); 2].map(|()| {
                        b.open_block();
                        self.block(b, depth + 1);
                        b.close_block()
                    });
                    b.push(Stmt::If { condition, then, otherwise });
                }
                11 => {
                    let (kind, count) =
                        (self.random.choice([Serial, Unrolled]).unwrap(), self.random.i64(0..4));
                    repeat(b, kind, self.dtype, count, |b, counter| {
                        self.values.push(counter);
                        self.block(b, depth + 1);
                        self.values.pop();
                    });
                }
                _ => {
                    let (value, sum) = (self.expression(b), b.load(self.checksum, self.lane, None));
                    let scrambled = b.binary_int(Mul, sum, 31);
                    let sum = b.binary(Add, scrambled, value);
                    b.store(self.checksum, self.lane, sum);
                    self.values.push(value);
                }
            }
        }
        self.values.truncate(visible);
    }
}

pub fn program(seed: u64, lanes: i64) -> Case {
    let (mut random, dtype) = (Rng::with_seed(seed), [I32, I64][seed as usize % 2]);
    let buffers = vec![
        Buffer::zeros(dtype, lanes as usize),
        Buffer::ints(dtype, (0..LEN).map(|_| random.i64(-20..80))),
    ];
    let launch = Launch::new(1, [1; 3]);
    Case::launched(&format!("program_{seed}"), launch, 1, buffers, |b, p| {
        repeat(b, Serial, dtype, 5, |b, chunk| {
            repeat(b, Vector, dtype, lanes, |b, lane| {
                let first = b.binary_int(Mul, chunk, lanes);
                let values = vec![chunk, lane, b.binary(Add, first, lane)];
                Generator { random, dtype, input: p[1], checksum: p[0], lane, values }.block(b, 0);
            });
        });
    })
}

/// `OPTASK_TEST_PROGRAMS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("OPTASK_TEST_PROGRAMS").map_or(40, |count| count.parse().unwrap())
}

on_every_machine!(integer_programs);
fn integer_programs(machine: Machine) {
    machine.check(&seeds().map(|seed| program(seed, machine.lanes())).collect::<Vec<_>>());
}

const THREADS: i64 = 64;

/// One step of an exchange: threads below `active` store at a permutation of themselves, or add in
/// what they load there.
#[derive(Clone, Copy)]
struct Step {
    buffer: usize,
    stores: bool,
    factor: i64,
    shift: i64,
    active: i64,
}

impl Step {
    fn build(self, b: &mut Builder, buffers: &[Var], sum: Var) {
        let (thread, zero) = (b.thread_index(Dim::X), b.int(I32, 0));
        let (active, spread) =
            (b.binary_int(Lt, thread, self.active), b.binary_int(Mul, thread, self.factor));
        b.when(active, |b| {
            let (shifted, own) = (b.binary_int(Add, spread, self.shift), b.load(sum, zero, None));
            let at = b.binary_int(Rem, shifted, THREADS);
            if self.stores {
                return b.store(buffers[self.buffer], at, own);
            }
            let other = b.load(buffers[self.buffer], at, None);
            let total = b.binary(Add, own, other);
            b.store(sum, zero, total);
        });
    }

    fn model(self, buffers: &mut [[i32; THREADS as usize]], sums: &mut [i32]) {
        for (thread, sum) in (0..self.active).zip(sums) {
            let element =
                &mut buffers[self.buffer][((thread * self.factor + self.shift) % THREADS) as usize];
            if self.stores { *element = *sum } else { *sum = sum.wrapping_add(*element) }
        }
    }
}

/// Loops of random steps on three buffers, and what they give if all threads run in lockstep.
fn exchanges(seed: u64) -> (Case, Buffer) {
    let (mut random, mut filled) = (Rng::with_seed(seed), [false; 3]);
    let mut step = |random: &mut Rng, phase: usize| {
        let buffer = (phase / 2 + random.usize(..2)) % 3;
        let fresh = !std::mem::replace(&mut filled[buffer], true);
        let active = if fresh || random.bool() { THREADS } else { random.i64(1..THREADS) };
        Step {
            buffer,
            stores: fresh || random.bool(),
            factor: random.choice([1, 1, 3]).unwrap(),
            shift: random.i64(0..2),
            active,
        }
    };
    let loops: Vec<(i64, Vec<Step>)> = (0..4)
        .map(|phase| {
            (random.i64(1..4), (0..random.u8(1..5)).map(|_| step(&mut random, phase)).collect())
        })
        .collect();
    let launch = Launch::new(1, [THREADS as u32, 1, 1]);
    let case = Case::launched(
        &format!("exchanges_{seed}"),
        launch,
        1,
        vec![Buffer::ints(I32, 0..THREADS)],
        |b, p| {
            let buffers = [(); 3].map(|()| b.alloc("tile", I32, Space::Shared, THREADS as usize));
            let thread = b.thread_index(Dim::X);
            let sum = b.offset(p[0], thread);
            for (count, steps) in &loops {
                repeat(b, Serial, I32, *count, |b, _| {
                    steps.iter().for_each(|step| step.build(b, &buffers, sum))
                });
            }
        },
    );
    let (mut buffers, mut sums) = ([[0; THREADS as usize]; 3], Vec::from_iter(0..THREADS as i32));
    for (count, steps) in loops {
        steps
            .repeat(count as usize)
            .into_iter()
            .for_each(|step| step.model(&mut buffers, &mut sums));
    }
    (case, Buffer::ints(I32, sums.into_iter().map(i64::from)))
}

#[test]
#[ignore = "needs NVRTC"]
fn exchanges_through_shared_memory_never_race() {
    let (cases, expected): (Vec<Case>, Vec<Buffer>) = seeds().map(exchanges).unzip();
    for ((case, buffers), expected) in
        cases.iter().zip(Machine::simulated_gpu().run(&cases)).zip(expected)
    {
        assert_eq!(buffers[0], expected, "{}", case.kernel);
    }
}
