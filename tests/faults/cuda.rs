//! Kernels and libraries that CUDA must find or build.
