//! Loops tests.
