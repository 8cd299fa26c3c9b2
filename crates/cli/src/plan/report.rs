//! Prints a plan, for people or as JSON.

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;
use tenon_plan::{Figure, Outcome, Plan, Scenario};

use super::Origin;
use crate::output::{self, Format};

const BAR_WIDTH: f64 = 20.0;

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    service_origins: serde_json::Value,
}

/// `origins` are those of the local read, the remote read and the write.
pub fn print(plan: &Plan, origins: [Origin; 3], format: &Format) -> Result<()> {
    if !format.json {
        output::print(summary(plan, origins))?;
    }
    let rates = plan.outcomes.iter().map(|outcome| outcome.requests_per_sec.mean);
    let highest = rates.fold(0.0, f64::max);
    let row = |outcome: &Outcome| {
        let Figure { mean, min, max } = outcome.requests_per_sec;
        [
            outcome.spreading.name().into(),
            if outcome.replication { "on" } else { "off" }.into(),
            format!("{:.0}", outcome.copies.mean),
            rate(mean),
            format!("{} to {}", rate(min), rate(max)),
            format!("{:.2} x", outcome.speedup.mean),
            format!("{:.1}%", outcome.utilization.mean * 100.0),
            "#".repeat((mean / highest * BAR_WIDTH).round() as usize),
        ]
    };
    let [local_read, remote_read, write] = origins;
    let origins = json!({ "local_read": local_read, "remote_read": remote_read, "write": write });
    format.table(
        &Report { plan, service_origins: origins },
        [
            "SPREADING",
            "REPLICATION",
            "COPIES",
            "REQUESTS/S",
            "RANGE",
            "SPEED-UP",
            "OF CAPACITY",
            "",
        ],
        plan.outcomes.iter().map(row),
    )
}

fn summary(plan: &Plan, [local, remote, write]: [Origin; 3]) -> String {
    let Scenario { nodes, rack_size, workers, zipf, seeds, p99_us, round_trip_us, .. } =
        plan.scenario;
    let (records, times) = (HumanCount(plan.scenario.records), plan.scenario.service_us);
    let writes = (plan.scenario.writes * 100.0) as f32;
    let time = |us: f64, origin, thesis| {
        let origin = match origin {
            Origin::Given => "given",
            Origin::Measured => "measured",
            Origin::Thesis => thesis,
        };
        format!("{} µs ({origin})", (us * 1e3).round() / 1e3)
    };
    let ratio = "assumed: the RackOut thesis's ratio to the local read";
    let figure = |Figure { mean, min, max }| format!("{mean:.2} x ({min:.2} to {max:.2})");
    let (pooled, hottest) = (plan.ideal_speedup_by_seed, plan.hottest_rack_adaptive_gain);
    [
        format!("nodes           {nodes} in racks of {rack_size}; workers on each: {workers}"),
        format!("records         {records}, Zipf {zipf}, {writes}% writes"),
        format!(
            "local read      {}",
            time(times.local_read, local, "assumed: the RackOut thesis's")
        ),
        format!("remote read     {}", time(times.remote_read, remote, ratio)),
        format!("write           {}", time(times.write, write, ratio)),
        format!("p99 target      {p99_us} µs, with a round trip of {round_trip_us} µs"),
        format!("seeds           {seeds}; figures are means, with their ranges"),
        format!("hottest node    {} the mean load", figure(plan.node_skew)),
        format!("hottest rack    {} the mean load", figure(plan.rack_skew)),
        format!("adaptive there  {} static", figure(hottest)),
        format!("ideal speed-up  {}\n", figure(pooled)),
    ]
    .join("\n")
}

fn rate(per_sec: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|unit| per_sec >= unit.0).unwrap_or((1.0, ""));
    format!("{:.2}{suffix}", per_sec / unit)
}
