//! Runs a batch that was sent to the rack. Its gets for neighbours are answered from their memory.
//! All else goes into an ordinary batch, which refuses what the node does not own.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tenon_cluster::{Holding, Map, StoreId};
use tenon_dispatch::{Next, Slice};
use tenon_protocol::frame::Header;
use tenon_protocol::{Error, Operation, Request, Slot, reply};
use tenon_store::engine::rack::{Finding, Terms};

use super::neighbour::{Get, Neighbour, Progress, Reading};
use super::{Rack, may_pool};
use crate::batch::{Batch, Origin, Tally};
use crate::operation::Executor;
use crate::service::Tenon;
use crate::sessions::Sessions;
use crate::transact::store_table;

/// Replies that wait for their owner's disk may take this much, besides twice the batch's size.
const EARLY_BYTES: usize = 2 << 10;

/// The owner's memory is asked about them this often, and for this long.
const EARLY_POLL: Duration = Duration::from_micros(200);
const EARLY_PATIENCE: Duration = Duration::from_millis(50);

pub struct Pooled {
    body: Vec<u8>,
    /// Where the first request that has not been sorted starts.
    position: usize,
    pub own: Batch,
    errands: Vec<Errand>,
    early: Vec<Early>,
    early_replies: Vec<u8>,
    /// When the first of those was found, and whether it has slept since it last asked about them.
    early_since: Option<Instant>,
    has_slept: bool,
}

/// The gets for one neighbour, which owns their slots in this view.
struct Errand {
    owner: StoreId,
    view: u32,
    reading: Reading,
}

/// A reply that shows what is not durable yet.
struct Early {
    get: Get,
    reply: Range<usize>,
    neighbour: Arc<Neighbour>,
    epoch: u64,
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
        let (errands, early, early_replies) = Default::default();
        Box::new(Self {
            body,
            position: 0,
            own,
            errands,
            early,
            early_replies,
            early_since: None,
            has_slept: false,
        })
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
        if std::mem::take(&mut self.has_slept) {
            self.ask_about_early();
        }
        let mut has_sorted = false;
        loop {
            while !self.errands.is_empty() {
                self.run_errands(rack, slice.replies, counts);
                // Others need the readers, so it goes on whatever its client does.
                if !self.errands.is_empty() && slice.is_spent() {
                    return Ok(Next::Insist);
                }
            }
            if self.position == self.body.len() {
                break;
            } else if std::mem::replace(&mut has_sorted, true) && slice.is_spent() {
                return Ok(Next::Continue);
            }
            self.sort(rack, executor.view.is_some(), counts);
        }
        let is_overdue = |since: &mut Instant| since.elapsed() > EARLY_PATIENCE;
        if self.early_since.take_if(|it| is_overdue(it) || slice.has_client_left()).is_some() {
            counts.declined += self.early.len() as u64;
            self.early.drain(..).for_each(|it| self.own.push(it.get.bytes(&self.body)));
        }
        let next = if self.own.is_done() { Next::Done } else { self.own.run(executor, slice)? };
        if next != Next::Done || self.early.is_empty() {
            return Ok(next);
        }
        (slice.sleep_for, self.has_slept) = (Some(EARLY_POLL), true);
        Ok(Next::Sleep)
    }

    /// Gives the next requests to errands and to its own batch, until an errand is full.
    fn sort(&mut self, rack: &Rack, may_serve: bool, counts: &mut Counts) {
        /// So that a batch of the node's own keys takes turns too.
        const MOST_REQUESTS: usize = 1024;
        let (map, own_id) = (rack.cluster.node.map(), rack.cluster.node.id());
        let (sessions, mut rest) = (self.own.sessions.clone(), &self.body[self.position..]);
        let (mut session, mut placed, mut tally) = (None, None, Tally::default());
        for _ in 0..MOST_REQUESTS {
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
        let Self { body, own, errands, early, early_replies, early_since, .. } = self;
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
            let released_epoch = lookup.released_epoch(landed);
            let is_due = |it: &mut Early| {
                it.epoch <= released_epoch && Arc::ptr_eq(&it.neighbour, &neighbour)
            };
            for Early { reply, .. } in early.extract_if(.., is_due) {
                out.extend_from_slice(&early_replies[reply]);
                counts.answered += 1;
            }
            let now_ms = || rack.cluster.node.store().now_ms();
            let terms = Terms { view: *view, owner_us: neighbour.clock_us(), now_ms };
            let room_bytes = 2 * body.len() + EARLY_BYTES;
            lookup.conclude(landed, terms, |get, finding| match finding {
                Finding::Sure(value) => {
                    reply::encode_bytes(out, get.id, value);
                    counts.answered += 1;
                }
                Finding::Early(value, epoch)
                    if early_replies.len() + value.map_or(0, <[u8]>::len) < room_bytes =>
                {
                    let start = early_replies.len();
                    reply::encode_bytes(early_replies, get.id, value);
                    let (reply, neighbour) = (start..early_replies.len(), neighbour.clone());
                    early.push(Early { get, reply, neighbour, epoch });
                    early_since.get_or_insert_with(Instant::now);
                }
                Finding::Early(..) | Finding::Unsure => decline(get),
            });
            !lookup.is_empty()
        });
    }

    /// An errand with no key brings its neighbour's released epoch.
    fn ask_about_early(&mut self) {
        for Early { neighbour, .. } in &self.early {
            if self.errands.iter().all(|it| !Arc::ptr_eq(&it.reading.neighbour, neighbour)) {
                let errand = |reading| Errand { owner: StoreId(0), view: 0, reading };
                self.errands.extend(neighbour.lend().map(errand));
            }
        }
    }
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
