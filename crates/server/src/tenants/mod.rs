//! The tenants by name. Workers read the map in memory; each change is committed to the store
//! before it shows there.

mod standing;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;

use parking_lot::{Mutex, RwLock};
use tenon_protocol::control::{OPERATOR, SourceInfo, TenantInfo, Token};
use tenon_protocol::monitor::TenantUse;
use tenon_protocol::{Error, ErrorKind, QuotaChanges, Quotas, Url};
use tenon_runtime::{Extensions, Runtime, check_name, quoted, store_error};
use tenon_store::{Store, Tenant, TenantId};

use self::tokens::{hash, new_token};
use crate::StartError;
use crate::account::Resources;
use crate::data_folder::DataFolder;
use crate::grant::{Grant, Office};
use crate::saved::{self, TenantRecord, TokenHash};

/// The tenant that every server has.
pub const DEFAULT: &str = "default";

/// A page of sources ends with the tenant that brings it to this many.
const SOURCES_PAGE: usize = 4096;

/// A tenant's present grant, and what the store holds of it.
#[derive(Clone)]
struct Member {
    grant: Arc<Grant>,
    /// That of the token before, during its grace period.
    former: Option<Arc<Grant>>,
    record: TenantRecord,
}

impl Member {
    fn info(&self) -> TenantInfo {
        let Grant { name, account, extensions, .. } = &*self.grant;
        let TenantRecord { quotas, standing, grace, .. } = self.record.clone();
        let old_token_until_ms = grace.map(|grace| grace.until_ms);
        TenantInfo { standing, old_token_until_ms, ..account.info(name, quotas, extensions) }
    }

    fn grants(&self) -> impl Iterator<Item = &Arc<Grant>> {
        self.former.iter().chain([&self.grant])
    }
}

pub struct Tenants {
    members: RwLock<BTreeMap<String, Member>>,
    /// Held for the whole of a change, which waits for the disk, so that `members` need not be.
    changing: Mutex<()>,
    operator: RwLock<(TokenHash, Arc<Office>)>,
    /// No grace period ends before this Unix time, so until then no member need be looked at.
    next_grace_end_ms: AtomicU64,
    pub resources: Resources,
    /// Each has a worker close the connections of tokens that no longer hold.
    pub reviewers: Mutex<Vec<Waker>>,
    store: Store,
    runtime: Runtime,
    folder: DataFolder,
}

impl Tenants {
    /// Brings back the tenants in `store`, and returns the URLs of the operator and of `default`,
    /// which are also in their files.
    pub fn open(
        (store, _cluster): (Store, Option<Arc<crate::cluster::Cluster>>),
        runtime: Runtime,
        folder: DataFolder,
        resources: Resources,
    ) -> Result<(Self, [Url; 2]), StartError> {
        let mut records = TenantRecord::all(&store)?;
        if let Err(cause) = saved::sweep(&store, &records) {
            tracing::warn!(%cause, "what is left of deleted tenants stays until the next start");
        }
        let (members, changing, operator, next_grace_end_ms, reviewers) = Default::default();
        let mut tenants = Self {
            members,
            changing,
            operator,
            next_grace_end_ms,
            resources,
            reviewers,
            store,
            runtime,
            folder,
        };
        let urls = [
            tenants.keep_url(OPERATOR, TenantId::RESERVED, &mut records)?,
            tenants.keep_url(DEFAULT, TenantId::DEFAULT, &mut records)?,
        ];
        for (name, record) in records {
            match tenants.store.tenant(record.id()) {
                _ if name == OPERATOR => tenants.operator.get_mut().0 = record.token_hash,
                Some(tenant) => tenants.enrol(Member::new(tenants.load(&name, &tenant)?, record)),
                None => return Err(StartError::TenantMissing(name)),
            }
        }
        Ok((tenants, urls))
    }

    /// Makes `NAME.url` right, with the token that it has if that still holds.
    fn keep_url(
        &self,
        name: &str,
        id: TenantId,
        records: &mut BTreeMap<String, TenantRecord>,
    ) -> Result<Url, StartError> {
        let (found, saved_hash) =
            (self.folder.read_url(name), records.get(name).map(|it| it.token_hash));
        let token = match &found {
            Some(url) if Some(hash(&url.token)) == saved_hash => url.token.clone(),
            _ => {
                let token = new_token();
                let new = || TenantRecord::new(id, TokenHash::default(), Quotas::new());
                let mut record = records.get(name).cloned().unwrap_or_else(new);
                (record.token_hash, record.grace) = (hash(&token), None);
                record.save(&self.store, name)?;
                if records.insert(name.to_owned(), record).is_some() {
                    tracing::warn!("{name}.url was missing or wrong, so {name} has a new token");
                }
                token
            }
        };
        let url = self.folder.url(name, token);
        if found.as_ref() != Some(&url) {
            let written = self.folder.draft_url(&url).and_then(|draft| draft.publish());
            written.map_err(|cause| StartError::Folder(self.folder.path.clone(), cause))?;
        }
        Ok(url)
    }

    pub fn info(&self, grant: &Grant) -> Result<TenantInfo, Error> {
        Ok(self.member_of(grant)?.info())
    }

    pub fn list(&self) -> Vec<TenantInfo> {
        let members: Vec<_> = self.members.read().values().cloned().collect();
        members.iter().map(Member::info).collect()
    }

    /// The present grant of each tenant, by name.
    pub fn grants(&self) -> Vec<Arc<Grant>> {
        self.members.read().values().map(|member| member.grant.clone()).collect()
    }

