use optask::prelude::*;

#[op_task(forward {
    let late[t] = late[t - lag].or(0.0) + x[t];
    let sure[t] = sure[t - max(lag, 1)].or(0.0) + x[t];
    let any[t] = any[ids[t]] + x[t];
    let hidden[t] = x[t] + sum(|j: N| if j < t { sum(|j: N| hidden[j]) } else { 0.0 });
    y[t] = x[t] + if ids[t] >= t { 0.0 } else { y[ids[t]] };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[input([N], int)]
    ids: Tensor,
    #[output([N])]
    y: Tensor,
    #[arg(dynamic)]
    lag: usize,
}

fn main() {}
