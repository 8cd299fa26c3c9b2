//! The tenants by name. Workers read the map in memory; each change is committed to the store
//! before it shows there.

mod account;
mod copies;
mod deeds;
mod grant;
mod resources;
mod saved;
mod spaces;
mod standing;
mod tokens;
mod urls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use parking_lot::{Mutex, RwLock};
use tenon_protocol::control::{OPERATOR, SourceInfo, TenantInfo, Token};
use tenon_protocol::monitor::TenantUse;
use tenon_protocol::{Error, ErrorKind, Quota, QuotaChanges, Quotas};
use tenon_runtime::{Extensions, Runtime, check_name, quoted};
use tenon_store::{Store, Tenant};

pub use self::account::{Account, Buffered};
pub(crate) use self::deeds::log_deed;
use self::grant::Office;
pub use self::grant::{Grant, Identity, suspended};
pub use self::resources::Resources;
pub use self::saved::{SavedTenant, TenantRecord, TokenHash, saved_tenants};
pub use self::tokens::Credential;
use self::tokens::{hash, new_token};
pub use self::urls::URL_NAMES;
use crate::StartError;
use crate::cluster::Cluster;
use crate::lifecycle::DataFolder;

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
    /// Whether it is a node that may have missed changes, such as the end of a token.
    is_behind: AtomicBool,
    store: Store,
    cluster: Option<Arc<Cluster>>,
    runtime: Runtime,
    folder: DataFolder,
}

impl Tenants {
    /// Brings back the tenants in `store`. A node of a cluster lets none in until it has caught up.
    pub fn open(
        (store, cluster): (Store, Option<Arc<Cluster>>),
        runtime: Runtime,
        folder: DataFolder,
        resources: Resources,
    ) -> Result<Self, StartError> {
        let mut records = TenantRecord::all(&store)?;
        let (members, changing, operator, next_grace_end_ms, reviewers) = Default::default();
        let mut tenants = Self {
            members,
            changing,
            operator,
            next_grace_end_ms,
            resources,
            reviewers,
            is_behind: cluster.is_some().into(),
            store,
            cluster,
            runtime,
            folder,
        };
        if tenants.cluster.is_none() {
            if let Err(cause) = saved::sweep(&tenants.store, &records) {
                tracing::warn!(%cause, "what is left of deleted tenants stays until the next start");
            }
            for (name, id) in URL_NAMES {
                let record = tenants.keep_url(name, id, records.remove(name))?;
                records.insert(name.to_owned(), record);
            }
        }
        for (name, record) in records {
            match tenants.store.tenant(record.id()) {
                _ if name == OPERATOR => tenants.operator.get_mut().0 = record.token_hash,
                Some(tenant) => tenants.enrol(Member::new(tenants.load(&name, &tenant)?, record)),
                // It has been deleted, which the node's copy of the catalog is yet to show.
                None if tenants.cluster.is_some() => {}
                None => return Err(StartError::TenantMissing(name)),
            }
        }
        Ok(tenants)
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

    /// The present grant of each tenant that has one of these quotas.
    pub fn grants_with(&self, quotas: &[Quota]) -> Vec<Arc<Grant>> {
        let has_one =
            |it: &&Member| quotas.iter().any(|quota| it.record.quotas.contains_key(quota));
        self.members.read().values().filter(has_one).map(|it| it.grant.clone()).collect()
    }

    pub fn has_quota(&self, grant: &Grant, quota: Quota) -> bool {
        self.member_of(grant).is_ok_and(|member| member.record.quotas.contains_key(&quota))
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
        let usage = |it: &Arc<Grant>| it.account.usage(&it.name, &it.extensions, it.is_suspended());
        self.grants().iter().map(usage).collect()
    }

    pub fn create(&self, name: &str, quotas: Quotas, is_spread: bool) -> Result<Token, Error> {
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
        let tenant = self.add_space(is_spread)?;
        let (id, token) = (tenant.id(), new_token());
        let record = TenantRecord::new(id, hash(&token), quotas);
        let saved =
            self.load(name, &tenant).and_then(|grant| self.commit(Member::new(grant, record)));
        // The record may have been committed for all that, and must never outlast its tenant.
        if saved.is_err() && TenantRecord::delete(&self.store, name).is_ok() {
            _ = self.remove_space(id);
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
        self.expel(&member);
        let grant = member.grant;
        // In this order, so that a push that is under way cannot save an extension afterwards.
        let removed = self.remove_space(grant.tenant.id());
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
        let account = Account::new(tenant.id().0, extensions.kills().clone(), &self.resources);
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

    fn expel(&self, member: &Member) {
        self.members.write().remove(&member.grant.name);
        member.grants().for_each(|grant| self.revoke(grant));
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
