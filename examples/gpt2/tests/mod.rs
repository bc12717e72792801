//! Tests of the whole example, on files and servers of their own.

mod downloads;
mod outputs;
