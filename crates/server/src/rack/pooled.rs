//! Runs a batch that was sent to the rack. Its gets for neighbours are answered from their memory.
//! All else goes into an ordinary batch, which refuses what the node does not own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tenon_cluster::{Holding, Map, StoreId};
use tenon_dispatch::{Next, Slice};
use tenon_protocol::frame::Header;
use tenon_protocol::{Error, Operation, Request, Slot, reply};
use tenon_store::engine::rack::{Finding, Terms};

use super::early::EarlyReplies;
use super::neighbour::{Get, Progress, Reading};
use super::{Rack, may_pool};
use crate::batch::{Batch, Origin, Tally};
use crate::operation::Executor;
use crate::service::Tenon;
use crate::sessions::Sessions;
use crate::transact::store_table;

/// Replies that wait for their owner's disk may take this much, besides twice the batch's size.
const EARLY_BYTES: usize = 2 << 10;

/// The owner's memory is asked about them this often.
const EARLY_POLL: Duration = Duration::from_micros(200);

/// How many requests are sorted at once, which bounds the replies of one slice.
const MOST_SORTED: usize = 256;

pub struct Pooled {
    body: Vec<u8>,
    /// Where the first request that has not been sorted starts.
    position: usize,
    pub own: Batch,
    errands: Vec<Errand>,
    early: EarlyReplies,
}

/// The gets for one neighbour, which owns their slots in this view.
struct Errand {
    owner: StoreId,
    view: u32,
    reading: Reading,
}

/// What a slice has done, to be told to the rack at its end.
#[derive(Default)]
struct Counts {
    own: u64,
    answered: u64,
    declined: u64,
}

impl Pooled {
    pub fn new(header: Header, body: Vec<u8>, sessions: Arc<Sessions>) -> Box<Self> {
        let own = Batch::new(Origin::Native(header), Vec::new(), sessions);
        let early = EarlyReplies::new(2 * body.len() + EARLY_BYTES);
        Box::new(Self { body, position: 0, own, errands: Vec::new(), early })
    }

    /// The memory that one may come to hold besides its body.
    pub fn more_bytes(body_bytes: usize) -> usize {
        3 * body_bytes + EARLY_BYTES
    }

    pub fn run(
        &mut self,
        rack: &Rack,
        executor: &mut Executor,
        slice: &mut Slice<Tenon>,
    ) -> Result<Next, Error> {
        let mut counts = Counts::default();
        let next = self.advance(rack, (executor, slice), &mut counts);
        executor.answers.count += counts.answered;
        let Counts { own, answered, declined } = counts;
        let dials = [&rack.pooled_gets, &rack.peer_gets, &rack.declined_gets];
        for (dial, count) in dials.into_iter().zip([own + answered, answered, declined]) {
            if count > 0 {
                dial.fetch_add(count, Relaxed);
            }
        }
        next
    }

    fn advance(
        &mut self,
        rack: &Rack,
        (executor, slice): (&mut Executor, &mut Slice<Tenon>),
        counts: &mut Counts,
    ) -> Result<Next, Error> {
        while self.position < self.body.len() || !self.errands.is_empty() {
            if self.errands.is_empty() {
                self.sort(rack, executor.view.is_some(), counts);
            }
            while !self.errands.is_empty() {
                self.run_errands(rack, slice.replies, counts);
                if must_yield(self.errands.iter().map(|errand| &errand.reading), slice) {
                    return Ok(Next::Insist);
                }
            }
            if self.position < self.body.len() && slice.is_spent() {
                return Ok(Next::Continue);
            }
        }
        if !self.early.is_empty() {
            counts.answered += self.early.release(slice.replies);
            while !self.early.questions().is_empty() {
                if must_yield(self.early.questions().iter(), slice) {
                    return Ok(Next::Insist);
                }
                counts.answered += self.early.release(slice.replies);
            }
            for get in self.early.take_overdue(slice.has_client_left()) {
                counts.declined += 1;
                self.own.push(get.bytes(&self.body));
            }
        }
        let next = if self.own.is_done() { Next::Done } else { self.own.run(executor, slice)? };
        if next != Next::Done || self.early.is_empty() {
            return Ok(next);
        }
        slice.sleep_for = Some(EARLY_POLL);
        Ok(Next::Sleep)
    }

