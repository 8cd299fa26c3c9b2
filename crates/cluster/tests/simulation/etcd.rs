//! The registry: a map and leases, behind a network that loses and delays requests and replies.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tenon_cluster::{LeaseId, Map, Registry, Soon};
use tokio::sync::Notify;

use crate::cluster::{Cluster, LEASE};
use crate::executor::{millis, now, one_in, run_at, sleep, trace, within};
use crate::machine::Machine;

#[derive(Default)]
pub struct Etcd {
    /// With what has lapsed.
    pub map: Option<Arc<Map>>,
    /// When each lease that holds may end.
    leases: BTreeMap<LeaseId, Duration>,
    granted: i64,
    pub down_until: Duration,
    watches: BTreeMap<usize, Arc<Notify>>,
}

impl Etcd {
    fn publish(&mut self, mut map: Map) {
        map.members.values_mut().for_each(|it| it.is_lapsed = !self.leases.contains_key(&it.lease));
        trace!("etcd has {}", describe(&map));
        self.map = Some(Arc::new(map));
        // A watch that misses it is made up for by reading now and then.
        self.watches.values().filter(|_| !one_in(20)).for_each(|watch| watch.notify_one());
    }
}

impl Cluster {
    /// A lease ends at some time after it may.
    pub async fn end_leases(self: Arc<Self>) {
        loop {
            sleep(millis(0..100)).await;
            let mut etcd = self.etcd.lock();
            let count = etcd.leases.len();
            etcd.leases.retain(|_, until| now() < *until);
            if let Some(map) = etcd.map.clone().filter(|_| etcd.leases.len() < count) {
                etcd.publish((*map).clone());
            }
        }
    }
}

impl Machine {
    /// `land` may happen though this fails, and afterwards.
    fn ask_etcd<T: Send + 'static>(
        &self,
        land: impl FnOnce(&mut Etcd) -> T + Send + 'static,
    ) -> Soon<'_, io::Result<T>> {
        let (cluster, own) = (self.cluster.clone(), Some(self.at));
        let outcome = run_at(None, async move {
            cluster.travel(own, None).await?;
            let value = Some(cluster.etcd.lock())
                .filter(|it| now() >= it.down_until)
                .map(|mut it| land(&mut it))?;
            cluster.travel(None, own).await.map(|()| value)
        });
        Box::pin(async move {
            let outcome = within(LEASE / 2, async { outcome.await.flatten() }).await;
            outcome.ok_or(ErrorKind::TimedOut.into())
        })
    }
}

impl Registry for Machine {
    fn read(&self) -> Soon<'_, io::Result<Option<Map>>> {
        self.ask_etcd(|etcd| etcd.map.as_deref().cloned())
    }

    fn replace<'a>(&'a self, old: Option<&'a Map>, new: &'a Map) -> Soon<'a, io::Result<bool>> {
        let (revision, new, at) = (old.map(|it| it.revision), new.clone(), self.at);
        let flight = self.state().changes_under_way.clone();
        self.ask_etcd(move |etcd| {
            drop(flight);
            let is_current = etcd.map.as_ref().map(|it| it.revision) == revision;
            if is_current {
                trace!("n{at} changes the map");
                etcd.publish(Map::from_pages(&new.to_pages()).unwrap());
            }
            is_current
        })
    }

    fn changed(&self) -> Soon<'_, ()> {
        let watch = self.cluster.etcd.lock().watches.entry(self.at).or_default().clone();
        Box::pin(async move {
            watch.notified().await;
            sleep(millis(0..if one_in(10) { 100 } else { self.cluster.plan.watch_ms })).await;
        })
    }

    fn grant(&self, time: Duration) -> Soon<'_, io::Result<LeaseId>> {
        self.ask_etcd(move |etcd| {
            etcd.granted += 1;
            etcd.leases.insert(LeaseId(etcd.granted), now() + time);
            LeaseId(etcd.granted)
        })
    }

    fn renew(&self, lease: LeaseId) -> Soon<'_, io::Result<bool>> {
        self.ask_etcd(move |etcd| {
            etcd.leases.get_mut(&lease).map(|it| *it = now() + LEASE).is_some()
        })
    }
}

pub fn describe(map: &Map) -> String {
    let name = |store| format!("{store}")[..4].to_owned();
    let mut text = format!("revision {}, catalog {:?}", map.revision, map.catalog.source.map(name));
    for (store, it) in &map.members {
        let flags = [(it.is_lapsed, " lapsed"), (it.is_draining, " draining")];
        let flags: String = flags.into_iter().filter(|it| it.0).map(|it| it.1).collect();
        let (store, node, backup, next) =
            (name(*store), &it.card.name, &it.backup, &it.next_backup);
        text +=
            &format!("\n\t{store} {node}{flags}, {backup:?}, next {next:?}, host {:?}", it.host);
    }
    for (tenant, it) in map.holdings() {
        let sources = Vec::from_iter(it.sources.iter().copied().map(name));
        let leftovers = Vec::from_iter(it.leftovers.keys().copied().map(name));
        let (slots, owner, since) = (&it.slots, name(it.owner), it.since);
        text += &format!(
            "\n\t{tenant:?} {slots}: {owner} from {sources:?} since {since}, left in {leftovers:?}"
        );
    }
    text
}
