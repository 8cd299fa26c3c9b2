//! The owner's part: to take the catalog over, to let changes through, and to have them confirmed.

use parking_lot::RwLockReadGuard;
use tenon_cluster::{Map, StoreId};
use tenon_protocol::{Error, ErrorKind};
use tenon_store::{Clock, SystemClock};

use super::requests::{News, Request};
use super::{Catalog, Edition, Journal};
use crate::cluster::remote::{Failure, PROMPTLY, for_each_node, stopping};

/// The right to change the catalog. No other node gets it before this is dropped, unless it takes
/// this node over; and then nothing more becomes durable here.
pub struct Tenure<'c> {
    catalog: &'c Catalog,
    _changes: RwLockReadGuard<'c, ()>,
}

impl Tenure<'_> {
    /// Notes that what the catalog has under `name` may have changed.
    pub fn end(self, name: &str) -> Edition {
        self.catalog.journal.lock().as_mut().expect("an owner has a journal").note(name)
    }
}

impl Catalog {
    /// Waits for nothing, so a push can ask for it after its build.
    pub fn tenure(&self) -> Result<Tenure<'_>, Failure> {
        // A push that asks has its tenant's extensions locked, for which another change may wait.
        let changes = self.changes.read_recursive();
        let (node, map) = (&self.cluster.node, self.cluster.node.map());
        if self.cluster.is_stopping() {
            Err(stopping())
        } else if map.catalog.owner != node.id() || !self.has_inherited(&map) {
            Err(Failure::not_now("the catalog is changing hands"))
        } else if node.view().is_none() {
            Err(Failure::not_now("it reaches neither etcd nor its backup"))
        } else {
            Ok(Tenure { catalog: self, _changes: changes })
        }
    }

    /// Returns when every node that has its lease has `edition` in force.
    pub fn confirm(&self, edition: Edition) -> Result<(), Error> {
        let (cluster, map) = (&self.cluster, self.cluster.node.map());
        let request = Request::Follow { edition, revision: map.revision };
        let tell = |id: StoreId| {
            let map = cluster.node.map();
            match map.members.get(&id).is_some_and(|member| member.is_live()) {
                true => self.ask((&map, id), &request, PROMPTLY).map_err(Failure::for_now),
                false => Ok(()),
            }
        };
        let outcomes = for_each_node(cluster.others(&map), |id, _| cluster.persist(|| tell(id)));
        let confirmed = outcomes.into_iter().try_for_each(|(_, outcome)| Ok(outcome?));
        confirmed.and_then(|()| cluster.await_durable(cluster.node.store())).map_err(|cause| {
            let message = format!(
                "the change is made, but not known to hold on every node yet ({cause}); \
                 `tenon cluster status` shows the nodes"
            );
            Error::new(ErrorKind::OutcomeUnknown, message)
        })
    }

    /// Has the map follow the catalog, if this node is its owner.
    pub fn sweep(&self) -> Result<(), Failure> {
        let Ok(_tenure) = self.tenure() else { return Ok(()) };
        Ok(self.tenants.sweep_placements(&self.cluster)?)
    }

    pub(super) fn news(&self, after: Edition) -> Result<News, Failure> {
        let _tenure = self.tenure()?;
        let journal = self.journal.lock();
        let journal = journal.as_ref().expect("an owner has a journal");
        Ok((journal.edition, journal.names_after(after)))
    }

    /// Returns when the changes that have begun are over.
    pub(super) fn await_changes(&self) -> Result<(), Failure> {
        let idle = self.changes.try_write_for(self.cluster.patience());
        idle.map(drop).ok_or_else(|| Failure::not_now("a change of the catalog is under way"))
    }

    /// Makes the node ready to be the owner that `map` says it is.
    pub(super) fn inherit(&self, map: &Map, own: &mut Edition) -> Result<(), Failure> {
        if self.has_inherited(map) {
            return Ok(());
        }
        let (store, since) = (self.cluster.node.store(), map.catalog.since);
        let original = Edition::original(since);
        if *own != original {
            if let Some((latest, from)) = self.latest_copy(map)?.filter(|(it, _)| it > own) {
                self.copy((map, from), None, latest)?;
            }
            self.tenants.issue_first_tokens()?;
            self.tenants.adopt(Vec::new(), Some(original))?;
            *own = original;
        }
        tenon_runtime::sweep_extensions(store)?;
        if map.catalog.source.is_some() {
            self.cluster.await_durable(store)?;
            self.cluster.change(|new| {
                new.catalog.source.take_if(|_| new.catalog.since == since);
                Ok(())
            })?;
            tracing::info!("the node is the owner of the catalog");
        }
        self.await_changes()?;
        *self.journal.lock() = Some(Journal::new(since, SystemClock.now_ms()));
        Ok(())
    }

    fn has_inherited(&self, map: &Map) -> bool {
        let journal = self.journal.lock();
        journal.as_ref().is_some_and(|it| it.edition.since == map.catalog.since)
    }

    /// The source has it, unless that was lost or never got to inherit: then any node may.
    fn latest_copy(&self, map: &Map) -> Result<Option<(Edition, StoreId)>, Failure> {
        let ask = |store| {
            let request = Request::Edition { store, revision: map.catalog.since };
            self.ask::<Edition>((map, store), &request, PROMPTLY)
        };
        let mut latest =
            map.catalog.source.map(|it| Ok::<_, Failure>((ask(it)?, it))).transpose()?;
        let has_original = latest.is_some_and(|(it, _)| it == Edition::original(it.since));
        for (id, edition) in for_each_node(self.cluster.others(map), |id, _| ask(id)) {
            match edition {
                Ok(edition) => latest = latest.max(Some((edition, id))),
                // Before the first owner there was no copy.
                Err(_) if has_original || map.catalog.since == 1 => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(latest)
    }
}
