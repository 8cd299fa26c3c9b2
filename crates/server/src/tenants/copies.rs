//! Takes over changes that another node has made, with the effects that they had there.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tenon_protocol::control::OPERATOR;
use tenon_protocol::{Error, ErrorKind};

use super::saved::TenantRecord;
use super::tokens::twin;
use super::{Member, Tenants};
use crate::catalog::{Edition, Entry};

impl Tenants {
    /// Fails until a node has caught up with the catalog for the first time since it started.
    pub fn check_not_behind(&self) -> Result<(), Error> {
        let message = "the node has not reached the owner of the catalog since it started, so it cannot \
                       tell which tokens hold; `tenon cluster status` shows that node";
        match self.is_behind.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Unavailable, message)),
            false => Ok(()),
        }
    }

    /// Returns whether it was behind.
    pub fn note_caught_up(&self) -> bool {
        self.is_behind.swap(false, SeqCst)
    }

    /// Saves `entries`, with the edition that they complete if any, and puts them in force.
    pub fn adopt(&self, entries: Vec<Entry>, edition: Option<Edition>) -> Result<(), Error> {
        let _changing = self.changing.lock();
        Entry::save_all(&self.store, &entries, edition)?;
        entries.into_iter().try_for_each(|entry| self.put_in_force(&entry.name, entry.record))
    }

    /// Makes what holds for `name` follow the store, which has `record` for it.
    pub(super) fn put_in_force(
        &self,
        name: &str,
        record: Option<TenantRecord>,
    ) -> Result<(), Error> {
        if name == OPERATOR {
            let present = self.operator.read().0;
            record
                .filter(|it| it.token_hash != present)
                .inspect(|it| self.install_operator(it.token_hash));
            return Ok(());
        }
        let (mut old, id) = (self.find(name).ok(), record.as_ref().map(TenantRecord::id));
        if let Some(gone) = old.take_if(|old| Some(old.record.id()) != id) {
            self.expel(&gone);
            gone.grant.extensions.reload()?;
        }
        match (old, record, id.and_then(|id| self.store.tenant(id))) {
            (Some(old), Some(record), _) => self.renew(old, record)?,
            (None, Some(record), Some(tenant)) => {
                self.enrol(Member::new(self.load(name, &tenant)?, record));
            }
            // One with a record and no space has been deleted since.
            _ => {}
        }
        Ok(())
    }

    /// The sessions of a token last for as long as it holds, as the present one or the one before.
    fn renew(&self, old: Member, record: TenantRecord) -> Result<(), Error> {
        if record != old.record {
            let grant_for = |token_hash| match (&old.former, old.record.grace) {
                _ if token_hash == old.record.token_hash => old.grant.clone(),
                (Some(former), Some(grace)) if token_hash == grace.token_hash => former.clone(),
                _ => twin(&old.grant),
            };
            let grant = grant_for(record.token_hash);
            let former = record.grace.map(|grace| grant_for(grace.token_hash));
            let new = Member { grant, former, record };
            self.enrol(new.clone());
            let is_kept = |grant: &Arc<_>| new.grants().any(|kept| Arc::ptr_eq(kept, grant));
            old.grants().filter(|grant| !is_kept(grant)).for_each(|grant| self.revoke(grant));
            if new.record.standing.is_suspended {
                self.review_connections();
            }
        }
        old.grant.extensions.reload()
    }
}
