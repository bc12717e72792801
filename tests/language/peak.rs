//! A native operator with tasks for both kinds of device: Rust for the CPU, and CUDA C for the GPU.
#![allow(unsafe_code)]

use optask::native::Launch;
use optask::prelude::*;

/// A thread takes a row.
const KERNELS: &str = r#"
extern "C" __global__ void peak(const float* x, float* y, long long* at, long long rows, long long width) {
    long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x, best = 0;
    if (row >= rows) return;
    for (long long i = 1; i < width; i++) {
        if (x[row * width + i] > x[row * width + best]) best = i;
    }
    y[row] = x[row * width + best];
    at[row] = best;
}

extern "C" __global__ void peak_backward(float* dx, const float* dy, const long long* at, long long rows,
                                         long long width) {
    long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) dx[row * width + at[row]] += dy[row];
}
"#;

const THREADS: usize = 128;

/// The first of the largest elements of each row, and where it is.
#[op_task(native, require(N >= 1 && D >= 1))]
pub struct Peak {
    #[input([N, D], f32)]
    x: Tensor,
    #[output([N], f32)]
    y: Tensor,
    #[output([N], i64)]
    at: Tensor,
}

impl Native for Peak {
    const CUDA: Option<&str> = Some(KERNELS);

    fn forward(mut task: PeakForward<'_>) -> Result<()> {
        let (rows, width) = (task.x.shape()[0], task.x.shape()[1]);
        if let Some(gpu) = task.gpu {
            let arguments = [
                (&task.x).into(),
                (&mut task.y).into(),
                (&mut task.at).into(),
                rows.into(),
                width.into(),
            ];
            // SAFETY: these are the kernel's parameters, and the sizes are those of the tensors.
            return unsafe {
                gpu.launch("peak", Launch::new(rows.div_ceil(THREADS), THREADS), &arguments)
            };
        }
        for (n, row) in task.x.floats()?.chunks(width).enumerate() {
            let best = (1..width).fold(0, |best, i| if row[i] > row[best] { i } else { best });
            task.y.set(n, row[best])?;
            task.at.set(n, best as i64)?;
        }
        Ok(())
    }
}

impl NativeBackward for Peak {
    const BACKWARD_CUDA: Option<&str> = Some(KERNELS);

    fn backward(mut task: PeakBackward<'_>) -> Result<()> {
        let (rows, width) = (task.x.shape()[0], task.x.shape()[1]);
        if let Some(gpu) = task.gpu {
            let arguments = [
                (&mut task.x.grad).into(),
                (&task.y.grad).into(),
                (&task.at).into(),
                rows.into(),
                width.into(),
            ];
            let launch = Launch::new(rows.div_ceil(THREADS), THREADS);
            // SAFETY: these are the kernel's parameters, and the forward gave indices below `width`.
            return unsafe { gpu.launch("peak_backward", launch, &arguments) };
        }
        let dy = task.y.grad.floats()?;
        for (n, &at) in task.at.as_slice::<i64>()?.iter().enumerate() {
            task.x.grad.add(n * width + at as usize, dy[n])?;
        }
        Ok(())
    }
}
