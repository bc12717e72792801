//! Index notation with shapes filled in: expressions, bounds, statements and derivatives.

mod bounds;
mod derivative;
mod differentiate;
mod divisors;
mod expr;
mod factors;
mod formula;
mod integer;
mod lower;
mod pieces;
mod pinned;
mod primitive;
mod print;
mod product;
mod recurrence;
mod simplify;
mod solve;
mod usage;
mod widen;
mod window;

pub use bounds::Interval;
pub use differentiate::{GradientRequest, Operand, differentiate};
pub use divisors::Definitions;
pub use expr::{Expr, Exprs, Memo, Node, VarSet};
pub use formula::{Action, Array, ArrayId, Axis, Fault, Formula, Statement};
pub use integer::Sum;
pub use lower::{describe_backward, lower};
pub use primitive::Primitive;
pub use recurrence::Sweep;
