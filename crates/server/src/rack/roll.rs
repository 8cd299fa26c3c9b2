//! Twice a second a node asks the others of its rack for the way to their memory, their clocks and
//! their loads. From the loads it works out the shares that clients spread their gets by.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_cluster::{Map, Member, StoreId};
use tenon_fabric::Ticket;
use tenon_protocol::RackShare;
use tenon_protocol::shares::{Load, read_shares};
use tenon_store::engine::rack::LAYOUT_VERSION;

use super::{Neighbour, Rack};
use crate::cluster::remote::{Failure, PROMPTLY, encode, for_each_node};
use crate::cluster::{Topic, now};
use crate::control::Control;
use crate::monitor::Effort;

const INTERVAL: Duration = Duration::from_millis(500);

/// A share moves this much of the way at each roll call. Clients hear of it late, so all the way
/// would overshoot.
const STEP: f64 = 0.5;

#[derive(Serialize, Deserialize)]
struct Call {
    asker: StoreId,
    /// Nodes of different releases may not be able to read each other.
    layout_version: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Reading {
    /// The clock by which the node's lease ends.
    clock_us: u64,
    effort: Effort,
    pooled_gets: u64,
}

/// The nodes that have answered the last roll call.
#[derive(Default)]
pub struct Roll(BTreeMap<StoreId, Present>);

struct Present {
    address: String,
    reading: Reading,
    share: f64,
}

impl Roll {
    pub fn shares(&self) -> impl Iterator<Item = (StoreId, RackShare)> {
        self.0.iter().map(|(id, Present { address, share, .. })| {
            (
                *id,
                RackShare { address: address.clone(), per_mille: (share * 1000.0).round() as u32 },
            )
        })
    }

    fn update(&mut self, answers: Vec<(StoreId, String, Reading)>) {
        let load = |(id, _, reading): &(_, _, Reading)| {
            self.0.get(id).map(|before| reading.load_since(before.reading)).unwrap_or_default()
        };
        let aims = read_shares(&answers.iter().map(load).collect::<Vec<_>>());
        let present = answers.into_iter().zip(aims).map(|((id, address, reading), aim)| {
            let share = self.0.get(&id).map_or(aim, |it| it.share + (aim - it.share) * STEP);
            (id, Present { address, reading, share })
        });
        self.0 = present.collect();
        let sum: f64 = self.0.values().map(|it| it.share).sum();
        self.0.values_mut().for_each(|it| it.share /= sum);
    }
}

impl Reading {
    /// For each microsecond. Counts start again when a node does.
    fn load_since(self, before: Self) -> Load {
        let growth = |count: fn(Self) -> u64| count(self).saturating_sub(count(before)) as f64;
        let (time_us, requests) = (growth(|it| it.clock_us), growth(|it| it.effort.requests));
        let reads = growth(|it| it.pooled_gets).min(requests);
        let service_time = growth(|it| it.effort.busy_us) / requests;
        Load { writes: (requests - reads) / time_us, reads: reads / time_us, service_time }
    }
}

impl Rack {
    pub fn answer_roll_calls(&self, control: &Arc<Control>) {
        self.cluster.answer_with(Topic::Rack, control, |control, call: Call| {
            let rack = control.rack.as_ref().expect("it is in a rack");
            if call.layout_version != LAYOUT_VERSION {
                return Err(Failure::not_now("it runs a release whose memory differs"));
            }
            if !rack.others(&rack.cluster.node.map()).any(|(id, _)| id == call.asker) {
                return Err(Failure::not_now("it does not know the asker to be in its rack"));
            }
            Ok(encode(&(rack.host.ticket(), rack.reading(control))))
        });
    }

