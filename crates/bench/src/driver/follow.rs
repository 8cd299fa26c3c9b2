//! A generator that sends each request to the node that owns its slot, and again when that has moved.
//!
//! It keeps a copy of each request for that, so it is slower than the one in `spin.rs`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tenon_protocol::{ErrorKind, RequestId, Session, Slot};

use super::lane::Schedule;
use super::{Plan, Run, Tally};
use crate::codec::{Codec, TenonCodec};
use crate::exchange::{Composer, Request};
use crate::sampler::{Rng, below};
use crate::target::{Opened, Tenants};
use crate::workload::Workload;

/// Refused requests are sent again, by new routes, after this long.
const REFUSAL_PAUSE: Duration = Duration::from_millis(1);

struct Follower<'a, W: Workload> {
    workload: &'a W,
    tenants: &'a Tenants,
    /// One connection to each node, on which every tenant has signed in.
    nodes: Vec<(String, Opened<TenonCodec>)>,
    /// For each tenant and slot, the position of its owner.
    owners: Vec<Vec<u8>>,
    /// Indexed by request id.
    places: Vec<Place<W::Operation>>,
    free: Vec<RequestId>,
    unsent: Vec<RequestId>,
    refused: Vec<RequestId>,
    refused_ns: u64,
    heard_ns: u64,
    schedule: Option<Schedule>,
    composer: Composer,
    rng: Rng,
}

struct Place<O> {
    /// With when it started.
    operation: Option<(O, u64)>,
    tenant: u32,
    slot: Slot,
    request: Vec<u8>,
}

impl<O> Place<O> {
    fn prepare(&mut self, id: RequestId, request: Request) {
        self.slot = Slot::of(request.routing_key());
        self.request.clear();
        TenonCodec::encode_alone(&mut self.request, id, Session(self.tenant as u16), request);
    }
}

pub fn drive<W: Workload>(workload: &W, tenants: &Tenants, plan: &Plan) -> Result<Tally> {
    let open = |thread| {
        let options = plan.options;
        let depth = plan.connections_of(thread).count() as u32 * options.depth;
        let place =
            |_| Place { operation: None, tenant: 0, slot: Slot::default(), request: Vec::new() };
        let mut follower = Follower {
            workload,
            tenants,
            nodes: tenants.connect_everywhere()?,
            owners: Vec::new(),
            places: (0..depth).map(place).collect(),
            free: (0..depth).map(RequestId).collect(),
            unsent: Vec::new(),
            refused: Vec::new(),
            refused_ns: 0,
            heard_ns: 0,
            schedule: options
                .rate
                .map(|rate| Schedule::new(rate, (thread.into(), options.threads.into()))),
            composer: plan.composer.clone(),
            rng: rand::make_rng(),
        };
        follower.learn_routes(options.tenants).map(|()| follower)
    };
    plan.on_threads(open, |follower, run| follower.run(plan, run))
}

impl<W: Workload> Follower<'_, W> {
    fn run(mut self, plan: &Plan, run: &Run) -> Result<Tally> {
        let (mut tally, mut published, stall) =
            (Tally::new(run.window_ns.clone()), 0, plan.options.stall_timeout);
        loop {
            let now_ns = run.now_ns();
            if self.free.len() == self.places.len() {
                if run.is_over(now_ns) {
                    return Ok(tally);
                }
                self.heard_ns = now_ns;
            }
            ensure!(
                stall.as_nanos() > now_ns.saturating_sub(self.heard_ns).into(),
                "the cluster stalled: no reply for {stall:?}"
            );
            if !self.refused.is_empty()
                && u128::from(now_ns.saturating_sub(self.refused_ns)) > REFUSAL_PAUSE.as_nanos()
            {
                self.learn_routes(plan.options.tenants)?;
                self.unsent.append(&mut self.refused);
            }
            if !run.is_over(now_ns) {
                self.start(plan.options.depth, now_ns);
            }
            let finished = tally.finished;
            let has_worked = self.send()? | self.receive(run, &mut tally)?;
            let ended_ns = run.now_ns();
            tally.note_over_time(tally.finished - finished, ended_ns);
            run.publish(&tally, &mut published);
            match has_worked {
                true => tally.note_busy(now_ns, ended_ns),
                false => std::thread::yield_now(),
            }
        }
    }

    fn learn_routes(&mut self, tenants: u32) -> Result<()> {
        self.owners.resize(tenants as usize, vec![0; Slot::COUNT.into()]);
        for (tenant, owners) in (0..).zip(&mut self.owners) {
            for route in self.tenants.routes(tenant)?.nodes {
                let known = self.nodes.iter().position(|(address, _)| *address == route.address);
                let node = known
                    .and_then(|at| u8::try_from(at).ok())
                    .context("a node has joined during the run")?;
                route.slots.ranges().for_each(|it| {
                    owners[usize::from(*it.start())..=usize::from(*it.end())].fill(node)
                });
            }
        }
        Ok(())
    }

    fn start(&mut self, batch: u32, now_ns: u64) {
        for _ in 0..self.free.len().min(batch as usize) {
            let due = self.schedule.as_mut().map_or(Some(now_ns), |times| times.take_due(now_ns));
            let tenant = below(self.owners.len() as u32, &mut self.rng);
            let begun =
                due.and_then(|_| self.workload.begin(tenant, &mut self.rng, &mut self.composer));
            let Some(((operation, request), started_ns)) = begun.zip(due) else { return };
            let id = self.free.pop().expect("the loop ends with the free places");
            let place = &mut self.places[id.0 as usize];
            (place.operation, place.tenant) = (Some((operation, started_ns)), tenant);
            place.prepare(id, request);
            self.unsent.push(id);
        }
    }

    fn send(&mut self) -> Result<bool> {
        for id in self.unsent.drain(..) {
            let Place { tenant, slot, request, .. } = &self.places[id.0 as usize];
            let owner = self.owners[*tenant as usize][usize::from(slot.number())];
            let (_, Opened { socket, codec, .. }) = &mut self.nodes[usize::from(owner)];
            codec.append(&mut socket.output, request);
        }
        self.nodes.iter_mut().try_fold(false, |has_sent, (_, Opened { socket, codec, .. })| {
            codec.seal(&mut socket.output);
            Ok(socket.send()? | has_sent)
        })
    }

    fn receive(&mut self, run: &Run, tally: &mut Tally) -> Result<bool> {
        let mut has_heard = false;
        for (_, Opened { socket, codec, .. }) in &mut self.nodes {
            has_heard |= socket.receive(|input, _| {
                let now_ns = run.now_ns();
                while let Some(reply) = codec.reply(input)? {
                    let (id, unasked) = (reply.id, "wrong reply: it answers no request");
                    if reply.result().is_err_and(|error| error.kind() == ErrorKind::StaleView) {
                        self.refused_ns =
                            if self.refused.is_empty() { now_ns } else { self.refused_ns };
                        self.refused.push(id);
                        continue;
                    }
                    self.heard_ns = now_ns;
                    let (answer, place) = (
                        TenonCodec::answer(reply)?,
                        self.places.get_mut(id.0 as usize).context(unasked)?,
                    );
                    let (operation, started_ns) = place.operation.as_mut().context(unasked)?;
                    if let Some(next) =
                        self.workload.advance(operation, &answer, &mut self.composer)?
                    {
                        place.prepare(id, next);
                        self.unsent.push(id);
                    } else {
                        tally.finish(W::is_timed(operation).then_some(*started_ns), now_ns);
                        place.operation = None;
                        self.free.push(id);
                    }
                }
                Ok(())
            })?;
        }
        Ok(has_heard)
    }
}
