//! Tensors that are made from their own positions.

use crate::prelude::*;

/// The whole numbers from 0 up to `count`, as i64.
#[op_task(forward { y[i] = i; })]
pub struct Arange {
    #[output([count], i64)]
    y: Tensor,
    /// How many there are.
    #[arg]
    count: usize,
}

functions! {
    mod spacing {
        fn spaced(i, start, end, count) {
            // Half of the distance cannot overflow, and counting from the nearer end makes both ends exact.
            let half_step = (0.5 * end - 0.5 * start) / float(max(count - 1, 1));
            if i == 0 {
                start
            } else if i == count - 1 {
                end
            } else if 2 * i < count {
                start + half_step * float(2 * i)
            } else {
                end - half_step * float(2 * (count - 1 - i))
            }
        }
    }
}

/// Evenly spaced f32 numbers, with both ends.
#[op_task(use spacing, forward { y[i] = spaced(i, start, end, count); })]
pub struct Linspace {
    #[output([count], f32)]
    y: Tensor,
    /// The first number.
    #[arg]
    start: f32,
    /// The last number.
    #[arg]
    end: f32,
    /// How many there are.
    #[arg]
    count: usize,
}

/// Evenly spaced f64 numbers, with both ends.
#[op_task(use spacing, forward { y[i] = spaced(i, start, end, count); })]
pub(crate) struct DoubleLinspace {
    #[output([count], f64)]
    y: Tensor,
    #[arg]
    start: f64,
    #[arg]
    end: f64,
    #[arg]
    count: usize,
}

/// The identity matrix, in f32.
#[op_task(forward { y[i, j] = if i == j { 1.0 } else { 0.0 }; })]
pub struct Eye {
    #[output([size, size], f32)]
    y: Tensor,
    /// The number of rows, and of columns.
    #[arg]
    size: usize,
}
