//! Estimates for work whose code cannot be seen: cuBLAS's products, and the driver's copies.

use std::time::Duration;

use super::rates::{LAUNCH, MEMORY_LATENCY, Rates};
use crate::capture::{Estimate, Limit};
use crate::plan::{Gemm, Matrix};

/// The share of the peak that cuBLAS reaches on a large product.
const EFFICIENCY: f64 = 0.9;

/// The same in 16 bits, if some line starts at no multiple of 16 bytes. Only its older kernels take those.
const UNALIGNED_EFFICIENCY: f64 = 0.25;

/// The side of its tiles.
const TILE: f64 = 128.0;

pub fn of_product(gemm: &Gemm, rates: &Rates) -> Estimate {
    let [batch, rows, columns, depth] =
        [gemm.batch, gemm.rows, gemm.columns, gemm.depth].map(|it| it as f64);
    let bytes_of = |matrix: Matrix, elements: f64| {
        elements * matrix.dtype.size() as f64 * if matrix.batch_stride == 0 { 1.0 } else { batch }
    };
    let [left, right, result] = gemm.matrices;
    let read = bytes_of(left, rows * depth) + bytes_of(right, depth * columns);
    let written = bytes_of(result, rows * columns);
    let (operations, is_half) = (2.0 * batch * rows * columns * depth, left.dtype.size() == 2);
    let is_aligned = |it: &Matrix| {
        [it.start, it.leading, it.batch_stride].iter().all(|n| n * it.dtype.size() as i64 % 16 == 0)
    };
    let least =
        operations / if is_half { rates.product_operations } else { rates.float_operations() };
    let efficiency = if is_half && !gemm.matrices.iter().all(is_aligned) {
        UNALIGNED_EFFICIENCY
    } else {
        EFFICIENCY
    };
    // Where a wave would be mostly empty, it takes smaller tiles or shares out the depth.
    let waves =
        batch * (rows / TILE).ceil() * (columns / TILE).ceil() / rates.multiprocessors as f64;
    let computing = least / efficiency / (waves / waves.ceil()).max(0.7);
    let estimate = moving([read, written], least, computing, 2.0, rates);
    match is_half {
        true => Estimate {
            product_operations: operations as u64,
            function: "cuBLAS".to_owned(),
            ..estimate
        },
        false => Estimate {
            float_operations: operations as u64,
            function: "cuBLAS".to_owned(),
            ..estimate
        },
    }
}

pub fn of_copy(bytes: usize, rates: &Rates) -> Estimate {
    Estimate { function: "copy".to_owned(), ..moving([bytes as f64; 2], 0.0, 0.0, 1.0, rates) }
}

/// It computes for `least` seconds at best, and for `computing` in fact, and waits for memory so many `times`.
fn moving(
    [read, written]: [f64; 2],
    least: f64,
    computing: f64,
    times: f64,
    rates: &Rates,
) -> Estimate {
    let moving = (read + written) / rates.memory_bytes;
    let busy = moving.hypot(computing);
    Estimate {
        time: Duration::from_secs_f64(LAUNCH + times * MEMORY_LATENCY / rates.hertz + busy),
        roofline: rates.roofline(read + written, least),
        limit: if busy < LAUNCH {
            Limit::Launch
        } else if moving > computing {
            Limit::Memory
        } else {
            Limit::Products
        },
        bytes: (read + written) as u64,
        read_bytes: read as u64,
        written_bytes: written as u64,
        ..Estimate::default()
    }
}
