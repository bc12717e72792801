//! Ordinary programs that must be right under default settings, on whichever device is current.

mod cuda;
mod files;
mod gradients;
mod growth;
mod lists;
mod numbers;
mod operators;
mod threads;
