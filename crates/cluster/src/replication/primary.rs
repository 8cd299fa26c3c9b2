//! Chooses a store's backup, brings it up to date, and streams epochs to it.
//!
//! ```text
//! map: not whole --> seeding, in rounds --> last round --> streaming <--> resyncing
//!       ^            epochs go on alone     epochs wait    map: whole     epochs wait
//!       +------------------ the backup is gone, silent for a lease, or drained ------+
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use futures_lite::future::poll_fn;
use tenon_store::engine::{Mirror, Parcel};

use super::link::Link;
use crate::atlas::RETRY_PAUSE;
use crate::error::{Error, Result};
use crate::node::Spawned;
use crate::{Backup, Map, Member, Node, Priority};

/// Epochs wait for a round of seeding once it is this small, or this many have not got it there.
const LAST_ROUND_BYTES: u64 = 32 << 20;
const MOST_ROUNDS: usize = 8;
/// A backup that has failed is chosen again within this many leases only if there is no other.
const SHUNNED_LEASES: u32 = 8;

struct Primary<'n> {
    node: &'n Node,
    mirror: &'n Mirror,
    /// While epochs wait for a backup that is not whole, when they stop doing so.
    held_until: Option<Duration>,
    shunned: BTreeMap<String, Duration>,
}

impl Node {
    pub(crate) async fn keep_backup(&self) {
        let mirror = self.store.membership().mirror().expect("only a durable store has a backup");
        let mut primary =
            Primary { node: self, mirror, held_until: None, shunned: BTreeMap::new() };
        let backup = self.own_member(&self.latest.get()).ok().and_then(|own| own.backup.clone());
        if let Some(backup) = backup.filter(|it| it.is_whole) {
            primary.stream(&backup.node, None).await;
        }
        loop {
            let (backup, link) = primary.seed_next().await;
            let _certifier =
                self.spawn("certifier", Priority::Urgent, self.clone().certify(backup.clone()));
            primary.stream(&backup.node, Some(link)).await;
        }
    }

    async fn certify(self, backup: Backup) {
        let whole = Backup { is_whole: true, ..backup.clone() };
        self.edit_own(|own, _| {
            own.backup.iter_mut().filter(|it| **it == backup).for_each(|it| *it = whole.clone())
        })
        .await;
        tracing::info!(backup = backup.node, "the backup is whole");
    }

    /// Gives a node one round of seeding while another is still the backup. With none, it calls that off.
    async fn prepare_backup(self, name: Option<String>) -> Result<()> {
        self.edit_own(|own, _| own.next_backup.clone_from(&name)).await;
        let name = name.ok_or_else(|| Error::Refused("the backup stays".into()))?;
        let mut link = Link::open(&self, &name).await?;
        let mut resync = link.resync()?;
        while let Some(parcel) = resync.next_parcel()? {
            link.deliver(parcel).await?;
        }
        Ok(())
    }

    /// `edit` is also given the new revision.
    async fn edit_own<T>(&self, edit: impl Fn(&mut Member, u64) -> T) -> T {
        self.insist(|map| {
            edit(
                map.members.get_mut(&self.id).expect("a retired node changes nothing"),
                map.revision,
            )
        })
        .await
    }
}

