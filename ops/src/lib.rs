//! The standard operators.
