//! The generator's loop: one thread goes round its connections and never sleeps.

use anyhow::{Result, ensure};

use super::lane::{Lane, Turn};
use super::{Plan, Run, Tally};
use crate::codec::Codec;
use crate::target::Opened;
use crate::workload::Workload;

/// After this long with nothing to do, each round yields, in case the server needs this core.
const SPIN_NS: u64 = 50_000;

/// Runs `workload`. For each of the plan's connections, `connect` opens one to each node that has any
/// of its tenants.
pub fn drive<W: Workload, C: Codec>(
    workload: &W,
    plan: &Plan,
    connect: impl Fn(Vec<u32>) -> Result<Vec<Opened<C>>>,
) -> Result<Tally> {
    let open = |thread| {
        let mut lanes = Vec::new();
        for (connection, tenants) in plan.connections_of(thread) {
            let opened = connect(tenants)?;
            let (all, parts) = (u64::from(plan.options.connections), opened.len() as u64);
            for (opened, part) in opened.into_iter().zip(0..) {
                let turn = Turn { first: u64::from(connection) + part * all, step: parts * all };
                lanes.push(Lane::new(workload, plan, turn, opened));
            }
        }
        Ok(lanes)
    };
    plan.on_threads(open, |lanes, run| spin(lanes, plan, run))
}

fn spin<W: Workload, C: Codec>(
    mut lanes: Vec<Lane<W, C>>,
    plan: &Plan,
    run: &Run,
) -> Result<Tally> {
    let mut tally = Tally::new(run.window_ns.clone());
    let stall = plan.options.stall_timeout;
    // A lone connection sends its window in halves, so that the server works on one while this
    // thread checks the other.
    let batch = if lanes.len() == 1 { plan.depth().div_ceil(2) } else { plan.depth() };
    let (mut now_ns, mut worked_ns, mut published) = (run.now_ns(), 0, 0);
    loop {
        let (mut worked, mut unfinished) = (false, false);
        for lane in &mut lanes {
            worked |= lane.receive(run, &mut tally)?;
            worked |= lane.send(run, batch)?;
            unfinished |= !lane.is_finished();
            let waited_ns = lane.waited_ns(now_ns).into();
            ensure!(stall.as_nanos() > waited_ns, "the server stalled: no reply for {stall:?}");
        }
        let round_ns = std::mem::replace(&mut now_ns, run.now_ns());
        if worked {
            tally.note_busy(round_ns, now_ns);
            run.publish(&tally, &mut published);
            worked_ns = now_ns;
        } else if now_ns - worked_ns > SPIN_NS {
            std::thread::yield_now();
        }
        if !unfinished {
            return Ok(tally);
        }
    }
}
