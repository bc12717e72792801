//! Draws folds over ranges from data: sorted or not, as ranges or as masks, with temporaries inside them.

use optask::__private::BinaryOp::{Add, And, Div, Eq, Le, Lt, Max, Min, Mul, Rem, Sub};
use optask::__private::Reduction;
use optask::__private::UnaryOp::{Exp, Tanh};
use optask::DType::{F32, I32, I64};

use super::draw::{Drawer, plain};
use super::expressions::{binary, float, int, pick, unary};
use super::program::{Expr, Op, Program, Source};

const ROWS: usize = 0;
const ENTRIES: usize = 1;
const NODES: usize = 2;
const DEPTH: usize = 3;

/// What confines the entries of a row.
#[derive(Clone, Copy)]
enum Limits {
    /// From where this row starts to where the next does, which is a stride apart and some noise.
    Offsets { noise: i64 },
    /// From some way back, up to the row's own position.
    Window,
    /// Those with the row's label. Some labels are out of order.
    Labels,
}

struct Ranges {
    limits: Limits,
    is_mask: bool,
    /// Integers for each row, and for each entry.
    data: [usize; 2],
}

fn index(position: usize) -> Expr {
    Op::Index(position).leaf()
}

fn extent(axis: usize) -> Expr {
    Op::Extent(axis).leaf()
}

fn read<const N: usize>(value: usize, at: [usize; N]) -> Expr {
    Op::Read(value).of(at.map(index))
}

impl Ranges {
    fn ends(&self, row: usize) -> [Expr; 2] {
        let noisy = |at: Expr, noise| {
            let even = binary(
                binary(at.clone(), Mul, extent(ENTRIES)),
                Div,
                binary(extent(ROWS), Max, int(1)),
            );
            let own = Op::Or.of([Op::Read(self.data[0]).of([at]), int(0)]);
            binary(even, Add, binary(own, Div, int(noise)))
        };
        let ends = match self.limits {
            Limits::Offsets { noise } => {
                [index(row), binary(index(row), Add, int(1))].map(|it| noisy(it, noise))
            }
            _ => [binary(noisy(index(row), 1), Sub, int(20)), noisy(index(row), 100)],
        };
        ends.map(|end| binary(binary(end, Max, int(0)), Min, extent(ENTRIES)))
    }

    fn holds(&self, row: usize, entry: usize) -> Expr {
        if let Limits::Labels = self.limits {
            let [row, entry] = [(0, row), (1, entry)].map(|(side, at)| {
                let stray = binary(binary(read(self.data[side], [at]), Max, int(0)), Div, int(19));
                binary(binary(index(at), Div, int(50)), Add, stray)
            });
            return binary(row, Eq, entry);
        }
        let [start, end] = self.ends(row);
        binary(binary(start, Le, index(entry)), And, binary(index(entry), Lt, end))
    }

    fn fold(&self, reduction: Reduction, [row, entry]: [usize; 2], body: Expr) -> Expr {
        if !self.is_mask {
            let [start, end] = self.ends(row);
            return Op::Reduce(reduction, entry).of([start, end, body]);
        }
        let identity = float(if reduction == Reduction::Max { f32::NEG_INFINITY } else { 0.0 });
        let body = Op::If.of([self.holds(row, entry), body, identity]);
        Op::Reduce(reduction, entry).of([int(0), extent(ENTRIES), body])
    }
}

pub fn program(mut drawer: Drawer) -> Program {
    let rng = &mut drawer.rng;
    let sizes = [[5, 40], [17, 130], [33, 64], [9, 257], [130, 130], [70, 130]];
    let ([rows, entries], depth) = (pick(rng, &sizes), pick(rng, &[1, 3, 4, 8]));
    let extents = [rows, entries, pick(rng, &[2, 7, 20]), if rows > 64 { 4 } else { depth }];
    let noise = pick(rng, &[1, 8]);
    let limits = pick(
        rng,
        &[Limits::Offsets { noise }, Limits::Offsets { noise }, Limits::Window, Limits::Labels],
    );
    let is_mask = matches!(limits, Limits::Labels) || rng.bool();
    let (whole, gathers) = (pick(rng, &[I32, I64]), rng.bool());
    let mut input = |dtype, axes: &[usize]| {
        let seed = drawer.rng.u64(..1000);
        drawer.push(dtype, axes.to_vec(), Source::Input { seed })
    };
    let data = [input(whole, &[ROWS]), input(whole, &[ENTRIES])];
    let sources = [if gathers { NODES } else { ENTRIES }, DEPTH];
    let [q, k, v] = [[ROWS, DEPTH], sources, sources].map(|axes| input(F32, &axes));
    let ranges = Ranges { limits, is_mask, data };
    let source = |value, entry, column| {
        let node = binary(read(data[1], [entry]), Rem, binary(extent(NODES), Max, int(1)));
        Op::Read(value).of([if gathers { node } else { index(entry) }, index(column)])
    };

    let dots = Op::Reduce(Reduction::Sum, 2).of([
        int(0),
        extent(DEPTH),
        binary(read(q, [0, 2]), Mul, source(k, 1, 2)),
    ]);
    let is_hidden = drawer.rng.usize(..3) == 0;
    let lowest = float(pick(&mut drawer.rng, &[f32::NEG_INFINITY, -1e9]));
    let scores = if is_hidden { Op::If.of([ranges.holds(0, 1), dots, lowest]) } else { dots };
    let scores = drawer.define(F32, vec![ROWS, ENTRIES], plain(scores));
    // Scores that are hidden need no further mask.
    let fold = |reduction, indices: [usize; 2], body| match is_hidden {
        true => Op::Reduce(reduction, indices[1]).of([int(0), extent(ENTRIES), body]),
        false => ranges.fold(reduction, indices, body),
    };
    let top = binary(fold(Reduction::Max, [0, 1], read(scores, [0, 1])), Max, float(-4.0));
    let top = drawer.define(F32, vec![ROWS], plain(top));
    let weight = match drawer.rng.usize(..3) {
        _ if is_hidden => unary(Exp, binary(read(scores, [0, 2]), Sub, read(top, [0]))),
        0 => unary(Exp, binary(read(scores, [0, 2]), Sub, read(top, [0]))),
        1 => unary(Tanh, read(scores, [0, 2])),
        _ => source(k, 2, 1),
    };
    let mixed = fold(Reduction::Sum, [0, 2], binary(weight, Mul, source(v, 2, 1)));
    let mixed = drawer.define(F32, vec![ROWS, DEPTH], plain(mixed));
    let result = match drawer.rng.usize(..5) {
        0 => {
            let each = ranges.fold(
                Reduction::Sum,
                [1, 2],
                binary(read(mixed, [1, 0]), Mul, source(v, 2, 0)),
            );
            let all = Op::Reduce(Reduction::Sum, 1).of([int(0), extent(ROWS), each]);
            drawer.define(F32, vec![DEPTH], plain(all))
        }
        1 => top,
        _ => mixed,
    };
    let differentiated = drawer.rng.usize(..4) > 0;
    Program::new(extents, drawer.values, vec![result], differentiated).pruned()
}
