//! The tenants by name, and their tokens, of which only hashes are kept. Workers read the map
//! in memory; each change is committed to the store before it shows there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};
use tenon_protocol::control::{OPERATOR, TenantInfo, Token};
use tenon_protocol::{Error, ErrorKind, QuotaChanges, Quotas, Url};
use tenon_runtime::{Extensions, Runtime, check_name, quoted, store_error};
use tenon_store::{Store, Tenant, TenantId};

use crate::StartError;
use crate::account::Resources;
use crate::data_folder::DataFolder;
use crate::grant::{Grant, Identity};
use crate::saved::{self, TenantRecord, TokenHash};

/// The tenant that every server has.
const DEFAULT: &str = "default";

/// A tenant's present grant, and what the store holds of it.
#[derive(Clone)]
struct Member {
    grant: Arc<Grant>,
    record: TenantRecord,
}

impl Member {
    fn info(&self) -> TenantInfo {
        let Grant { name, account, extensions, .. } = &*self.grant;
        account.info(name, self.record.quotas.clone(), extensions)
    }
}

pub struct Tenants {
    members: RwLock<BTreeMap<String, Member>>,
    /// Held for the whole of a change, which waits for the disk, so that `members` need not be.
    changing: Mutex<()>,
    operator_hash: TokenHash,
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
        store: Store,
        runtime: Runtime,
        folder: DataFolder,
        resources: Resources,
    ) -> Result<(Self, [Url; 2]), StartError> {
        let mut records = TenantRecord::all(&store)?;
        if let Err(cause) = saved::sweep(&store, &records) {
            tracing::warn!(%cause, "what is left of deleted tenants stays until the next start");
        }
        let (members, changing, operator_hash, reviewers) = Default::default();
        let mut tenants =
            Self { members, changing, operator_hash, resources, reviewers, store, runtime, folder };
        let urls = [
            tenants.keep_url(OPERATOR, TenantId::RESERVED, &mut records)?,
            tenants.keep_url(DEFAULT, TenantId::DEFAULT, &mut records)?,
        ];
        for (name, record) in records {
            match tenants.store.tenant(record.id()) {
                _ if name == OPERATOR => tenants.operator_hash = record.token_hash,
                Some(tenant) => {
                    tenants.enrol(Member { grant: tenants.load(&name, &tenant)?, record })
                }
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
                let quotas = records.get(name).map(|it| it.quotas.clone()).unwrap_or_default();
                let record = TenantRecord::new(id, hash(&token), quotas);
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

    pub fn sign_in(&self, name: &str, token: &Token) -> Result<Identity, Error> {
        let token_hash = hash(token);
        let identity = match name {
            OPERATOR => (token_hash == self.operator_hash).then_some(Identity::Operator),
            _ => (self.members.read().get(name))
                .filter(|member| member.record.token_hash == token_hash)
                .map(|member| Identity::Tenant(member.grant.clone())),
        };
        identity.ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthorized,
                "the tenant's name or token is wrong; check the URL",
            )
        })
    }

    pub fn info(&self, name: &str) -> Result<TenantInfo, Error> {
        Ok(self.find(name)?.info())
    }

    /// The same for the holder of `grant`, and never for a later tenant of its name.
    pub fn info_of(&self, grant: &Grant) -> Result<TenantInfo, Error> {
        let info = self.info(&grant.name);
        grant.check().and(info)
    }

    pub fn list(&self) -> Vec<TenantInfo> {
        let members: Vec<_> = self.members.read().values().cloned().collect();
        members.iter().map(Member::info).collect()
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
            self.load(name, &tenant).and_then(|grant| self.commit(Member { grant, record }));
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
        tracing::info!(tenant = name, ?changes, "changed quotas");
        Ok(member.info())
    }

    pub fn rotate(&self, name: &str) -> Result<Token, Error> {
        let (_changing, token) = (self.changing.lock(), new_token());
        let draft =
            (name == DEFAULT).then(|| self.folder.draft_url(&self.folder.url(name, token.clone())));
        let draft = draft.transpose().map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot write {DEFAULT}.url: {cause}"))
        })?;
        self.replace_token(name, hash(&token))?;
        if let Some(Err(cause)) = draft.map(|draft| draft.publish()) {
            tracing::warn!(%cause, "cannot replace {DEFAULT}.url; the next start issues a new token");
        }
        tracing::info!(tenant = name, "rotated a token");
        Ok(token)
    }

    /// Makes the token with this hash the tenant's only one. For `default`, that lasts until the
    /// next start unless `default.url` holds the token.
    pub fn set_token_hash(&self, name: &str, token_hash: TokenHash) -> Result<(), Error> {
        let _changing = self.changing.lock();
        self.replace_token(name, token_hash)
    }

    pub fn delete(&self, name: &str) -> Result<(), Error> {
        if name == DEFAULT {
            let message =
                format!("every server has the tenant {DEFAULT:?}, so it cannot be deleted");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let _changing = self.changing.lock();
        let grant = self.find(name)?.grant;
        TenantRecord::delete(&self.store, name)?;
        self.members.write().remove(name);
        self.revoke(&grant);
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

    fn load(&self, name: &str, tenant: &Tenant) -> Result<Arc<Grant>, Error> {
        let extensions = Extensions::open(&self.runtime, &self.store, tenant)?;
        let account = self.resources.account(tenant.id().0, extensions.kills().clone());
        Ok(Grant::new(name, extensions, account))
    }

    fn replace_token(&self, name: &str, token_hash: TokenHash) -> Result<(), Error> {
        let Member { grant: old, mut record } = self.find(name)?;
        if std::mem::replace(&mut record.token_hash, token_hash) != token_hash {
            let grant = Grant::new(name, old.extensions.clone(), old.account.clone());
            self.commit(Member { grant, record })?;
            self.revoke(&old);
        }
        Ok(())
    }

    fn commit(&self, member: Member) -> Result<(), Error> {
        member.record.save(&self.store, &member.grant.name)?;
        self.enrol(member);
        Ok(())
    }

    /// Puts a tenant's grant and quotas in force.
    fn enrol(&self, member: Member) {
        let Grant { name, account, extensions, .. } = &*member.grant;
        account.set_quotas(&member.record.quotas, extensions);
        self.members.write().insert(name.clone(), member);
    }

    fn revoke(&self, grant: &Grant) {
        grant.revoke();
        grant.tenant.end_watches();
        self.reviewers.lock().iter().for_each(Waker::wake_by_ref);
    }
}

fn check_quotas(quotas: &Quotas) -> Result<(), Error> {
    quotas.iter().try_for_each(|(quota, value)| quota.check(*value))
}

fn new_token() -> Token {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    Token(hex::encode(bytes))
}

fn hash(token: &Token) -> TokenHash {
    Sha256::digest(&token.0).into()
}

fn no_tenant(name: &str) -> Error {
    let message = format!("there is no tenant {}; `tenon tenant list` shows them", quoted(name));
    Error::new(ErrorKind::NotFound, message)
}
