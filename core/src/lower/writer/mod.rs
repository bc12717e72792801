//! Writes a kernel as IR: its parameters, loops and branches in `function`, and its expressions in `values`.

mod function;
mod values;
mod walks;

pub use function::{Writer, Written};
