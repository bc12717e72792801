use optask::prelude::*;

#[op_task(forward {
    fn leaks(v) { v * float(i) }
    fn peeks(k) { t[k] }
    fn loops(v) { loops(v) }
    fn grows(v) { exp(v) }
    fn again(v) { v }
    fn again(v) { -v }
    let t[i] = leaks(x[i]) + leaks(-x[i]) + loops(x[i]);
    y[i] = peeks(i) + grows(x[i], 1.0) + grows(i) + { let m = x[i]; m[i] };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
