//! The tenants by name, and their tokens, of which only hashes are kept. Workers read the map
//! in memory; each change is committed to the store before it shows there.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};
use tenon_dispatch::Account;
use tenon_protocol::control::{OPERATOR, TenantInfo, Token};
use tenon_protocol::{Error, ErrorKind, Url};
use tenon_runtime::{Extensions, Runtime, check_name, quoted, store_error};
use tenon_store::{Store, Tenant, TenantId};

use crate::StartError;
use crate::data_folder::DataFolder;
use crate::saved::{self, TenantRecord, TokenHash};

/// The tenant that every server has.
const DEFAULT: &str = "default";

/// What one token of a tenant allows, for as long as it is the tenant's token.
pub struct Grant {
    pub tenant: Tenant,
    pub extensions: Arc<Extensions>,
    is_revoked: AtomicBool,
    pub name: String,
    token_hash: TokenHash,
}

impl Grant {
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::SeqCst)
    }

    pub fn account(&self) -> Account {
        Account(self.tenant.id().0)
    }

    pub fn info(&self) -> TenantInfo {
        let tenon_store::Usage { records, stored_bytes } = self.tenant.usage();
        let extensions = self.extensions.list().len() as u64;
        TenantInfo {
            name: self.name.clone(),
            records,
            stored_bytes,
            extensions,
            ..TenantInfo::default()
        }
    }

    fn new(name: &str, token_hash: TokenHash, tenant: Tenant, extensions: Arc<Extensions>) -> Self {
        let is_revoked = AtomicBool::new(false);
        Self { tenant, extensions, is_revoked, name: name.to_owned(), token_hash }
    }

    fn revoke(&self) {
        self.is_revoked.store(true, Ordering::SeqCst);
    }
}

/// Who has signed in.
#[derive(Clone)]
pub enum Identity {
    Operator,
    Tenant(Arc<Grant>),
}

pub struct Tenants {
    grants: RwLock<BTreeMap<String, Arc<Grant>>>,
    /// Held for the whole of a change, which waits for the disk, so that `grants` need not be.
    changing: Mutex<()>,
    operator_hash: TokenHash,
    store: Store,
    runtime: Runtime,
    folder: DataFolder,
    address: SocketAddr,
}

impl Tenants {
    /// Brings back the tenants in `store`, and returns the URLs of the operator and of `default`,
    /// which are also in their files.
    pub fn open(
        store: Store,
        runtime: Runtime,
        folder: DataFolder,
        address: SocketAddr,
    ) -> Result<(Self, [Url; 2]), StartError> {
        let mut records = TenantRecord::all(&store)?;
        if let Err(cause) = saved::sweep(&store, &records) {
            tracing::warn!(%cause, "what is left of deleted tenants stays until the next start");
        }
        let (grants, changing, operator_hash) = Default::default();
        let mut tenants = Self { grants, changing, operator_hash, store, runtime, folder, address };
        let urls = [
            tenants.keep_url(OPERATOR, TenantId::RESERVED, &mut records)?,
            tenants.keep_url(DEFAULT, TenantId::DEFAULT, &mut records)?,
        ];
        for (name, record) in records {
            match tenants.store.tenant(record.id()) {
                _ if name == OPERATOR => tenants.operator_hash = record.token_hash,
                Some(tenant) => tenants.grant(tenants.load(&name, record.token_hash, tenant)?),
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
                let record = TenantRecord::new(id, hash(&token));
                record.save(&self.store, name)?;
                if records.insert(name.to_owned(), record).is_some() {
                    tracing::warn!("{name}.url was missing or wrong, so {name} has a new token");
                }
                token
            }
        };
        let url = self.url(name, token);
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
            _ => {
                self.find(name).ok().filter(|it| it.token_hash == token_hash).map(Identity::Tenant)
            }
        };
        identity.ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthorized,
                "the tenant's name or token is wrong; check the URL",
            )
        })
    }

    pub fn find(&self, name: &str) -> Result<Arc<Grant>, Error> {
        self.grants.read().get(name).cloned().ok_or_else(|| no_tenant(name))
    }

    pub fn list(&self) -> Vec<TenantInfo> {
        let grants: Vec<_> = self.grants.read().values().cloned().collect();
        grants.iter().map(|grant| grant.info()).collect()
    }

    pub fn create(&self, name: &str) -> Result<Token, Error> {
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
        let saved = self.load(name, hash(&token), tenant).and_then(|grant| self.commit(grant));
        // The record may have been committed for all that, and must never outlast its tenant.
        if saved.is_err() && TenantRecord::delete(&self.store, name).is_ok() {
            _ = self.store.remove_tenant(id);
        }
        saved?;
        tracing::info!(tenant = name, "created a tenant");
        Ok(token)
    }

    pub fn rotate(&self, name: &str) -> Result<Token, Error> {
        let (_changing, token) = (self.changing.lock(), new_token());
        let draft =
            (name == DEFAULT).then(|| self.folder.draft_url(&self.url(name, token.clone())));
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
        let grant = self.find(name)?;
        TenantRecord::delete(&self.store, name)?;
        self.grants.write().remove(name);
        grant.revoke();
        // In this order, so that a push that is under way cannot save an extension afterwards.
        let removed = self.store.remove_tenant(grant.tenant.id()).map_err(store_error);
        if let Err(cause) = removed.and_then(|()| grant.extensions.clear()) {
            tracing::warn!(%cause, "what is left of a deleted tenant stays until the next start");
        }
        tracing::info!(tenant = name, "deleted a tenant");
        Ok(())
    }

    fn load(&self, name: &str, token_hash: TokenHash, tenant: Tenant) -> Result<Grant, Error> {
        let extensions = Extensions::open(&self.runtime, &self.store, &tenant)?;
        Ok(Grant::new(name, token_hash, tenant, Arc::new(extensions)))
    }

    fn replace_token(&self, name: &str, token_hash: TokenHash) -> Result<(), Error> {
        let old = self.find(name)?;
        if old.token_hash == token_hash {
            return Ok(());
        }
        self.commit(Grant::new(name, token_hash, old.tenant.clone(), old.extensions.clone()))
    }

    fn commit(&self, grant: Grant) -> Result<(), Error> {
        TenantRecord::new(grant.tenant.id(), grant.token_hash).save(&self.store, &grant.name)?;
        self.grant(grant);
        Ok(())
    }

    /// Puts a grant in force, and revokes the one before.
    fn grant(&self, grant: Grant) {
        let old = self.grants.write().insert(grant.name.clone(), Arc::new(grant));
        old.inspect(|old| old.revoke());
    }

    fn url(&self, name: &str, token: Token) -> Url {
        Url { name: name.to_owned(), token, address: self.address.to_string(), is_tls: false }
    }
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