    /// Gives the next requests to errands and to its own batch, until an errand is full.
    fn sort(&mut self, rack: &Rack, may_serve: bool, counts: &mut Counts) {
        let (map, own_id) = (rack.cluster.node.map(), rack.cluster.node.id());
        let (sessions, mut rest) = (self.own.sessions.clone(), &self.body[self.position..]);
        let (mut session, mut placed, mut tally) = (None, None, Tally::default());
        for _ in 0..MOST_SORTED {
            let start = self.body.len() - rest.len();
            let Ok(request) = Request::decode(&mut rest) else {
                // If it is not the end, the ordinary batch says what is wrong.
                self.own.push(&self.body[start..]);
                rest = &[];
                break;
            };
            let end = self.body.len() - rest.len();
            let get = Get { id: request.id, start: start as u32, end: end as u32 };
            if session.replace(request.session) != Some(request.session) {
                let grant =
                    sessions.grant(request.session).ok().filter(|it| may_serve && may_pool(it));
                placed =
                    grant.and_then(|it| Some((it, &map.tenants.get(&it.tenant.id())?.holdings)));
            }
            let (Operation::Get { table, key }, Some((grant, holdings))) =
                (request.operation, placed)
            else {
                self.own.push(get.bytes(&self.body));
                continue;
            };
            let owner = owner_of(key, holdings).filter(|owner| *owner != own_id);
            let errand = owner.and_then(|owner| Errand::to(owner, &mut self.errands, (rack, &map)));
            if let Some(lookup) = errand.map(|it| it.reading.lookup())
                && lookup.add(&grant.tenant, (store_table(table), key), get)
            {
                tally.count(&grant.account);
                if lookup.is_full() {
                    break;
                }
            } else {
                *(if owner.is_some() { &mut counts.declined } else { &mut counts.own }) += 1;
                self.own.push(get.bytes(&self.body));
            }
        }
        self.position = self.body.len() - rest.len();
    }

    /// Takes each errand as far as it goes without waiting.
    fn run_errands(&mut self, rack: &Rack, out: &mut Vec<u8>, counts: &mut Counts) {
        let Self { body, own, errands, early, .. } = self;
        errands.retain_mut(|Errand { view, reading, .. }| {
            let neighbour = reading.neighbour.clone();
            let mut decline = |get: Get| {
                counts.declined += 1;
                own.push(get.bytes(body));
            };
            let (lookup, landed) = match reading.drive() {
                Progress::Landed(lookup, landed) => (lookup, landed),
                Progress::InFlight => return true,
                Progress::Lost(lookup) => {
                    lookup.give_up(decline);
                    return false;
                }
            };
            let now_ms = || rack.cluster.node.store().now_ms();
            let terms = Terms { view: *view, owner_us: neighbour.clock_us(), now_ms };
            lookup.conclude(landed, terms, |get, finding| match finding {
                Finding::Sure(value) => {
                    reply::encode_bytes(out, get.id, value);
                    counts.answered += 1;
                }
                Finding::Early(value, epoch) if early.add((get, value), (&neighbour, epoch)) => {}
                Finding::Early(..) | Finding::Unsure => decline(get),
            });
            !lookup.is_empty()
        });
    }
}

/// Other tenants need the readers, so a task ends its slice with one only if that waits for a slow
/// network. It then goes on whatever its client does.
fn must_yield<'a>(
    mut readings: impl ExactSizeIterator<Item = &'a Reading>,
    slice: &Slice<Tenon>,
) -> bool {
    readings.len() > 0 && readings.all(Reading::is_slow) && slice.is_spent()
}

impl Errand {
    /// The errand to `owner`, which is begun if need be, unless its memory cannot be read now.
    #[inline]
    fn to<'e>(
        owner: StoreId,
        errands: &'e mut Vec<Self>,
        (rack, map): (&Rack, &Map),
    ) -> Option<&'e mut Self> {
        if let Some(at) = errands.iter().position(|errand| errand.owner == owner) {
            return Some(&mut errands[at]);
        }
        let view = map.members.get(&owner)?.view;
        errands.push(Self { owner, view, reading: rack.neighbours.read().get(&owner)?.lend()? });
        errands.last_mut()
    }
}

#[inline]
fn owner_of(key: &[u8], holdings: &[Holding]) -> Option<StoreId> {
    if let [only] = holdings {
        return Some(only.owner);
    }
    let slot = Slot::of(key);
    holdings.iter().find(|holding| holding.slots.contains(slot)).map(|holding| holding.owner)
}
