//! Carries messages between machines, and to etcd: late, twice or not at all.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use tenon_cluster::Message;

use crate::cluster::Cluster;
use crate::executor::{Place, below, millis, now, one_in, run_at, sleep, within};
use crate::faults::Fault;
use crate::machine::Machine;

#[derive(Default)]
pub struct Network {
    /// Nothing gets from the first place to the second until then.
    pub cuts: Vec<(Place, Place, Duration)>,
    /// A third of a machine's messages meet this fault until then.
    pub storms: Vec<(usize, Fault, Duration)>,
    /// So does one in this many of all.
    pub mishaps_one_in: Option<usize>,
}

impl Cluster {
    /// Whether one message gets there.
    pub async fn travel(self: &Arc<Self>, from: Place, to: Place) -> Option<()> {
        sleep(match self.meets(Fault::Late, from, to) {
            true => millis(0..[30, 300, 3000][below(3)]),
            false => millis(0..2),
        })
        .await;
        let is_cut = |cut: &(_, _, _)| (cut.0, cut.1) == (from, to) && now() < cut.2;
        let is_cut = self.network.lock().cuts.iter().any(is_cut);
        (!is_cut && !self.meets(Fault::Lost, from, to)).then_some(())
    }

    fn meets(self: &Arc<Self>, fault: Fault, from: Place, to: Place) -> bool {
        let network = self.network.lock();
        let storm = network.storms.iter().find(|(at, kind, until)| {
            *kind == fault && now() < *until && [from, to].contains(&Some(*at))
        });
        match storm.filter(|_| one_in(3)) {
            Some((at, ..)) => self.count(fault, *at),
            None => return network.mishaps_one_in.is_some_and(one_in),
        }
        true
    }
}

impl Machine {
    pub async fn send(&self, to: Machine, message: Message, time: Duration) -> io::Result<Message> {
        let is_repeated = self.cluster.meets(Fault::Repeated, Some(self.at), Some(to.at));
        let echo = is_repeated.then(|| {
            let (from, to, message) = (self.at, to.clone(), message.clone());
            run_at(None, async move {
                sleep(millis(0..if one_in(2) { 3 } else { 1500 })).await;
                to.receive(from, message).await
            })
        });
        let first = run_at(None, to.receive(self.at, message));
        let first = within(time, async { first.await.flatten() });
        let echo = within(time, async { echo?.await.flatten() });
        or(first, echo).await.unwrap_or(Err(ErrorKind::TimedOut.into()))
    }

    async fn receive(self, from: usize, message: Message) -> Option<io::Result<Message>> {
        let (from, own) = (Some(from), Some(self.at));
        self.cluster.travel(from, own).await?;
        let answer = match self.node() {
            Some(node) => {
                run_at(own, self.ringing(async move { node.answer(message).await })).await
            }
            None => None,
        };
        // A machine that has lost its power does not even refuse.
        let answer = answer.map(Ok).or(one_in(2).then(|| Err(ErrorKind::ConnectionReset.into())))?;
        self.cluster.travel(own, from).await.map(|()| answer)
    }
}
