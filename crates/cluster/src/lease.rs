//! Whether a node may serve: only while nobody can have taken it over.
//!
//! A takeover needs the node's lease to have ended, and its backup's last promise too. So either is
//! enough to go on, and neither a dead backup nor an outage of the registry stops reads.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::Node;
use crate::error::{Error, Result};

/// The view of a node that is between two.
pub const NO_VIEW: u32 = u32::MAX;

pub struct Standing {
    view: AtomicU32,
    /// Whether all that the store had at its start is known to be on its backup.
    is_open: AtomicBool,
    /// Whether it has asked its backup to take over.
    is_resigning: AtomicBool,
    /// By the world's clock, in microseconds.
    leased_until: AtomicU64,
    promised_until: AtomicU64,
    /// What is relied on of a lease, since the other side's clock may run faster.
    trusted: Duration,
}

impl Standing {
    pub fn new(leased_at: Duration, lease: Duration) -> Self {
        let trusted = lease / 8 * 7;
        Self {
            view: NO_VIEW.into(),
            is_open: false.into(),
            is_resigning: false.into(),
            leased_until: micros(leased_at + trusted).into(),
            promised_until: 0.into(),
            trusted,
        }
    }

    /// Call it with [`NO_VIEW`] before the node gains or loses slots.
    pub fn set_view(&self, view: u32) {
        self.view.store(view, SeqCst);
    }

    /// The backup has answered what was sent at this time.
    pub fn note_promise(&self, asked_at: Duration) {
        self.promised_until.store(micros(asked_at + self.trusted), SeqCst);
    }

    /// Call it before another node can become the backup.
    pub fn forget_promise(&self) {
        self.promised_until.store(0, SeqCst);
    }

    pub fn set_resigning(&self, is_resigning: bool) {
        self.is_resigning.store(is_resigning, SeqCst);
    }

    pub fn close(&self) {
        self.is_open.store(false, SeqCst);
        self.set_view(NO_VIEW);
    }

    /// The view in which it serves while its lease lasts.
    #[inline]
    fn open_view(&self) -> Option<u32> {
        let view = self.view.load(SeqCst);
        let is_open = self.is_open.load(SeqCst) && !self.is_resigning.load(SeqCst);
        (view != NO_VIEW && is_open).then_some(view)
    }

    #[inline]
    fn end_us(&self) -> u64 {
        self.leased_until.load(SeqCst).max(self.promised_until.load(SeqCst))
    }

    #[inline]
    fn holds_at(&self, now: Duration) -> bool {
        micros(now) < self.end_us()
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

impl Node {
    /// Its view, unless it may not serve. Ask after a request has come, and before it runs: whatever
    /// the store then shows was true at some time in between, however long the thread is stopped.
    #[inline]
    pub fn view(&self) -> Option<u32> {
        self.standing.open_view().filter(|_| self.standing.holds_at(self.world.now()))
    }

    /// The only way to change its standing, since the peers in its rack go by that too.
    pub(crate) fn change_standing(&self, change: impl FnOnce(&Standing)) {
        change(&self.standing);
        self.store
            .membership()
            .post_standing(|| (self.standing.open_view(), self.standing.end_us()));
    }

    /// Whether that is still its view. It is another before any slot is refused or taken up.
    #[inline]
    pub(crate) fn has_view(&self, view: u32) -> bool {
        self.standing.view.load(SeqCst) == view
    }

    /// A crash may have left the store an epoch ahead of its backup.
    pub(crate) async fn open_when_copied(&self) {
        let is_copied = self.durable().await.is_ok();
        self.change_standing(|it| it.is_open.store(is_copied, SeqCst));
    }

    pub(crate) async fn keep_lease(&self) {
        let mut held = true;
        loop {
            let asked_at = self.world.now();
            let is_renewed = self.renew().await.is_ok();
            if is_renewed {
                self.change_standing(|it| {
                    it.leased_until.store(micros(asked_at + it.trusted), SeqCst)
                });
            }
            let holds = self.standing.holds_at(self.world.now());
            match (std::mem::replace(&mut held, holds), holds) {
                (true, false) => {
                    tracing::warn!(
                        "the node reaches neither etcd nor its backup, and serves nothing until it does"
                    );
                    self.map()
                        .tenants
                        .keys()
                        .filter_map(|id| self.store.tenant(*id))
                        .for_each(|it| it.end_watches());
                }
                (false, true) => tracing::info!("the node serves again"),
                _ => {}
            }
            self.world.sleep(self.settings.lease / if is_renewed { 4 } else { 16 }).await;
        }
    }

    /// A store that has failed lets its lease end, so that its backup takes over.
    async fn renew(&self) -> Result<()> {
        self.store.membership().check_not_failed()?;
        let old = self.own_member(&self.latest.get())?.lease;
        if self.registry.renew(old).await.map_err(Error::registry)? {
            return Ok(());
        }
        let lease = self.registry.grant(self.settings.lease).await.map_err(Error::registry)?;
        let enter = |map: &mut crate::Map| {
            map.members
                .entry(self.id)
                .and_modify(|own| (own.lease, own.is_lapsed) = (lease, false));
            Ok(())
        };
        self.change(enter).await
    }
}