    /// One round, with the pause after it.
    pub fn call_roll(&self, control: &Control) {
        let (map, own_id) = (self.cluster.node.map(), self.cluster.node.id());
        // The memory of a node that has ended is freed only when all have let go of it.
        let mut kept = self.neighbours.read().clone();
        kept.retain(|id, it| self.others(&map).any(|(other, _)| other == *id) && !it.is_lost());
        *self.neighbours.write() = kept;

        let answers = for_each_node(self.others(&map), |id, node| self.call(id, node)).into_iter();
        let answers = answers.filter_map(|(id, reading)| Some((id, reading.ok()?)));
        let takers =
            answers.chain([(own_id, self.reading(control))]).filter_map(|(id, reading)| {
                let node = map.members.get(&id).filter(|node| !node.is_draining)?;
                Some((id, node.card.address.clone(), reading))
            });
        let takers = takers.collect();
        self.roll.lock().update(takers);
        self.cluster.pause(INTERVAL);
    }

    /// A neighbour that does not answer stays: its memory says for how long it can be trusted.
    fn call(&self, id: StoreId, node: &Member) -> Result<Reading, Failure> {
        let (call, asked_at) =
            (Call { asker: self.cluster.node.id(), layout_version: LAYOUT_VERSION }, now());
        let (ticket, reading): (Ticket, Reading) =
            self.cluster.ask((node, Topic::Rack), &call, PROMPTLY)?;
        let known = self.neighbours.read().get(&id).filter(|it| it.ticket == ticket).cloned();
        let neighbour = known.map_or_else(|| Neighbour::attach(ticket, self.readers), Ok);
        let (name, was_in_trouble) = (&node.card.name, self.troubled.lock().remove(&id));
        match neighbour {
            Ok(neighbour) => {
                neighbour.set_clock(reading.clock_us, asked_at);
                if self.neighbours.write().insert(id, neighbour).is_none() {
                    tracing::info!(node = name, "can read the memory of a node of its rack");
                }
            }
            Err(cause) => {
                if !was_in_trouble {
                    tracing::warn!(node = name, %cause, "cannot read the memory of a node of its rack");
                }
                self.troubled.lock().insert(id);
                self.neighbours.write().remove(&id);
            }
        }
        Ok(reading)
    }

    /// The other nodes of the rack that have not been taken over. One whose lease in etcd has ended
    /// may still serve on its backup's promise.
    fn others<'m>(&self, map: &'m Map) -> impl Iterator<Item = (StoreId, &'m Member)> {
        let own_id = self.cluster.node.id();
        let own = map.members.get(&own_id);
        map.nodes().filter(move |(id, node)| {
            *id != own_id && own.is_some_and(|own| own.card.is_in_rack_of(&node.card))
        })
    }

    fn reading(&self, control: &Control) -> Reading {
        let (clock_us, pooled_gets) = (now().as_micros() as u64, self.pooled_gets.load(Relaxed));
        Reading { clock_us, effort: control.effort(), pooled_gets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares of three nodes after some roll calls, given what each does in a second: requests
    /// that are its own alone, pooled gets, and its busy time.
    fn shares(rates: [[u64; 3]; 3]) -> Vec<u32> {
        let mut roll = Roll::default();
        for second in 0..20 {
            let answer = |(id, [own, pooled, busy_us]): (u64, [u64; 3])| {
                let effort =
                    Effort { busy_us: busy_us * second, requests: (own + pooled) * second };
                let (clock_us, pooled_gets) = (1_000_000 * second, pooled * second);
                (StoreId(id), String::new(), Reading { clock_us, effort, pooled_gets })
            };
            roll.update((0..).zip(rates).map(answer).collect());
        }
        roll.shares().map(|(_, share)| share.per_mille).collect()
    }

    #[test]
    fn a_node_with_many_writes_or_a_slow_one_gets_fewer_gets() {
        assert_eq!(shares([[0; 3]; 3]), [333; 3]);
        assert_eq!(shares([[150, 100, 250], [0, 100, 100], [0, 100, 100]]), [0, 500, 500]);
        assert_eq!(shares([[0, 100, 200], [0, 100, 100], [0, 100, 100]]), [200, 400, 400]);
    }
}
