//! The `rulegen` command.

fn main() -> std::process::ExitCode {
    rulegen::cli::main()
}
