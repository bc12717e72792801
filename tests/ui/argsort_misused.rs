use optask::prelude::*;

#[op_task(forward {
    first[i] = argsort(|d| x[i, d]);
    second[i] = argmax(|d| x[i, d])[1];
    third[i] = argsort(|d| x[i, d])[0.5];
})]
struct Orders {
    #[input([N, D])]
    x: Tensor,
    #[output([N], int)]
    first: Tensor,
    #[output([N], int)]
    second: Tensor,
    #[output([N], int)]
    third: Tensor,
}

fn main() {}
