//! What an operator is: its definition, the signatures of its tasks, and the check of a call.

mod arguments;
pub mod binding;
pub mod constant;
pub mod definition;
mod element_types;
pub mod erased;
pub mod inputs;
pub mod native;
pub mod operator;
pub mod registry;
pub mod resolve;
pub mod sample;
mod shapes;
pub mod signature;
pub mod syntax;
#[cfg(test)]
mod tests;
