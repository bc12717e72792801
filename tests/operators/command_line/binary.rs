//! The `optask` command, with an operator whose backward is wrong.

use optask::prelude::*;

/// Squares each element, and forgets the 2 in its gradient.
#[op_task(forward { y[..] = x[..] * x[..]; }, backward { x.grad[..] = y.grad[..] * x[..]; })]
struct Planted {
    #[input([..])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

fn main() -> std::process::ExitCode {
    optask::cli::main()
}
