//! Prints a cluster's status.

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use tenon_client::cluster::{MovePhase, MoveStatus, NodeState, NodeStatus, NodeUse, Status};

use super::part_name;
use crate::output::{self, Format, escape};

/// A move of more tenants than this is named by their number.
const NAMED_TENANTS: usize = 3;

pub fn print(status: &Status, format: &Format) -> Result<()> {
    let titles = [
        "NODE", "ADDRESS", "STATE", "VIEW", "BACKUP", "TENANTS", "RECORDS", "STORED", "REQUESTS",
        "BUSY",
    ];
    format.table(status, titles, status.nodes.iter().map(node_row))?;
    if format.json {
        return Ok(());
    }
    if status.nodes.iter().any(|node| node.rack.is_some()) {
        output::print("")?;
        let titles = ["RACK", "NODE", "PEERS", "SHARE", "PEERS' GETS", "DECLINED"];
        format.table(&(), titles, status.nodes.iter().filter_map(rack_row))?;
    }
    if !status.moves.is_empty() {
        output::print("")?;
        format.table(
            &(),
            ["MOVING", "FROM", "TO", "RECORDS", "STATE"],
            status.moves.iter().map(move_row),
        )?;
    }
    if !status.holdings.is_empty() {
        output::print("")?;
        let rows = status.holdings.iter().map(|it| {
            let state = if it.is_moving { "moving" } else { "settled" };
            [it.tenant.clone(), it.slots.to_string(), it.node.clone(), state.into()]
        });
        format.table(&(), ["TENANT", "SLOTS", "NODE", "STATE"], rows)?;
    }
    output::print(format_args!("\nNode {} owns the catalog.", escape::line(&status.catalog_owner)))
}

fn node_row(node: &NodeStatus) -> [String; 10] {
    let state = match node.state {
        NodeState::Up => "up".into(),
        NodeState::Waiting => "waiting".into(),
        NodeState::Silent => "silent".into(),
        NodeState::Down => "down".into(),
        NodeState::TakenOver => {
            format!("taken over by {}", node.taken_over_by.as_deref().unwrap_or("?"))
        }
    };
    let drain = match (node.is_draining, node.is_needed) {
        (false, _) => "",
        (true, true) => ", draining",
        (true, false) => ", drained",
    };
    let backup = match &node.backup {
        Some(backup) if node.is_backup_whole => backup.clone(),
        Some(backup) => format!("{backup} (not whole)"),
        None => "none".into(),
    };
    let used = |show: fn(NodeUse) -> String| node.usage.map_or("-".into(), show);
    [
        node.name.clone(),
        node.address.clone(),
        state + drain,
        node.view.to_string(),
        backup,
        HumanCount(node.tenants).to_string(),
        used(|it| HumanCount(it.records).to_string()),
        used(|it| HumanBytes(it.stored_bytes).to_string()),
        used(|it| format!("{}/s", HumanCount(it.requests_per_sec))),
        used(|it| format!("{}%", it.busy_percent)),
    ]
}

fn rack_row(node: &NodeStatus) -> Option<[String; 6]> {
    let usage = node.usage?.rack?;
    Some([
        node.rack.clone()?,
        node.name.clone(),
        usage.peers.to_string(),
        format!("{:.1}%", f64::from(usage.share_per_mille) / 10.0),
        HumanCount(usage.peer_gets).to_string(),
        HumanCount(usage.declined_gets).to_string(),
    ])
}

fn move_row(moving: &MoveStatus) -> [String; 5] {
    let what = match &moving.parts {
        parts if parts.len() > NAMED_TENANTS => {
            format!("{} tenants", HumanCount(parts.len() as u64))
        }
        parts => {
            Vec::from_iter(parts.iter().map(|(tenant, slots)| part_name(tenant, slots))).join(", ")
        }
    };
    let state = match (&moving.trouble, moving.phase) {
        (Some(trouble), _) => format!("held up: {trouble}"),
        (None, MovePhase::Opening) => "opening".into(),
        (None, MovePhase::Pulling) => "pulling".into(),
        (None, MovePhase::Saving) => "saving".into(),
    };
    let all = moving.all_records.max(moving.records);
    let records = format!("{} of {}", HumanCount(moving.records), HumanCount(all));
    [what, moving.from.join(", "), moving.to.clone(), records, state]
}
