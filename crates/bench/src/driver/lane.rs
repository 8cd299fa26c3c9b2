//! One connection's operations in flight: starting them, and checking their replies.
//!
//! The clock is read once for a batch sent and once for a batch received, never for a request.

use anyhow::{Context, Result};
use tenon_protocol::{RequestId, Session};

use super::{Phase, Plan, Run, Tally};
use crate::codec::Codec;
use crate::exchange::Composer;
use crate::sampler::{Rng, below};
use crate::socket::Socket;
use crate::target::Opened;
use crate::workload::Workload;

/// A batch ends once it is this large, so that large values do not pile up unsent.
const BATCH_BYTES: usize = 256 << 10;

pub struct Lane<'w, W: Workload, C> {
    workload: &'w W,
    socket: Socket,
    codec: C,
    composer: Composer,
    rng: Rng,
    /// The tenants that have more operations to start.
    tenants: Vec<(Session, u32)>,
    is_tenant_per_batch: bool,
    /// Indexed by request id. The requests of one operation share an id.
    slots: Vec<Option<InFlight<W::Operation>>>,
    free: Vec<RequestId>,
    schedule: Option<Schedule>,
    /// When bytes last came, or when the wait for them began.
    heard_ns: u64,
}

struct InFlight<O> {
    operation: O,
    session: Session,
    started_ns: u64,
}

/// Which of an open loop's operations are a lane's.
pub struct Turn {
    pub first: u64,
    pub step: u64,
}

/// An open loop's timetable: the run's operations are evenly spaced, and dealt to the connections.
pub struct Schedule {
    next: u64,
    step: u64,
    gap_ns: f64,
}

impl Schedule {
    /// Every `step`th of `rate` operations a second, from the `first` on.
    pub fn new(rate: u32, (first, step): (u64, u64)) -> Self {
        Self { next: first, step, gap_ns: 1e9 / f64::from(rate) }
    }

    /// Takes the next operation if it is due, and says since when.
    #[inline(always)]
    pub fn take_due(&mut self, now_ns: u64) -> Option<u64> {
        let due_ns = Some((self.next as f64 * self.gap_ns) as u64).filter(|due| *due <= now_ns)?;
        self.next += self.step;
        Some(due_ns)
    }
}

impl<'w, W: Workload, C: Codec> Lane<'w, W, C> {
    pub fn new(
        workload: &'w W,
        plan: &Plan,
        turn: Turn,
        Opened { tenants, socket, codec }: Opened<C>,
    ) -> Self {
        let rate = plan.options.rate.filter(|_| plan.phase == Phase::Measure);
        Self {
            workload,
            socket,
            codec,
            composer: plan.composer.clone(),
            rng: rand::make_rng(),
            tenants: (0..u16::MAX).map(Session).zip(tenants).collect(),
            is_tenant_per_batch: plan.options.tenant_per_batch,
            slots: (0..plan.depth()).map(|_| None).collect(),
            free: (0..plan.depth()).map(RequestId).collect(),
            schedule: rate.map(|rate| Schedule::new(rate, (turn.first, turn.step))),
            heard_ns: 0,
        }
    }

    /// Checks the replies that have come, and says whether any bytes had.
    pub fn receive(&mut self, run: &Run, tally: &mut Tally) -> Result<bool> {
        if self.is_idle() {
            return Ok(false);
        }
        self.socket.receive(|input, output| {
            let now_ns = run.now_ns();
            self.heard_ns = now_ns;
            while let Some((id, answer)) = self.codec.decode(input)? {
                let InFlight { operation, session, started_ns } =
                    (self.slots.get_mut(id.0 as usize))
                        .and_then(Option::as_mut)
                        .context("wrong reply: it answers no request")?;
                if let Some(next) = self.workload.advance(operation, &answer, &mut self.composer)? {
                    self.codec.encode(output, id, *session, next);
                } else {
                    tally.finish(W::is_timed(operation).then_some(*started_ns), now_ns);
                    self.slots[id.0 as usize] = None;
                    self.free.push(id);
                }
            }
            Ok(())
        })
    }

    /// Starts up to `batch` operations, sends what waits, and says whether any bytes went.
    pub fn send(&mut self, run: &Run, batch: u32) -> Result<bool> {
        if !self.free.is_empty() {
            self.start(run, batch);
        }
        self.codec.seal(&mut self.socket.output);
        self.socket.send()
    }

    fn start(&mut self, run: &Run, batch: u32) {
        let now_ns = run.now_ns();
        if run.is_over(now_ns) {
            self.tenants.clear();
        }
        if self.is_idle() {
            self.heard_ns = now_ns;
        }
        let mut kept_choice = None;
        for _ in 0..self.free.len().min(batch as usize) {
            if self.tenants.is_empty() || self.socket.output.len() > BATCH_BYTES {
                return;
            }
            let due = self.schedule.as_mut().map_or(Some(now_ns), |times| times.take_due(now_ns));
            let Some(started_ns) = due else { return };
            let choice = kept_choice.take().unwrap_or_else(|| match self.tenants.len() {
                1 => 0,
                tenants => below(tenants as u32, &mut self.rng) as usize,
            });
            let (session, tenant) = self.tenants[choice];
            let Some((operation, request)) =
                self.workload.begin(tenant, &mut self.rng, &mut self.composer)
            else {
                self.tenants.swap_remove(choice);
                continue;
            };
            kept_choice = self.is_tenant_per_batch.then_some(choice);
            let id = self.free.pop().expect("the loop ends with the free slots");
            self.codec.encode(&mut self.socket.output, id, session, request);
            self.slots[id.0 as usize] = Some(InFlight { operation, session, started_ns });
        }
    }

    /// How long it has waited for a reply with none coming.
    pub fn waited_ns(&self, now_ns: u64) -> u64 {
        if self.is_idle() { 0 } else { now_ns.saturating_sub(self.heard_ns) }
    }

    pub fn is_finished(&self) -> bool {
        self.tenants.is_empty() && self.is_idle()
    }

    fn is_idle(&self) -> bool {
        self.free.len() == self.slots.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_operation_keeps_the_time_at_which_it_was_due() {
        let mut schedule = Schedule { next: 1, step: 2, gap_ns: 100.0 };
        assert_eq!(schedule.take_due(99), None);
        let due: Vec<_> = std::iter::from_fn(|| schedule.take_due(650)).collect();
        assert_eq!(due, [100, 300, 500]);
    }
}
