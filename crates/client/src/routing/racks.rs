//! Spreads gets over the rack of their owner, by the shares that the rack's nodes work out.
//!
//! A get has one try there, and nothing is waited for but its reply. Whatever goes wrong, it then
//! takes the usual way to its owner.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::RwLock;
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::View;
use tenon_protocol::{Operation, RackShare};

use super::Router;
use crate::Routes;
use crate::connection::{Channel, Envelope, Outcome, after};
use crate::message::{Body, Message};

/// The shares are asked for after this long and this many gets, so a client that makes only a few
/// connects to no further node.
const RENEWAL_MS: u64 = 1000;
const RENEWAL_GETS: u32 = 64;

/// While the rack declines most gets, as it does for cold or large records, one in this many tries it.
const PROBING: u32 = 16;

pub(super) struct Rack {
    addresses: Vec<String>,
    spread: RwLock<Arc<Spread>>,
    /// When the shares may be asked for again, in milliseconds since the router was made.
    renewal_ms: AtomicU64,
    /// Since they last were.
    gets: AtomicU32,
}

/// One answer to that question, and how it has fared.
#[derive(Default)]
struct Spread {
    /// Each node, with the sum of the shares up to its own.
    nodes: Vec<(Arc<Channel>, u32)>,
    is_probing: bool,
    declined: AtomicU32,
}

/// The node that a get is to try first.
pub(super) struct Choice(Arc<Spread>, usize);

impl Rack {
    /// Those with more than one node, by name.
    pub fn all_in(routes: &Routes) -> HashMap<&str, Arc<Self>> {
        let mut racks = HashMap::<_, Vec<_>>::new();
        for (name, route) in routes.nodes.iter().filter_map(|it| Some((it.rack.as_deref()?, it))) {
            racks.entry(name).or_default().push(route.address.clone());
        }
        racks.retain(|_, addresses| addresses.len() > 1);
        let rack = |addresses| {
            let (spread, renewal_ms, gets) = Default::default();
            Arc::new(Self { addresses, spread, renewal_ms, gets })
        };
        racks.into_iter().map(|(name, addresses)| (name, rack(addresses))).collect()
    }
}

impl Spread {
    fn choose(self: &Arc<Self>) -> Option<Choice> {
        let total = self.nodes.last().map(|(_, sum)| *sum).filter(|total| *total > 0)?;
        let point = fastrand::u32(..total);
        let number = self.nodes.partition_point(|(_, sum)| *sum <= point);
        (!self.is_probing || fastrand::u32(..PROBING) == 0).then(|| Choice(self.clone(), number))
    }

    /// Whether most of the gets that tried it, out of these, went on to their owner.
    fn has_failed(&self, gets: u32) -> bool {
        let tried = if self.is_probing { gets / PROBING } else { gets };
        self.declined.load(Relaxed) > tried / 2
    }
}

impl Choice {
    /// The encoded result, unless the owner must be asked. A node that is down, silent or late is passed
    /// over, and at least half of the `timeout` is left for the owner.
    pub async fn get(
        self,
        message: &Message<'_>,
        began: Instant,
        timeout: Duration,
    ) -> Option<Bytes> {
        let (spread, mut patience) = (&self.0, timeout / 4);
        for turn in self.1..self.1 + spread.nodes.len() {
            let (channel, mut ticket) = (&spread.nodes[turn % spread.nodes.len()].0, None);
            let envelope = Envelope { view: View::RACK, ..Envelope::new(after(began, patience)) };
            channel.try_queue(message, envelope, |new| ticket = Some(new));
            let Some(mut ticket) = ticket else { continue };
            match ticket.unless_silent().await {
                Some(Outcome::Final(Ok(result))) => return Some(result),
                Some(Outcome::Final(Err(_))) if began.elapsed() < patience => break,
                _ if began.elapsed() >= timeout / 2 => break,
                _ => patience = timeout / 2,
            }
        }
        spread.declined.fetch_add(1, Relaxed);
        None
    }
}

impl Router {
    /// Gives nothing for any message but a get whose owner's rack has shares.
    #[inline]
    pub(super) fn choose_in_rack(
        self: &Arc<Self>,
        message: &Message,
        now: Instant,
    ) -> Option<Choice> {
        match message.body {
            Body::Operation(get @ Operation::Get { .. }) if self.has_racks.load(Relaxed) => {
                self.choose_for(get, now)
            }
            _ => None,
        }
    }

    fn choose_for(self: &Arc<Self>, get: Operation, now: Instant) -> Option<Choice> {
        let map = self.map.read();
        let rack = map.owner(get).ok()??.rack.as_ref()?;
        let (now_ms, due_ms) =
            ((now - self.made).as_millis() as u64, rack.renewal_ms.load(Relaxed));
        if rack.gets.fetch_add(1, Relaxed) >= RENEWAL_GETS
            && now_ms >= due_ms
            && rack
                .renewal_ms
                .compare_exchange(due_ms, now_ms + RENEWAL_MS, Relaxed, Relaxed)
                .is_ok()
        {
            self.renew_shares(rack.clone());
        }
        rack.spread.read().choose()
    }

    /// Asks any node of the rack, in the background.
    fn renew_shares(self: &Arc<Self>, rack: Arc<Rack>) {
        let address = &rack.addresses[fastrand::usize(..rack.addresses.len())];
        let Ok(channel) = self.channel_to(address) else { return };
        let deadline = after(Instant::now(), self.options().connect_timeout);
        let router = Arc::downgrade(self);
        self.nodes.site.runtime.spawn(async move {
            let question = Message::control(&Command::ShowRack).expect("it is within the limits");
            if let Ok(Outcome::Final(Ok(answer))) = channel.attempt(&question, deadline).await
                && let (Some(router), Ok(shares)) =
                    (router.upgrade(), control::decode_answer(&answer))
            {
                router.take_shares(&rack, shares);
            }
        });
    }

    fn take_shares(self: &Arc<Self>, rack: &Rack, shares: Vec<RackShare>) {
        let (mut nodes, mut sum) = (Vec::new(), 0u32);
        for share in shares.iter().filter(|share| rack.addresses.contains(&share.address)) {
            let Ok(channel) = self.channel_to(&share.address) else { continue };
            if !channel.has_signed_in() {
                self.ask(channel.clone());
            }
            sum = sum.saturating_add(share.per_mille);
            nodes.push((channel, sum));
        }
        let mut spread = rack.spread.write();
        let is_probing = spread.has_failed(rack.gets.swap(0, Relaxed));
        *spread = Arc::new(Spread { nodes, is_probing, declined: AtomicU32::new(0) });
    }
}
