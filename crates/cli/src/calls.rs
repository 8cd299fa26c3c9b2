//! `tenon calls`: lists and kills the calls under way, and shows the slow ones.

use anyhow::Result;
use tenon_client::monitor::{CallInfo, CallState};

use crate::output::{self, Format, times};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the calls that run for long or wait; the operator sees every tenant's
    List(Selection),
    /// End a call, so that it changes nothing and its caller gets an error
    Kill {
        /// The call, as `list` shows it
        id: u64,
    },
    /// Print the latest calls that ran for longer than the server's --slow-call
    Slow(Selection),
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only this tenant's
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        let client = target.operator()?;
        match self {
            Self::List(Selection { tenant, format }) => {
                let list = client.list_calls(tenant.as_deref())?;
                let titles = ["ID", "TENANT", "FUNCTION", "AGE", "CPU", "STATE"];
                format.table(&list.calls, titles, list.calls.iter().map(row))?;
                let more = list.total - list.calls.len() as u64;
                if more > 0 {
                    output::note(format_args!("and {more} more"));
                }
                Ok(())
            }
            Self::Kill { id } => Ok(client.kill_call(id).map(drop)?),
            Self::Slow(Selection { tenant, format }) => {
                let calls = client.slow_calls(tenant.as_deref())?;
                let rows = calls.iter().cloned().map(|call| {
                    let (cpu, took) = (times::span(call.cpu_time_us), times::span(call.age_us));
                    [times::date(call.at_ms), call.tenant, call.function, cpu, took, call.outcome]
                });
                format.table(
                    &calls,
                    ["ENDED", "TENANT", "FUNCTION", "CPU", "TOOK", "OUTCOME"],
                    rows,
                )
            }
        }
    }
}

fn row(call: &CallInfo) -> [String; 6] {
    let state = match call.state {
        CallState::Running => "running",
        CallState::Blocked => "blocked",
        CallState::Waiting => "waiting",
    };
    let (age, cpu) = (times::span(call.age_us), times::span(call.cpu_time_us));
    [call.id.to_string(), call.tenant.clone(), call.function.clone(), age, cpu, state.into()]
}
