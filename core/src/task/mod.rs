//! What an operator is: its definition, the signatures of its tasks, and the check of a call.

pub mod definition;
pub mod resolve;
pub mod syntax;
