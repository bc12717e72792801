//! The operators behind `+`, `-`, `*` and `/` on tensors. Each returns a `Result`, and may take one beside a tensor.

use optask_macros::op_task;

use super::Tensor;
use crate::base::{DType, Error, Kind, Readable, Result, Scalar, TensorType, is_short};

/// Adds two tensors, with broadcasting.
#[op_task(forward { y[..] = a[..] + b[..]; })]
pub struct Add {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// Subtracts `b` from `a`, with broadcasting.
#[op_task(forward { y[..] = a[..] - b[..]; })]
pub struct Sub {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// Multiplies two tensors element by element, with broadcasting.
#[op_task(forward { y[..] = a[..] * b[..]; })]
pub struct Mul {
    #[input([..], any, broadcast)]
    a: Tensor,
    #[input([..], any, broadcast)]
    b: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// Divides `a` by `b` element by element, with broadcasting.
#[op_task(forward { y[..] = a[..] / b[..]; })]
pub struct Div {
    #[input([..], broadcast)]
    a: Tensor,
    #[input([..], broadcast)]
    b: Tensor,
    #[output([..])]
    y: Tensor,
}

/// Negates each element.
#[op_task(forward { y[..] = -x[..]; })]
pub struct Neg {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
}

/// Multiplies each element by `scale`, then adds `shift`.
#[op_task(forward {
    let scaled[..] = x[..] * scale.or(1.0);
    y[..] = if shift.is_some() { scaled[..] + shift.or(0.0) } else { scaled[..] };
})]
struct ScaleShift {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    #[arg]
    scale: Option<f64>,
    #[arg]
    shift: Option<f64>,
}

/// Divides each element by `number`, or `number` by each element if `inverted`.
#[op_task(forward { y[..] = if inverted { number / x[..] } else { x[..] / number }; })]
struct DivScalar {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    #[arg]
    number: f64,
    #[arg(default = false)]
    inverted: bool,
}

/// A number on the right of a sign: `f32`, `f64` or `i64`. Users cannot name it.
pub trait Number: Readable + std::fmt::Debug {}

impl Number for f32 {}
impl Number for f64 {}
impl Number for i64 {}

/// A number as the tensor beside it takes it.
enum Operand {
    Float(f64),
    /// A scalar of the tensor's type, which holds no floats.
    Whole(Tensor),
}

impl Operand {
    /// An error is in the user's terms, and not in those of the operator behind the sign.
    #[track_caller]
    fn beside(x: &Tensor, number: impl Number) -> Result<Self> {
        if Scalar::of(number).kind() == Kind::Float && !x.dtype().is_float() {
            let message = format!(
                "{number:?} is a float, but the tensor holds {}; `cast` it first",
                x.dtype()
            );
            return Err(Error::invalid("arithmetic", message));
        }
        match x.own_number("arithmetic", number)? {
            Scalar::Float(value) => Ok(Self::Float(value)),
            value => {
                Tensor::filled(TensorType::new(x.dtype(), &[]), value, x.device()).map(Self::Whole)
            }
        }
    }

    /// The same on the left of a sign. Rust could infer no literal there if f64 were allowed too, so it has made any an f32.
    #[track_caller]
    fn before(x: &Tensor, number: impl Number) -> Result<Self> {
        match Scalar::of(number) {
            Scalar::Float(value) if x.dtype() == DType::F64 && !is_short(value as f32) => {
                let message = format!(
                    "a number before a sign is an f32, so {number:?} may have been rounded; put it after the f64 tensor"
                );
                Err(Error::invalid("arithmetic", message))
            }
            _ => Self::beside(x, number),
        }
    }
}

/// Implements one binary operator for each pair of operand types.
macro_rules! implement {
    ($operator:ident, $method:ident, [$($left:ty, $right:ty);*], |$a:ident, $b:ident| $call:expr) => {$(
        impl std::ops::$operator<$right> for $left {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: $right) -> Result<Tensor> {
                let ($a, $b) = (&self, &other);
                $call
            }
        }
    )*};
}

/// Implements it for a tensor and a `Result`, on either side. Rust allows none between two `Result`s, or with a number.
macro_rules! beside_result {
    ($operator:ident, $method:ident, $tensor:ty) => {
        impl std::ops::$operator<Result<Tensor>> for $tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: Result<Tensor>) -> Result<Tensor> {
                std::ops::$operator::$method(self, other?)
            }
        }

        impl std::ops::$operator<$tensor> for Result<Tensor> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: $tensor) -> Self {
                std::ops::$operator::$method(self?, other)
            }
        }
    };
}

/// Implements it between tensors, for a tensor and a number, and for a number and a tensor.
macro_rules! arithmetic {
    ($operator:ident, $method:ident, |$x:ident, $number:ident| $after:expr, $before:expr) => {
        implement!(
            $operator,
            $method,
            [Tensor, Tensor; Tensor, &Tensor; &Tensor, Tensor; &Tensor, &Tensor],
            |a, b| $operator::new(a, b).apply()
        );
        beside_result!($operator, $method, Tensor);
        beside_result!($operator, $method, &Tensor);
        implement!($operator, $method, [f32, Tensor; f32, &Tensor; i64, Tensor; i64, &Tensor], |number, $x| {
            match Operand::before($x, *number)? {
                Operand::Float($number) => $before.apply(),
                Operand::Whole(whole) => $operator::new(&whole, $x).apply(),
            }
        });

        impl<N: Number> std::ops::$operator<N> for &Tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, number: N) -> Result<Tensor> {
                let $x = self;
                match Operand::beside($x, number)? {
                    Operand::Float($number) => $after.apply(),
                    Operand::Whole(whole) => $operator::new($x, &whole).apply(),
                }
            }
        }

        impl<N: Number> std::ops::$operator<N> for Tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, number: N) -> Result<Tensor> {
                std::ops::$operator::$method(&self, number)
            }
        }
    };
}

arithmetic!(Add, add, |x, n| ScaleShift::new(x).shift(n), ScaleShift::new(x).shift(n));
arithmetic!(Sub, sub, |x, n| ScaleShift::new(x).shift(-n), ScaleShift::new(x).scale(-1.0).shift(n));
arithmetic!(Mul, mul, |x, n| ScaleShift::new(x).scale(n), ScaleShift::new(x).scale(n));
arithmetic!(Div, div, |x, n| DivScalar::new(x, n), DivScalar::new(x, n).inverted(true));

impl std::ops::Neg for &Tensor {
    type Output = Result<Tensor>;

    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        Neg::new(self).apply()
    }
}

impl std::ops::Neg for Tensor {
    type Output = Result<Tensor>;

    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        -&self
    }
}