    pub fn grant(&self, name: &str) -> Result<Arc<Grant>, Error> {
        Ok(self.find(name)?.grant)
    }

    /// The extensions of some of the tenants whose names come after `after`, in order.
    pub fn sources(&self, after: &str) -> Vec<SourceInfo> {
        let mut page = Vec::new();
        for grant in self.grants().iter().filter(|grant| *grant.name > *after) {
            page.extend(grant.extensions.sources(&grant.name));
            if page.len() >= SOURCES_PAGE {
                break;
            }
        }
        page
    }

    pub fn usage(&self) -> Vec<TenantUse> {
        let usage = |it: &Arc<Grant>| it.account.usage(&it.name, &it.tenant, it.is_suspended());
        self.grants().iter().map(usage).collect()
    }

    pub fn create(&self, name: &str, quotas: Quotas) -> Result<Token, Error> {
        check_quotas(&quotas)?;
        check_name("a tenant", name)?;
        if name == OPERATOR {
            let message = format!("{OPERATOR:?} is the operator's name; choose another");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let _changing = self.changing.lock();
        if self.find(name).is_ok() {
            let message =
                format!("tenant {name:?} exists already; `tenon tenant rotate` gives it a new URL");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let tenant = self.store.create_tenant().map_err(store_error)?;
        let (id, token) = (tenant.id(), new_token());
        let record = TenantRecord::new(id, hash(&token), quotas);
        let saved =
            self.load(name, &tenant).and_then(|grant| self.commit(Member::new(grant, record)));
        // The record may have been committed for all that, and must never outlast its tenant.
        if saved.is_err() && TenantRecord::delete(&self.store, name).is_ok() {
            _ = self.store.remove_tenant(id);
        }
        saved?;
        tracing::info!(tenant = name, "created a tenant");
        Ok(token)
    }

    pub fn update(&self, name: &str, changes: QuotaChanges) -> Result<TenantInfo, Error> {
        let _changing = self.changing.lock();
        let mut member = self.find(name)?;
        for (quota, value) in &changes {
            match value {
                Some(value) => member.record.quotas.insert(*quota, *value),
                None => member.record.quotas.remove(quota),
            };
        }
        check_quotas(&member.record.quotas)?;
        self.commit(member.clone())?;
        for (quota, value) in changes {
            tracing::info!(tenant = name, quota = quota.name(), value, "changed a quota");
        }
        Ok(member.info())
    }

    pub fn delete(&self, name: &str) -> Result<(), Error> {
        if name == DEFAULT {
            let message =
                format!("every server has the tenant {DEFAULT:?}, so it cannot be deleted");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let _changing = self.changing.lock();
        let member = self.find(name)?;
        TenantRecord::delete(&self.store, name)?;
        self.members.write().remove(name);
        member.grants().for_each(|grant| self.revoke(grant));
        let grant = member.grant;
        // In this order, so that a push that is under way cannot save an extension afterwards.
        let removed = self.store.remove_tenant(grant.tenant.id()).map_err(store_error);
        if let Err(cause) = removed.and_then(|()| grant.extensions.clear()) {
            tracing::warn!(%cause, "what is left of a deleted tenant stays until the next start");
        }
        tracing::info!(tenant = name, "deleted a tenant");
        Ok(())
    }

    fn find(&self, name: &str) -> Result<Member, Error> {
        self.members.read().get(name).cloned().ok_or_else(|| no_tenant(name))
    }

    /// The tenant of `grant`, and never a later one of its name.
    fn member_of(&self, grant: &Grant) -> Result<Member, Error> {
        let member = self.find(&grant.name)?;
        let is_same = member.grant.tenant.id() == grant.tenant.id();
        is_same.then_some(member).ok_or_else(|| no_tenant(&grant.name))
    }

    fn load(&self, name: &str, tenant: &Tenant) -> Result<Arc<Grant>, Error> {
        let extensions = Extensions::open(&self.runtime, &self.store, tenant)?;
        let account = self.resources.account(tenant.id().0, extensions.kills().clone());
        Ok(Grant::new(name, extensions, account))
    }

    fn commit(&self, member: Member) -> Result<(), Error> {
        member.record.save(&self.store, &member.grant.name)?;
        self.enrol(member);
        Ok(())
    }

    /// Puts a tenant's grants, quotas and standing in force.
    fn enrol(&self, member: Member) {
        let Grant { name, account, extensions, .. } = &*member.grant;
        let TenantRecord { quotas, standing, grace, .. } = &member.record;
        member.grants().for_each(|grant| grant.set_suspended(standing.is_suspended));
        // A push that was let through before that is over when a suspension is answered.
        extensions.await_change();
        account.set_quotas(quotas, extensions);
        extensions.set_disabled(&standing.disabled);
        account.roster.enforce(standing);
        let grace = *grace;
        self.members.write().insert(name.clone(), member);
        grace.inspect(|grace| self.note_grace(grace));
    }

    fn revoke(&self, grant: &Grant) {
        grant.revoke();
        grant.tenant.end_watches();
        self.review_connections();
        grant.extensions.await_change();
    }

    fn review_connections(&self) {
        self.reviewers.lock().iter().for_each(Waker::wake_by_ref);
    }
}

fn check_quotas(quotas: &Quotas) -> Result<(), Error> {
    quotas.iter().try_for_each(|(quota, value)| quota.check(*value))
}

fn no_tenant(name: &str) -> Error {
    let message = format!("there is no tenant {}; `tenon tenant list` shows them", quoted(name));
    Error::new(ErrorKind::NotFound, message)
}
