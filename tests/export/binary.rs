//! The `optask` command, with the operators of these tests and of the gallery.

mod operators;

use optask_gallery as _;

fn main() -> std::process::ExitCode {
    optask::cli::main()
}
