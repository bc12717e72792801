//! The `optask` command line, over this crate's operators too.

// A crate that nothing refers to is not linked, and its operators would be missing.
use downstream as _;

fn main() -> std::process::ExitCode {
    optask::cli::main()
}
