use optask::prelude::*;

#[op_task(forward {
    let both[t] = both[t - 1].or(0.0) + both[t + 1].or(0.0) + x[t];
    let same[t] = same[t] + x[t];
    let half[t] = half[t / 2] + x[t];
    let wide[t] = wide[t - 1, 0].or(0.0) + x[t];
    y[t] = sum(|k: 0..=t| y[k] * x[k]);
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
