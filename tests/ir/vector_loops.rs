//! Vector loops of the shapes that schedules write, against the interpreter.

use BinaryOp::{Add, Div, Le, Lt, Mul, Rem, Sub};
use DType::{BF16, Bool, F32, I32, I64, U8};
use LoopKind::{Serial, Unrolled, Vector};

use crate::support::*;

fn counting(dtype: DType, len: usize) -> Buffer {
    Buffer::ints(dtype, (0..len as i64).map(|i| i * 7 % 23))
}

on_every_machine!(addresses);
fn addresses(machine: Machine) {
    type Index = fn(&mut Builder, Var) -> Var;
    let count = 37;
    let indices: [(&str, usize, Index); 5] = [
        ("strided", 109, |b, i| b.binary_int(Mul, i, 3)),
        ("reversed", 37, |b, i| {
            let last = b.int_like(i, 36);
            b.binary(Sub, last, i)
        }),
        ("wrapped", 32, |b, i| b.binary_int(Rem, i, 32)),
        ("rows", 3, |b, i| b.binary_int(Div, i, 16)),
        ("scrambled", 37, |b, i| {
            let spread = b.binary_int(Mul, i, 5);
            b.binary_int(Rem, spread, 37)
        }),
    ];
    let mut cases = Vec::new();
    for (name, len, index) in indices {
        for (dtype, counter) in [(F32, I64), (BF16, I32), (Bool, I64)] {
            let buffers =
                vec![Buffer::zeros(dtype, count), Buffer::zeros(dtype, len), counting(dtype, len)];
            cases.push(Case::new(&format!("{name}_{dtype}_"), 2, buffers, |b, p| {
                each_index(b, counter, machine.lanes(), count, |b, i| {
                    let at = index(b, i);
                    let (row, zero) = (b.offset(p[2], at), b.int(I32, 0));
                    let value = b.load(row, zero, None);
                    b.store(p[0], i, value);
                    b.store(p[1], at, value);
                });
            }));
        }
    }
    machine.check(&cases);
}

/// `y[i] = x[i - 3]`, with zeros where that is outside `x`.
fn padding(lanes: i64) -> Case {
    Case::new("padding", 1, vec![counting(F32, 27), counting(F32, 21)], |b, p| {
        each_index(b, I64, lanes, 27, |b, i| {
            let (at, zero) = (b.binary_int(Sub, i, 3), b.int(I64, 0));
            let (begun, unfinished) = (b.binary(Le, zero, at), b.binary_int(Lt, at, 21));
            let inside = b.binary(BinaryOp::And, begun, unfinished);
            let value = b.load(p[1], at, Some(inside));
            b.store(p[0], i, value);
        });
    })
}

/// Each block sums a row into an accumulator for each lane, and folds those.
fn row_sums(lanes: i64) -> Case {
    let launch = Launch::new(3, [1; 3]);
    Case::launched(
        "row_sums",
        launch,
        1,
        vec![Buffer::zeros(F32, 3), counting(F32, 3 * 41)],
        |b, p| {
            let (sums, zero, block) = (
                b.alloc("sums", F32, Space::Local, lanes as usize),
                b.int(F32, 0),
                b.block_index(),
            );
            repeat(b, Vector, I32, lanes, |b, lane| b.store(sums, lane, zero));
            let start = b.binary_int(Mul, block, 41);
            each_index(b, I32, lanes, 41, |b, i| {
                let (lane, at) = (b.binary_int(Rem, i, lanes), b.binary(Add, start, i));
                let (sum, value) = (b.load(sums, lane, None), b.load(p[1], at, None));
                let sum = b.binary(Add, sum, value);
                b.store(sums, lane, sum);
            });
            let first = b.int(I32, 0);
            let sums = b.load_vector(sums, first, lanes as u16);
            let total = b.fold(ReduceOp::Sum, sums);
            b.store(p[0], block, total);
        },
    )
}

/// Each lane has a buffer of its own, a trip count of its own, and takes a branch of its own.
fn ragged(lanes: i64) -> Case {
    Case::new("ragged", 1, vec![Buffer::zeros(I32, 19), counting(I32, 19)], |b, p| {
        each_index(b, I32, lanes, 19, |b, i| {
            let (pair, zero, one) =
                (b.alloc("pair", I32, Space::Local, 2), b.int(I32, 0), b.int(I32, 1));
            repeat(b, Unrolled, I32, 2, |b, slot| b.store(pair, slot, i));
            let end = b.load(p[1], i, None);
            b.for_loop("j", Serial, i, end, |b, j| {
                let slot = b.binary(Add, i, j);
                let slot = b.binary_int(Rem, slot, 2);
                let sum = b.load(pair, slot, None);
                let sum = b.binary(Add, sum, j);
                b.store(pair, slot, sum);
            });
            let condition = b.binary_int(Lt, end, 15);
            let [then, otherwise] = [zero, one].map(|slot| {
                b.open_block();
                let value = b.load(pair, slot, None);
                b.store(p[0], i, value);
                b.close_block()
            });
            b.push(Stmt::If { condition, then, otherwise });
        });
    })
}

