//! Selection, which is no formula: a native operator, with Rust for the CPU and CUDA C for the GPU.
#![allow(unsafe_code)]

use optask::native::{Launch, Native, NativeBackward};

use crate::prelude::*;

const KERNELS: &str = include_str!("top_k.cu");

/// The threads of a block, as `top_k.cu` has it.
const THREADS: usize = 256;

/// The kernels stride over the work that a grid of this many blocks leaves.
const MAX_BLOCKS: usize = 1 << 20;

/// The `k` largest elements along the last axis, largest first, and where they are.
///
/// NaN is the largest value, and of equal elements the one with the lowest index comes first.
#[op_task(
    native,
    require(k <= N, "the last axis has fewer than `k` elements"),
    require(N < 4294967296, "the last axis is too long")
)]
pub struct TopK {
    #[input([.., N])]
    x: Tensor,
    #[output([.., k])]
    values: Tensor,
    #[output([.., k], i64)]
    indices: Tensor,
    #[arg]
    k: usize,
}

/// A number that is larger the earlier an element belongs in the result. No two in a row are equal.
fn rank(value: f32, index: usize) -> i64 {
    let magnitude = value.abs().to_bits() as i32;
    let order = match value {
        _ if value.is_nan() => i32::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    };
    i64::from(order) << 32 | i64::from(!(index as u32))
}

/// How the kernels are told the float type.
fn format(dtype: DType) -> i32 {
    match dtype {
        DType::F16 => 1,
        DType::BF16 => 2,
        _ => 0,
    }
}

fn width(shape: &[usize]) -> usize {
    shape[shape.len() - 1]
}

impl Native for TopK {
    const CUDA: Option<&str> = Some(KERNELS);

    fn forward_scratch(&self) -> usize {
        width(self.x.shape()) * size_of::<i64>()
    }

    fn forward(mut task: TopKForward<'_>) -> Result<()> {
        let (width, k) = (width(task.x.shape()), task.k);
        if task.values.elements() == 0 {
            return Ok(());
        }
        if let Some(gpu) = task.gpu {
            let rows = task.x.elements() / width;
            let arguments = [
                (&task.x).into(),
                (&mut task.values).into(),
                (&mut task.indices).into(),
                rows.into(),
                width.into(),
                k.into(),
                format(task.x.dtype()).into(),
            ];
            // SAFETY: these are the kernel's parameters, and the sizes are those of the tensors.
            return unsafe {
                gpu.launch("top_k", Launch::new(rows.min(MAX_BLOCKS), THREADS), &arguments)
            };
        }
        let mut scratch = task.scratch.allocate::<i64>(width)?;
        let ranks = scratch.as_mut_slice::<i64>()?;
        for (row, elements) in task.x.floats()?.chunks_exact(width).enumerate() {
            for (index, slot) in ranks.iter_mut().enumerate() {
                *slot = rank(elements[index], index);
            }
            ranks.select_nth_unstable(width - k);
            let largest = &mut ranks[width - k..];
            largest.sort_unstable();
            for (place, &rank) in largest.iter().rev().enumerate() {
                let index = !(rank as u32) as usize;
                task.values.set(row * k + place, elements[index])?;
                task.indices.set(row * k + place, index as i64)?;
            }
        }
        Ok(())
    }
}

impl NativeBackward for TopK {
    const BACKWARD_CUDA: Option<&str> = Some(KERNELS);

    fn backward(mut task: TopKBackward<'_>) -> Result<()> {
        let (width, k) = (width(task.x.shape()), task.k);
        if let Some(gpu) = task.gpu {
            let count = task.values.elements();
            let arguments = [
                (&mut task.x.grad).into(),
                (&task.values.grad).into(),
                (&task.indices).into(),
                count.into(),
                width.into(),
                k.into(),
                format(task.x.dtype()).into(),
            ];
            let launch = Launch::new(count.div_ceil(THREADS).min(MAX_BLOCKS), THREADS);
            // SAFETY: these are the kernel's parameters, and the forward gave indices below `width`.
            return unsafe { gpu.launch("top_k_backward", launch, &arguments) };
        }
        let gradients = task.values.grad.floats()?;
        for (place, &index) in task.indices.as_slice::<i64>()?.iter().enumerate() {
            task.x.grad.add(place / k * width + index as usize, gradients[place])?;
        }
        Ok(())
    }
}
