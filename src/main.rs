//! The `optask` command.

fn main() -> std::process::ExitCode {
    optask::cli::main()
}