/// Looks ids up in a table, and reports the first that is outside it.
fn lookup(lanes: i64) -> Case {
    let ids = Buffer::ints(I64, [3, 0, 9, 4, 1, 2, 1 << 40, 77, 5]);
    Case::new(
        "lookup",
        2,
        vec![Buffer::zeros(U8, 9), Buffer::zeros(I64, 2), ids, counting(U8, 10)],
        |b, p| {
            each_index(b, I32, lanes, 9, |b, i| {
                let (value, code) = (b.load(p[2], i, None), b.int(I64, 5));
                let inside = b.binary_int(Lt, value, 10);
                let outside = b.unary(UnaryOp::Not, inside);
                b.when(outside, |b| b.push(Stmt::Report { status: p[1], code, value }));
                let found = b.load(p[3], value, Some(inside));
                b.store(p[0], i, found);
            });
        },
    )
}

/// A kernel that calls a register tile of 3 rows and 2 vectors, over a depth of 5.
pub fn matrix_product(lanes: i64) -> Case {
    let mut b = Builder::new("tile", None);
    let [out, left, right] =
        [true, false, false].map(|writable| b.global_param("p", F32, writable));
    let sums = b.alloc("sums", F32, Space::Local, 6 * lanes as usize);
    let each_vector = |b: &mut Builder, body: &dyn Fn(&mut Builder, Var, Var)| {
        repeat(b, Unrolled, I64, 6, |b, i| {
            let at = b.binary_int(Mul, i, lanes);
            let row = b.binary_int(Div, i, 2);
            body(b, at, row);
        });
    };
    each_vector(&mut b, &|b, at, _| {
        let old = b.load_vector(out, at, lanes as u16);
        b.store(sums, at, old);
    });
    let depth = b.param("depth", Type::scalar(I64));
    let zero = b.int(I64, 0);
    b.for_loop("k", Serial, zero, depth, |b, k| {
        each_vector(b, &|b, at, row| {
            let (x, y) = (b.binary_int(Mul, k, 3), b.binary_int(Mul, k, 2 * lanes));
            let column = b.binary_int(Rem, at, 2 * lanes);
            let (x, y) = (b.binary(Add, x, row), b.binary(Add, y, column));
            let (x, y) = (b.load(left, x, None), b.load_vector(right, y, lanes as u16));
            let (x, sum) = (b.splat(x, lanes as u16), b.load_vector(sums, at, lanes as u16));
            let sum = b.mul_add(x, y, sum);
            b.store(sums, at, sum);
        });
    });
    each_vector(&mut b, &|b, at, _| {
        let sum = b.load_vector(sums, at, lanes as u16);
        b.store(out, at, sum);
    });
    let buffers = [6 * lanes, 15, 10 * lanes].map(|len| counting(F32, len as usize)).to_vec();
    let case = Case::new("product", 1, buffers, |b, p| {
        let args = [p, &[b.int(I64, 5)]].concat();
        b.push(Stmt::Call { function: "tile".into(), args });
    });
    Case { callees: vec![b.finish()], ..case }
}

/// Interleaves two vectors, takes a narrower one out of that, and folds it in every way.
fn shuffles(lanes: i64, dtype: DType) -> Case {
    let (width, len) = (lanes as u16, lanes as usize);
    let buffers =
        vec![Buffer::zeros(dtype, len), Buffer::zeros(dtype, 4), counting(dtype, 2 * len)];
    Case::new(&format!("shuffles_{dtype}_"), 2, buffers, |b, p| {
        let starts = [0, lanes].map(|start| b.int(I32, start));
        let [low, high] = starts.map(|start| b.load_vector(p[2], start, width));
        let mixed = b.shuffle(low, high, (0..width).map(|i| i / 2 + i % 2 * width).collect());
        b.store(p[0], starts[0], mixed);
        let narrow = b.shuffle(mixed, high, vec![1, 2 * width - 1]);
        for (i, &op) in ReduceOp::ALL.iter().enumerate() {
            let folded = b.fold(op, if op == ReduceOp::Prod { narrow } else { mixed });
            let at = b.int(I32, i as i64);
            b.store(p[1], at, folded);
        }
    })
}

on_every_machine!(schedule_shapes);
fn schedule_shapes(machine: Machine) {
    let mut cases = [padding, row_sums, ragged, lookup, matrix_product]
        .map(|case| case(machine.lanes()))
        .to_vec();
    cases.extend([F32, I32, I64].map(|dtype| shuffles(machine.lanes(), dtype)));
    machine.check(&cases);
}
