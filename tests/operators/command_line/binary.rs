//! The `optask` command, with two operators of its own.

use optask::prelude::*;

/// Squares each element, and forgets the 2 in its gradient.
#[op_task(forward { y[..] = x[..] * x[..]; }, backward { x.grad[..] = y.grad[..] * x[..]; })]
struct Planted {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

/// `Relu` under other names.
#[op_task(forward { kept[..] = if scores[..] <= 0.0 { 0.0 } else { scores[..] }; })]
struct Rectify {
    #[input([..])]
    scores: Tensor,
    #[output([..])]
    kept: Tensor,
}

fn main() -> std::process::ExitCode {
    optask::cli::main()
}
