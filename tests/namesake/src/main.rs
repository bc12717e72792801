//! The command line, over the operators of both crates.

use {downstream as _, namesake as _};

fn main() -> std::process::ExitCode {
    tensors::cli::main()
}