impl Primary<'_> {
    /// Returns a backup that has all, and for which epochs wait.
    async fn seed_next(&mut self) -> (Backup, Link) {
        let node = self.node;
        node.change_standing(|it| it.forget_promise());
        self.held_until = Some(node.world.now() + node.patience());
        loop {
            self.stay_if_failed().await;
            let choice = self.choose(&node.latest.get(), true);
            let assign = |own: &mut Member, since| {
                own.next_backup = None;
                own.backup = choice.clone().map(|node| Backup { node, since, is_whole: false });
                own.backup.clone()
            };
            let Some(backup) = node.edit_own(assign).await else {
                tracing::warn!(
                    "no other node is running, so writes are acknowledged with one copy"
                );
                self.go_alone();
                node.latest.until(|map| self.choose(map, true).is_some()).await;
                continue;
            };
            match self.seed(&backup.node).await {
                Ok(link) => return (backup, link),
                Err(cause) => {
                    let is_new = self.shun(&backup.node, &cause);
                    self.stop_holding_if_due();
                    let is_brief = is_new || self.held_until.is_some();
                    node.world.sleep(if is_brief { RETRY_PAUSE } else { node.patience() }).await;
                }
            }
        }
    }

    async fn seed(&mut self, name: &str) -> Result<Link> {
        for round in 1.. {
            let mut link = Link::open(self.node, name).await?;
            let mut resync = link.resync()?;
            if self.held_until.is_none()
                && (resync.bytes() <= LAST_ROUND_BYTES || round >= MOST_ROUNDS)
            {
                self.mirror.hold();
                self.held_until = Some(self.node.world.now() + self.node.patience());
                resync = link.resync()?;
            }
            while let Some(parcel) = resync.next_parcel()? {
                self.stop_holding_if_due();
                link.deliver(parcel).await?;
            }
            if self.held_until.take().is_some() {
                self.mirror.confirm(resync.serial());
                return Ok(link);
            }
        }
        unreachable!("the rounds do not end")
    }

    /// Returns when the backup must be replaced. Epochs still wait then.
    async fn stream(&mut self, name: &str, mut link: Option<Link>) {
        let (node, mut successor) = (self.node, None::<Spawned<Result<()>>>);
        let mut heard_at = node.world.now();
        loop {
            self.stay_if_failed().await;
            let map = node.latest.get();
            let Some((_, backup)) = map.node(name).filter(|(_, it)| it.is_live()) else { return };
            match successor.as_mut().map(Spawned::try_join) {
                Some(Some(Ok(()))) => return,
                Some(Some(Err(_))) => successor = None,
                Some(None) => {}
                None => {
                    let next = backup.is_draining.then(|| self.choose(&map, false)).flatten();
                    let has_next = node.own_member(&map).is_ok_and(|it| it.next_backup.is_some());
                    successor = (next.is_some() || has_next).then(|| {
                        node.spawn("seeder", Priority::Bulk, node.clone().prepare_backup(next))
                    });
                }
            }
            let give_up_at = heard_at + node.settings.lease;
            let outcome = match link.take() {
                Some(link) => self.ship(link).await,
                None => self.resync(name, give_up_at).await,
            };
            match outcome {
                Ok(open) => (link, heard_at) = (Some(open), node.world.now()),
                Err(Error::Store(cause)) => return self.resign(&cause.to_string()).await,
                Err(cause) if node.world.now() >= give_up_at => {
                    self.shun(name, &cause);
                    return;
                }
                Err(_) => node.world.sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Sends the next epoch or, if none comes for a while, nothing: that renews the promise.
    async fn ship(&self, mut link: Link) -> Result<Link> {
        let next = poll_fn(|context| self.mirror.poll_shipment(context.waker()));
        let shipment = self.node.within(self.node.settings.lease / 8, next).await;
        self.node.store.membership().check_not_failed()?;
        let (serial, parcels) =
            shipment.map_or((0, vec![Parcel::default()]), |it| (it.serial, it.parcels));
        for parcel in parcels {
            let asked_at = link.deliver(parcel).await?;
            self.node.change_standing(|it| it.note_promise(asked_at));
        }
        self.mirror.confirm(serial);
        Ok(link)
    }

    async fn resync(&self, name: &str, give_up_at: Duration) -> Result<Link> {
        let (node, mut link) = (self.node, Link::open(self.node, name).await?);
        let mut resync = link.resync()?;
        if resync.would_undo() {
            self.resign("its data folder is older than the backup's copy").await;
            return Err(Error::peer("it is ahead"));
        }
        // A store that cannot be read in part is better than a backup that has lost it all.
        let has_copy = link.has_copy();
        let unreadable = |cause: tenon_store::Error| match has_copy {
            true => Error::Store(cause),
            false => Error::Peer(cause.to_string()),
        };
        while let Some(parcel) = resync.next_parcel().map_err(unreadable)? {
            (node.world.now() < give_up_at)
                .then_some(())
                .ok_or_else(|| Error::peer("it is too far behind"))?;
            link.deliver(parcel).await?;
        }
        self.mirror.confirm(resync.serial());
        Ok(link)
    }

    /// Has the backup take over, and returns only if that is not whole.
    async fn resign(&self, reason: &str) {
        self.stay_if_failed().await;
        tracing::error!(reason, "the node asks its backup to take over");
        // Its lease goes on, so that does not keep it from serving once the change has been made.
        self.node.change_standing(|it| it.set_resigning(true));
        self.node.outwait_last_run().await;
        if self.node.insist(|map| map.take_over(self.node.id).is_ok()).await {
            std::future::pending().await
        }
        self.node.change_standing(|it| it.set_resigning(false));
    }

    /// A store that has failed, or was closed, keeps the backup that it has.
    async fn stay_if_failed(&self) {
        if self.node.store.membership().check_not_failed().is_err() {
            std::future::pending().await
        }
    }

    /// The fittest other node: one that has been prepared, or else that is the backup of the fewest.
    fn choose(&self, map: &Map, may_be_draining: bool) -> Option<String> {
        let (own, now) = (self.node.own_member(map).ok()?, self.node.world.now());
        let others = map.nodes().filter(|(id, it)| {
            *id != self.node.id && it.is_live() && (may_be_draining || !it.is_draining)
        });
        let rank = |Member { card, is_draining, .. }: &Member| {
            let backups = map
                .nodes()
                .filter(|(id, _)| *id != self.node.id)
                .filter_map(|(_, it)| it.backup.as_ref());
            let shunned_until = self.shunned.get(&card.name).filter(|until| now < **until).copied();
            let is_unprepared = own.next_backup.as_ref() != Some(&card.name);
            // Last by name, from its own on, so that nodes that choose at once choose a ring.
            let ring = (card.name < own.card.name, card.name.clone());
            (
                is_unprepared,
                shunned_until,
                *is_draining,
                backups.filter(|it| it.node == card.name).count(),
                ring,
            )
        };
        others
            .map(|(_, member)| member)
            .min_by_key(|member| rank(member))
            .map(|it| it.card.name.clone())
    }

    /// Returns whether it was not shunned before.
    fn shun(&mut self, name: &str, cause: &Error) -> bool {
        let now = self.node.world.now();
        self.shunned.retain(|_, until| now < *until);
        let is_new = self
            .shunned
            .insert(name.to_owned(), now + self.node.settings.lease * SHUNNED_LEASES)
            .is_none();
        if is_new {
            tracing::warn!(backup = name, %cause, "the backup fails");
        }
        is_new
    }

    fn stop_holding_if_due(&mut self) {
        if self.held_until.is_some_and(|until| self.node.world.now() >= until) {
            tracing::warn!("writes are acknowledged with one copy until a backup is whole");
            self.go_alone();
        }
    }

    /// Only after a change of the map has left no backup whole.
    fn go_alone(&mut self) {
        self.held_until = None;
        self.mirror.go_alone();
    }
}
