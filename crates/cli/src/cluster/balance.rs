//! `tenon cluster balance`: measures, plans, shows the plan and carries it out.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tenon_client::blocking::Client;

use super::Wait;
use super::plan::{MOST_MOVES, Measure, Plan, plan};
use super::watch::{self, Order};
use crate::output::{self, Format};

const MEASURING_TIME: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Balance {
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    format: Format,
}

impl Balance {
    pub fn run(self, client: &Client) -> Result<()> {
        let status = client.cluster_status(&[])?;
        ensure!(
            status.moves.is_empty(),
            "moves are under way; wait until `tenon cluster status` shows none"
        );
        let mut loads = client.measure_load(MEASURING_TIME)?;
        loads.retain(|load| !status.nodes.iter().any(|it| it.name == load.name && it.is_draining));
        let plan = plan(&loads);
        self.show(&plan)?;
        if self.dry_run || plan.moves.is_empty() {
            return Ok(());
        }
        let (mut orders, mut revision, mut refusal) = (Vec::new(), 0, None);
        for step in plan.moves {
            match client.migrate(&step.tenant, Some(step.slots.clone()), &step.to) {
                Ok(at) => {
                    revision = at;
                    orders.push(Order {
                        tenant: step.tenant,
                        slots: step.slots,
                        to: Some(step.to),
                    });
                }
                Err(cause) => {
                    refusal = Some(
                        anyhow::Error::from(cause)
                            .context(format!("cannot move {}, nor those after it", step.tenant)),
                    );
                    break;
                }
            }
        }
        if !orders.is_empty() {
            self.wait.then(|| watch::moves(client, revision, &orders))?;
        }
        refusal.map_or(Ok(()), Err)
    }

    fn show(&self, plan: &Plan) -> Result<()> {
        let what = match plan.measure {
            Measure::CpuPercent => "CPU time",
            Measure::StoredBytes => "stored bytes, since there is hardly any load",
        };
        if plan.moves.is_empty() && !self.format.json {
            output::note(format_args!(
                "nothing to move: no move makes the nodes more even in {what}"
            ));
            return Ok(());
        }
        output::note(format_args!("going by {what}"));
        let rows = plan.moves.iter().cloned().map(|step| {
            let load = match plan.measure {
                Measure::CpuPercent => format!("{:.0}% of a core", step.load),
                Measure::StoredBytes => HumanBytes(step.load as u64).to_string(),
            };
            let slots = if step.slots.is_all() { "all".into() } else { step.slots.to_string() };
            [step.tenant, slots, step.from, step.to, load]
        });
        self.format.table(plan, ["TENANT", "SLOTS", "FROM", "TO", "LOAD"], rows)?;
        if plan.moves.len() == MOST_MOVES {
            output::note("that is as many as one run makes; run it again afterwards");
        }
        Ok(())
    }
}
