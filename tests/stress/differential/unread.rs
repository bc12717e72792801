//! Draws a temporary that is not finite wherever its only reader skips it.

use optask::__private::BinaryOp::{Add, Div, Eq, Le, Lt, Mul, Rem, Sub};
use optask::__private::Reduction;
use optask::__private::UnaryOp::{Exp, Ln, Sin, Sqrt};
use optask::DType::F32;

use super::draw::{Drawer, indices, plain};
use super::expressions::{binary, float, int, pick, unary};
use super::program::{Formula, Op, Source};

impl Drawer {
    /// Adds the temporary and its reader, both over `axes`, of which there is at least one.
    pub fn partly_read(&mut self, axes: Vec<usize>) {
        let (own, rank) = (self.values.len(), axes.len());
        let (first, last) = (Op::Index(0).leaf(), Op::Index(rank - 1).leaf());
        let (size, next) = (Op::Extent(axes[rank - 1]).leaf(), Op::Index(rank).leaf());
        let read = |at| Op::Read(own).of(indices(0..rank - 1).into_iter().chain([at]));
        let is_even = binary(binary(last.clone(), Rem, int(2)), Eq, int(0));
        let even = |value| binary(binary(value, Div, int(2)), Mul, int(2));
        let mut scope = self.scope(&axes);
        let (is_read, reader) = match scope.rng.usize(..5) {
            0 => (is_even, read(even(last))),
            // A gather, whose index may be data.
            1 => (is_even, read(even(binary(scope.integer(1), Rem, size)))),
            2 if rank > 1 => {
                let term =
                    Op::If.of([binary(next.clone(), Le, first.clone()), read(next), float(0.0)]);
                (
                    binary(last, Le, first),
                    Op::Reduce(Reduction::Mean, rank).of([int(0), size, term]),
                )
            }
            3 => {
                let end = binary(binary(size, Add, int(1)), Div, int(2));
                let reduction = pick(scope.rng, &[Reduction::Mean, Reduction::Max]);
                (
                    binary(last, Lt, end.clone()),
                    Op::Reduce(reduction, rank).of([int(0), end, read(next)]),
                )
            }
            _ => {
                let is_read = scope.condition(1);
                (is_read.clone(), Op::If.of([is_read, read(last), scope.float(0)]))
            }
        };
        let (x, y) = (unary(Sin, scope.float(1)), scope.float(0));
        let choose = |read, unread| Op::If.of([is_read.clone(), float(read), float(unread)]);
        let element = match scope.rng.usize(..3) {
            0 => unary(pick(scope.rng, &[Sqrt, Ln]), binary(x, Sub, choose(-2.0, 2.0))),
            1 => unary(Exp, binary(x, Add, choose(0.0, 1000.0))),
            _ => binary(x, Div, choose(1.0, 0.0)),
        };
        let element = binary(element, Mul, y);
        self.define(F32, axes.clone(), Formula { private: true, ..plain(element) });
        self.push(F32, axes, Source::Formula(Formula { joined: true, ..plain(reader) }));
    }
}
