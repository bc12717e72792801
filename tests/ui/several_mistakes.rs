use optask::prelude::*;

#[op_task(forward {
    let ms[i] = mean(|d| x[i, d] * x[i]);
    y[i, d] = x[i, d] * rsqr(ms[i] + eps) * 2 * gian[d];
})]
pub struct Example {
    #[input([N, D])]
    x: Tensor,
    #[weight([D])]
    gain: Tensor,
    #[output([N, D])]
    y: Tensor,
    #[arg(default = 1e-5, dynamik)]
    eps: f32,
}

pub fn callers_still_compile(x: &Tensor, gain: &Tensor) -> Result<Tensor> {
    Example::new(x, gain).eps(1e-6).apply()
}

fn main() {}
