//! Draws relatives of attention, with rows too long for a tile. The schedules treat those apart, and
//! free drawing seldom makes one.

use optask::__private::BinaryOp::{Add, Div, Eq, Le, Lt, Mul, Or, Rem, Sub};
use optask::__private::Reduction;
use optask::__private::UnaryOp::{Exp, Ln, Sigmoid, Tanh};
use optask::DType::{BF16, F16, F32};

use super::draw::{Drawer, plain};
use super::expressions::{binary, float, int, pick, unary};
use super::program::{Expr, Op, Program, Source};

const BATCH: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;
const DEPTH: usize = 3;

pub fn program(mut drawer: Drawer) -> Program {
    let rng = &mut drawer.rng;
    let dtype = pick(rng, &[F32, F32, F16, BF16]);
    let choices: [&[_]; 4] = [&[1, 1, 2], &[1, 5, 17, 40, 70], &[40, 130, 200, 257], &[3, 8]];
    let extents = choices.map(|choices| pick(rng, choices));
    let [q, k, v] = [ROWS, COLUMNS, COLUMNS].map(|axis| {
        let seed = drawer.rng.u64(..1000);
        drawer.push(dtype, vec![BATCH, axis, DEPTH], Source::Input { seed })
    });

    let dots = over(Reduction::Sum, DEPTH, 3, binary(read(q, [0, 1, 3]), Mul, read(k, [0, 2, 3])));
    let dots = wide(&mut drawer, binary(dots, Mul, float(0.5)));
    let scores = scores(&mut drawer, dots);
    let top = narrow(&mut drawer, over(Reduction::Max, COLUMNS, 2, read(scores, [0, 1, 2])));
    let shifted = unary(Exp, binary(read(scores, [0, 1, 2]), Sub, read(top, [0, 1])));
    let weight = match drawer.rng.usize(..8) {
        0 => unary(Sigmoid, read(scores, [0, 1, 2])),
        1 => binary(shifted, Add, float(0.25)),
        2 => binary(shifted, Mul, binary(unary(Tanh, read(dots, [0, 1, 2])), Add, float(2.0))),
        _ => shifted,
    };
    let weights = wide(&mut drawer, weight);
    let total = narrow(&mut drawer, over(Reduction::Sum, COLUMNS, 2, read(weights, [0, 1, 2])));
    let logarithm = binary(unary(Ln, read(total, [0, 1])), Add, read(top, [0, 1]));
    let logarithm = narrow(&mut drawer, logarithm);

    let (weight, divisor) = (read(weights, [0, 1, 3]), read(total, [0, 1]));
    let mix = |weight| over(Reduction::Sum, COLUMNS, 3, binary(weight, Mul, read(v, [0, 3, 2])));
    let mixed = match drawer.rng.usize(..5) {
        0 => mix(weight),
        1 => mix(binary(weight, Div, divisor)),
        2 => {
            let product = binary(weight, Mul, read(v, [0, 3, 2]));
            over(Reduction::Sum, COLUMNS, 3, binary(product, Div, divisor))
        }
        _ => binary(mix(weight), Div, divisor),
    };
    let mixed = drawer.define(F32, vec![BATCH, ROWS, DEPTH], plain(mixed));

    let results: [&[_]; 6] =
        [&[mixed], &[mixed], &[mixed], &[total], &[mixed, logarithm], &[weights, mixed]];
    let results = pick(&mut drawer.rng, &results).iter().map(|&result| {
        let axes = drawer.values[result].axes.clone();
        let copy = Op::Read(result).of((0..axes.len()).map(|index| Op::Index(index).leaf()));
        drawer.define(dtype, axes, plain(copy))
    });
    let (results, differentiated) = (results.collect(), drawer.rng.bool());
    // Only an operator that has nothing but 16-bit tensors may take the schedules for those.
    if dtype != F32 {
        for value in &mut drawer.values {
            if let Source::Formula(formula) = &mut value.source {
                formula.joined = true;
            }
        }
    }
    Program::new(extents, drawer.values, results, differentiated).pruned()
}

/// The products at `dots`, perhaps changed, and perhaps under a mask.
fn scores(drawer: &mut Drawer, dots: usize) -> usize {
    let (dot, [row, column]) = (read(dots, [0, 1, 2]), [1, 2].map(|it| Op::Index(it).leaf()));
    let score = match drawer.rng.usize(..5) {
        0 => binary(unary(Tanh, dot), Mul, float(3.0)),
        1 => binary(dot, Add, drawer.scope(&[BATCH, ROWS, COLUMNS]).float(1)),
        _ => dot,
    };
    let edge = binary(row, Mul, int(pick(&mut drawer.rng, &[1, 1, 3])));
    let ahead = binary(edge.clone(), Lt, column.clone());
    let hidden = match drawer.rng.usize(..7) {
        0 | 1 => ahead,
        2 => binary(column, Lt, edge),
        3 => binary(ahead, Or, binary(binary(column, Add, int(20)), Le, edge)),
        4 => binary(binary(binary(column, Add, edge), Rem, int(3)), Eq, int(0)),
        5 => drawer.scope(&[BATCH, ROWS, COLUMNS]).condition(1),
        _ => return wide(drawer, score),
    };
    let lowest = float(pick(&mut drawer.rng, &[f32::NEG_INFINITY, f32::NEG_INFINITY, -30.0]));
    wide(drawer, Op::If.of([hidden, lowest, score]))
}

fn read<const N: usize>(value: usize, at: [usize; N]) -> Expr {
    Op::Read(value).of(at.map(|index| Op::Index(index).leaf()))
}

fn over(reduction: Reduction, extent: usize, index: usize, body: Expr) -> Expr {
    Op::Reduce(reduction, index).of([int(0), Op::Extent(extent).leaf(), body])
}

fn wide(drawer: &mut Drawer, element: Expr) -> usize {
    drawer.define(F32, vec![BATCH, ROWS, COLUMNS], plain(element))
}

fn narrow(drawer: &mut Drawer, element: Expr) -> usize {
    drawer.define(F32, vec![BATCH, ROWS], plain(element))
}
