use optask::prelude::*;

#[op_task(forward {
    fn typed(v: f32) { v }
    fn returns(v) -> f32 { v }
    fn indexed(v[i]) { v }
    fn twice(v, v) { v }
    fn endless(v) { let m = v; }
    y[i] = { let t[j] = x[j]; t[i] };
})]
pub struct Example {
    #[input([N])]
    x: Tensor,
    #[output([N])]
    y: Tensor,
}

fn main() {}
