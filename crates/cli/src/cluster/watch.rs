//! Waits for the end of moves, and shows how far they have come. They do not need the command.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tenon_bench::Interrupt;
use tenon_client::blocking::Client;
use tenon_client::cluster::{MoveStatus, NodeState, NodeStatus, Status};
use tenon_client::{ErrorKind, Slots};

use super::part_name;
use crate::output::{self, escape, progress};

/// The cluster is asked soon at first, since most moves are short, and then this often.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// For how long no node may answer.
const PATIENCE: Duration = Duration::from_secs(30);

const GOES_ON: &str =
    "the moves go on, as `tenon cluster status` shows; `tenon cluster cancel` ends them";

/// Slots that are to come to rest, on the node `to` if that is given.
pub struct Order {
    pub tenant: String,
    pub slots: Slots,
    pub to: Option<String>,
}

impl Order {
    fn has_any(&self, tenant: &str, slots: &Slots) -> bool {
        self.tenant == tenant && !(&self.slots & slots).is_empty()
    }

    fn is_done(&self, status: &Status) -> Result<bool> {
        let holdings = || status.holdings.iter().filter(|it| self.has_any(&it.tenant, &it.slots));
        if let Some(to) = &self.to
            && let Some(other) = holdings().find(|it| it.node != *to)
        {
            let runs = |it: &NodeStatus| it.name == *to && it.state != NodeState::TakenOver;
            let cause = match status.nodes.iter().any(runs) {
                true => "the move was cancelled, or replaced by another".into(),
                false => format!("node {to:?} has failed"),
            };
            bail!(
                "{cause}: {} is on node {:?}",
                part_name(&other.tenant, &other.slots),
                other.node
            );
        }
        Ok(holdings().all(|it| !it.is_moving))
    }
}

/// Waits for moves that began at `revision` of the map, or before.
pub fn moves(client: &Client, revision: u64, orders: &[Order]) -> Result<()> {
    let phase = match orders {
        [Order { tenant, slots, to: Some(to) }] => {
            format!("moving {} to {to}", part_name(tenant, slots))
        }
        [Order { tenant, slots, to: None }] => format!("moving {} back", part_name(tenant, slots)),
        _ => format!("making {} moves", orders.len()),
    };
    let tenants =
        Vec::from_iter(orders.iter().map(|it| it.tenant.clone()).collect::<BTreeSet<_>>());
    let is_ours = |moving: &MoveStatus| {
        moving.parts.iter().any(|(tenant, slots)| orders.iter().any(|it| it.has_any(tenant, slots)))
    };
    watch((client, revision, &tenants), &phase, is_ours, |status| {
        orders.iter().try_fold(true, |all, order| Ok(order.is_done(status)? && all))
    })
}

/// Waits until `node` can be stopped with nothing lost, and no other node left with one copy.
pub fn drain(client: &Client, revision: u64, node: &str) -> Result<()> {
    let is_ours = |moving: &MoveStatus| moving.from.iter().any(|it| it == node);
    watch((client, revision, &[]), &format!("draining {node}"), is_ours, |status| {
        let own = || status.nodes.iter().filter(|it| it.name == node);
        ensure!(
            own().all(|it| it.is_draining || it.state == NodeState::TakenOver),
            "node {node:?} is no longer being drained"
        );
        let runs = |it: &&NodeStatus| !matches!(it.state, NodeState::Down | NodeState::TakenOver);
        let others = || status.nodes.iter().filter(runs).filter(|it| it.name != node);
        let is_covered = |primary: &NodeStatus| {
            let has_choice = others().any(|it| it.name != primary.name && !it.is_draining);
            let is_fine = |backup: &String| backup != node && primary.is_backup_whole;
            !has_choice || primary.backup.as_ref().is_none_or(is_fine)
        };
        let hosts = status.nodes.iter().any(|it| it.taken_over_by.as_deref() == Some(node));
        Ok(!hosts && own().all(|it| !it.is_needed) && others().all(is_covered))
    })
}

fn watch(
    (client, revision, tenants): (&Client, u64, &[String]),
    phase: &str,
    is_ours: impl Fn(&MoveStatus) -> bool,
    is_done: impl Fn(&Status) -> Result<bool>,
) -> Result<()> {
    let (interrupt, bar) = (Interrupt::watch()?, progress::records(phase, 0));
    let (mut pause, mut heard_at, mut told) = (FIRST_PAUSE, Instant::now(), None);
    loop {
        match client.cluster_status(tenants) {
            Ok(status) if status.revision < revision => {}
            Ok(status) if is_done(&status)? => return Ok(()),
            Ok(status) => {
                heard_at = Instant::now();
                let moves = || status.moves.iter().filter(|it| is_ours(it));
                // The bar does not go back when one of several moves is over.
                let all =
                    moves().map(|it| it.all_records).sum::<u64>().max(bar.length().unwrap_or(0));
                bar.set_length(all);
                bar.set_position(
                    all - moves().map(|it| it.all_records.saturating_sub(it.records)).sum::<u64>(),
                );
                if let Some(trouble) = moves().find_map(|it| it.trouble.clone())
                    && told.replace(trouble.clone()).as_ref() != Some(&trouble)
                {
                    bar.suspend(|| {
                        output::note(format_args!("held up: {}", escape::line(&trouble)))
                    });
                }
            }
            Err(cause)
                if matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) => {}
            Err(cause) => return Err(cause.into()),
        }
        ensure!(heard_at.elapsed() < PATIENCE, "the cluster no longer answers; {GOES_ON}");
        interrupt.check().ok().with_context(|| format!("interrupted; {GOES_ON}"))?;
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause + pause / 4);
    }
}
