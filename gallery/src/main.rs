//! The `optask` command line, over the gallery's operators too.

// A crate that nothing refers to is not linked, and its operators would be missing.
use optask_gallery as _;

fn main() -> std::process::ExitCode {
    optask::cli::main()
}
