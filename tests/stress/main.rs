//! Stress tests.
