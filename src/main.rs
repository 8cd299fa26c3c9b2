//! The `tenon` binary. Its commands live in `tenon-cli`.

fn main() -> std::process::ExitCode {
    tenon_cli::main()
}
