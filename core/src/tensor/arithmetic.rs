//! The operators behind `+`, `-`, `*` and `/` on tensors. Each returns a `Result`, and may take one beside a tensor.

use optask_macros::op_task;

use super::Tensor;
use crate::base::{Error, Result, Scalar, TensorType};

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
    scale: Option<f32>,
    #[arg]
    shift: Option<f32>,
}

/// Divides each element by `number`, or `number` by each element if `inverted`.
#[op_task(forward { y[..] = if inverted { number / x[..] } else { x[..] / number }; })]
struct DivScalar {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
    #[arg]
    number: f32,
    #[arg(default = false)]
    inverted: bool,
}

/// `number` as a scalar of the same type as `like`, which holds no floats.
#[track_caller]
fn whole_number(like: &Tensor, number: i64) -> Result<Tensor> {
    let value = like.own_scalar("arithmetic", Scalar::Int(number))?;
    Tensor::filled(TensorType::new(like.dtype(), &[]), value, like.device())
}

/// Says what is wrong in the user's terms, and not in those of the operator behind the sign.
#[track_caller]
fn expect_floats(x: &Tensor, number: f32) -> Result<()> {
    if x.dtype().is_float() {
        return Ok(());
    }
    let message =
        format!("{number:?} is a float, but the tensor holds {}; `cast` it first", x.dtype());
    Err(Error::invalid("arithmetic", message))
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
        implement!($operator, $method, [Tensor, f32; &Tensor, f32], |$x, $number| {
            expect_floats($x, *$number)?;
            $after.apply()
        });
        implement!($operator, $method, [f32, Tensor; f32, &Tensor], |$number, $x| {
            expect_floats($x, *$number)?;
            $before.apply()
        });
        implement!($operator, $method, [Tensor, i64; &Tensor, i64], |x, number| {
            match x.dtype().is_float() {
                true => std::ops::$operator::$method(x as &Tensor, *number as f32),
                false => $operator::new(x, &whole_number(x, *number)?).apply(),
            }
        });
        implement!($operator, $method, [i64, Tensor; i64, &Tensor], |number, x| {
            match x.dtype().is_float() {
                true => std::ops::$operator::$method(*number as f32, x as &Tensor),
                false => $operator::new(&whole_number(x, *number)?, x).apply(),
            }
        });
    };
}

arithmetic!(Add, add, |x, n| ScaleShift::new(x).shift(*n), ScaleShift::new(x).shift(*n));
arithmetic!(
    Sub,
    sub,
    |x, n| ScaleShift::new(x).shift(-n),
    ScaleShift::new(x).scale(-1.0).shift(*n)
);
arithmetic!(Mul, mul, |x, n| ScaleShift::new(x).scale(*n), ScaleShift::new(x).scale(*n));
arithmetic!(Div, div, |x, n| DivScalar::new(x, *n), DivScalar::new(x, *n).inverted(true));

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
