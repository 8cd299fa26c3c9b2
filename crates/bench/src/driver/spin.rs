//! The generator's loop: one thread goes round its connections and never sleeps.

use anyhow::{Result, ensure};

use super::lane::Lane;
use super::{Plan, Run, Tally};
use crate::codec::Codec;
use crate::socket::Socket;
use crate::workload::Workload;

/// After this long with nothing to do, each round yields, in case the server needs this core.
const SPIN_NS: u64 = 50_000;

/// Runs `workload` on the connections that `connect` opens, each for the tenants given.
pub fn drive<W: Workload, C: Codec>(
    workload: &W,
    plan: &Plan,
    connect: impl Fn(&[u32]) -> Result<(Socket, C)>,
) -> Result<Tally> {
    let open = |(connection, tenants): (u32, Vec<u32>)| {
        let (socket, codec) = connect(&tenants)?;
        Ok(Lane::new(workload, plan, connection, tenants, socket, codec))
    };
    plan.on_threads(
        |thread| plan.connections_of(thread).map(open).collect(),
        |lanes, run| spin(lanes, plan, run),
    )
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
