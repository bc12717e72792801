//! Draws sums of products: with windows, strides, guards and divisors, and at sizes of several tiles.

use optask::__private::BinaryOp::{Add, Div, Eq, Mul, Rem, Sub};
use optask::__private::Reduction;
use optask::__private::UnaryOp::Abs;
use optask::DType::{BF16, F16, F32};

use super::draw::{Drawer, indices, plain};
use super::expressions::{Scope, binary, float, int, pick, unary};
use super::program::{Expr, Op, Program, Source};

/// One product, whose rows, columns and depth each fill a GPU's tile or more.
pub fn large_program(mut drawer: Drawer) -> Program {
    let rng = &mut drawer.rng;
    let mut extents =
        [&[64, 65][..], &[64, 72], &[128, 130, 256], &[1]].map(|sizes| pick(rng, sizes));
    rng.shuffle(&mut extents[..3]);
    let (dtype, seed) = (pick(rng, &[F32, F32, F16, BF16]), rng.u64(..1000));
    drawer.push(dtype, vec![0, 1], Source::Input { seed });
    drawer.product_along(2);
    let copy = Op::Read(drawer.values.len() - 1).of(indices(0..2));
    let result = drawer.define(dtype, vec![0, 2], plain(copy));
    let differentiated = drawer.rng.usize(..4) > 0;
    Program::new(extents, drawer.values, vec![result], differentiated)
}

impl Drawer {
    /// Sums the latest floats times new weights over one axis, as a matrix product or convolution does.
    pub fn product(&mut self) {
        let columns = self.rng.usize(..4);
        self.product_along(columns);
    }

    /// The same, where the last axis of the result has the extent `columns`.
    fn product_along(&mut self, columns: usize) {
        let left = self.latest_floats();
        let mut axes = self.values[left].axes.clone();
        let summed = axes.pop().unwrap_or(0);
        axes.push(columns);
        let mut weight_axes = vec![summed, columns];
        weight_axes.extend(axes.first().filter(|_| axes.len() > 2 && self.rng.bool()));
        self.rng.shuffle(&mut weight_axes);
        let (dtype, seed) = (self.values[left].dtype, self.rng.u64(..1000));
        let right = self.push(dtype, weight_axes, Source::Input { seed });

        let has_window = self.rng.usize(..3) == 0;
        let mut scope = self.scope(&axes);
        scope.indices.push(Some(summed));
        scope.indices.extend(has_window.then_some(None));
        let mut body = match scope.rng.usize(..8) {
            0..=3 if has_window && axes.len() > 1 => scope.upsampling_term(left, right),
            4 | 5 => scope.dividing_term(left, right, axes.len()),
            _ => binary(scope.read_of(left, 0), Mul, scope.read_of(right, 0)),
        };
        if scope.rng.usize(..6) == 0 {
            body = Op::If.of([scope.periodic(), body, float(0.0)]);
        }
        if has_window {
            let taps = int(scope.rng.i64(2..4));
            body = Op::Reduce(Reduction::Sum, axes.len() + 1).of([int(0), taps, body]);
        }
        let sum =
            Op::Reduce(Reduction::Sum, axes.len()).of([int(0), Op::Extent(summed).leaf(), body]);
        self.define(F32, axes, plain(binary(sum, Mul, float(0.25))));
    }
}

impl Scope<'_> {
    /// As in a transposed convolution along the first axis, whose window is the last index.
    fn upsampling_term(&mut self, left: usize, right: usize) -> Expr {
        let (window, stride) = (self.indices.len() - 1, int(self.rng.i64(2..4)));
        let distance = binary(Op::Index(0).leaf(), Sub, Op::Index(window).leaf());
        let mut at = indices((0..window - 2).chain([window - 1]));
        at[0] = binary(distance.clone(), Div, stride.clone());
        let source = Op::Or.of([Op::Read(left).of(at), float(0.0)]);
        let lands = binary(binary(distance, Rem, stride), Eq, int(0));
        Op::If.of([lands, binary(source, Mul, self.read_of(right, 0)), float(0.0)])
    }

    /// The divisor is a constant, or as large as the left factor and the same along the sum, which follows
    /// the first `kept` indices.
    fn dividing_term(&mut self, left: usize, right: usize, kept: usize) -> Expr {
        let (a, b) = (self.read_of(left, 0), self.read_of(right, 0));
        let rank = self.values[left].axes.len();
        let size = |last| {
            let at = indices(0..kept - 1).into_iter().chain([last]).take(rank);
            unary(Abs, Op::Read(left).of(at))
        };
        let last = self.values[left].axes.last().map(|&axis| Op::Extent(axis).leaf());
        let ends = binary(size(int(0)), Add, size(binary(last.unwrap_or(int(1)), Sub, int(1))));
        let divisor = pick(self.rng, &[float(64.0), float(0.3), ends.clone(), ends]);
        match self.rng.bool() {
            true => binary(binary(a, Div, divisor), Mul, b),
            false => binary(binary(a, Mul, b), Div, divisor),
        }
    }
}
