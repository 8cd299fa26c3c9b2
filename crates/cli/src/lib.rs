//! The commands of the `tenon` binary.
//!
//! Results go to standard output and all else to standard error. The exit status is 0 when done,
//! 1 when refused or failed, and 2 on wrong usage.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     tenon_cli::main()
//! }
//! ```
#![forbid(unsafe_code)]

mod backup;
mod bench;
mod bulk;
mod call;
mod calls;
mod check;
mod cluster;
mod completions;
mod decode;
mod demo;
mod ext;
mod failure;
mod log;
mod new_folder;
mod operator;
mod output;
mod plan;
mod records;
mod serve;
mod target;
mod tenant;
mod text;
mod top;
mod transfer;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::target::Target;

/// A multi-tenant key-value server that each tenant extends with Rust functions
#[derive(Parser)]
#[command(name = "tenon", version)]
struct Cli {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the whole story in one terminal, in a temporary folder
    Demo,
    /// Run a server
    Serve(serve::Serve),
    /// Make tenants, set their quotas and see what they use
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Print a value
    Get(records::Get),
    /// Store a value
    Put(records::Put),
    /// Remove a record
    Delete(records::Delete),
    /// Print a table's keys, in no order
    Scan(records::Scan),
    /// Check, push and manage extensions
    #[command(subcommand)]
    Ext(ext::Command),
    /// Call a function and print its result
    Call(call::Call),
    /// Print the records of all of a tenant's tables, as JSON Lines
    Export,
    /// Store records from JSON Lines
    Import(transfer::Import),
    /// List and kill the calls under way, and see the slow ones
    #[command(subcommand)]
    Calls(calls::Command),
    /// See a cluster's nodes, and move tenants between them, as the operator
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Watch throughput, latency, workers, memory and the busiest tenants, as the operator
    Top(top::Top),
    /// Have the server read its TLS certificate and key again, as the operator
    Reload,
    /// Replace the operator's token
    #[command(subcommand)]
    Operator(operator::Command),
    /// Copy all that a running server holds to a folder or an object store, as the operator
    Backup(backup::Backup),
    /// Bring a backup into a running server, or into a new data folder
    Restore(backup::Restore),
    /// Verify a stopped server's data folder, and salvage what is whole
    Check(check::Check),
    /// Measure a server, with tenants that are made and removed for the run
    Bench(Box<bench::Bench>),
    /// Work out how much load a cluster sustains under skew, with and without rack pooling
    Plan(Box<plan::Flags>),
    /// Print a script that lets a shell complete commands and flags
    Completions(completions::Completions),
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let Cli { target, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => return failure::report_usage(&usage),
    };
    let outcome = match command {
        Command::Demo => demo::run(),
        Command::Serve(serve) => serve.run(),
        Command::Tenant(command) => command.run(&target),
        Command::Get(get) => get.run(&target),
        Command::Put(put) => put.run(&target),
        Command::Delete(delete) => delete.run(&target),
        Command::Scan(scan) => scan.run(&target),
        Command::Ext(command) => command.run(&target),
        Command::Call(call) => call.run(&target),
        Command::Export => transfer::export(&target),
        Command::Import(import) => import.run(&target),
        Command::Calls(command) => command.run(&target),
        Command::Cluster(command) => command.run(&target),
        Command::Top(top) => top.run(&target),
        Command::Reload => target.operator().and_then(|it| Ok(it.reload_certificates()?)),
        Command::Operator(command) => command.run(&target),
        Command::Backup(backup) => backup.run(&target),
        Command::Restore(restore) => restore.run(&target),
        Command::Check(check) => check.run(),
        Command::Bench(bench) => bench.run(&target),
        Command::Plan(plan) => plan.run(&target),
        Command::Completions(completions) => completions.run(Cli::command()),
    };
    outcome.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_clash() {
        super::Cli::command().debug_assert();
    }
}
