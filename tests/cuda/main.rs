//! CUDA tests.
