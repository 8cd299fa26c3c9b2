//! The tenants by name, and their tokens, of which only hashes are kept.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tenon_dispatch::Account;
use tenon_protocol::control::{OPERATOR, TenantInfo, Token};
use tenon_protocol::{Error, ErrorKind, Url};
use tenon_runtime::{Extensions, Runtime, check_name, quoted, store_error};
use tenon_store::{Store, Tenant};

use crate::StartError;
use crate::data_folder::DataFolder;

/// The tenant that every server has.
const DEFAULT: &str = "default";

/// A token is 192 random bits, so a fast hash is enough, and comparing hashes gives nothing away.
type TokenHash = [u8; 32];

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
        TenantInfo { name: self.name.clone(), records, stored_bytes, extensions }
    }

    fn issue(name: &str, tenant: Tenant, extensions: Arc<Extensions>) -> (Arc<Self>, Token) {
        let (token, is_revoked) = (new_token(), AtomicBool::new(false));
        let token_hash = hash(&token);
        (
            Arc::new(Self { tenant, extensions, is_revoked, name: name.to_owned(), token_hash }),
            token,
        )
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
    operator_hash: TokenHash,
    store: Store,
    runtime: Runtime,
    folder: DataFolder,
    address: SocketAddr,
}

impl Tenants {
    /// Makes the operator and the tenant `default`, and returns their URLs, which it has written.
    pub fn new(
        store: Store,
        runtime: Runtime,
        folder: DataFolder,
        address: SocketAddr,
    ) -> Result<(Self, [Url; 2]), StartError> {
        let extensions = Arc::new(Extensions::new(&runtime, &store));
        let (grant, default_token) = Grant::issue(DEFAULT, Tenant::clone(&store), extensions);
        let (grants, operator_token) =
            (RwLock::new([(DEFAULT.to_owned(), grant)].into()), new_token());
        let tenants =
            Self { grants, operator_hash: hash(&operator_token), store, runtime, folder, address };
        let urls = [tenants.url(OPERATOR, operator_token), tenants.url(DEFAULT, default_token)];
        let written = urls.iter().try_for_each(|url| tenants.folder.write_url(url));
        written.map_err(|cause| StartError::Folder(tenants.folder.path.clone(), cause))?;
        Ok((tenants, urls))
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

    /// This and the other changes come from one thread, one at a time.
    pub fn create(&self, name: &str) -> Result<Token, Error> {
        check_name("a tenant", name)?;
        if name == OPERATOR {
            let message = format!("{OPERATOR:?} is the operator's name; choose another");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if self.find(name).is_ok() {
            let message =
                format!("tenant {name:?} exists already; `tenon tenant rotate` gives it a new URL");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let tenant = self.store.create_tenant().map_err(store_error)?;
        let extensions = Arc::new(Extensions::new(&self.runtime, &tenant));
        let (grant, token) = Grant::issue(name, tenant, extensions);
        self.grants.write().insert(name.to_owned(), grant);
        tracing::info!(tenant = name, "created a tenant");
        Ok(token)
    }

    pub fn rotate(&self, name: &str) -> Result<Token, Error> {
        let old = self.find(name)?;
        let (grant, token) = Grant::issue(name, old.tenant.clone(), old.extensions.clone());
        if name == DEFAULT {
            self.folder.write_url(&self.url(name, token.clone())).map_err(|cause| {
                Error::new(ErrorKind::Unavailable, format!("cannot write {DEFAULT}.url: {cause}"))
            })?;
        }
        self.grants.write().insert(name.to_owned(), grant);
        old.revoke();
        tracing::info!(tenant = name, "rotated a token");
        Ok(token)
    }

    pub fn delete(&self, name: &str) -> Result<(), Error> {
        if name == DEFAULT {
            let message =
                format!("every server has the tenant {DEFAULT:?}, so it cannot be deleted");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let grant = self.grants.write().remove(name).ok_or_else(|| no_tenant(name))?;
        grant.revoke();
        grant.extensions.clear();
        self.store.remove_tenant(grant.tenant.id());
        tracing::info!(tenant = name, "deleted a tenant");
        Ok(())
    }

    fn url(&self, name: &str, token: Token) -> Url {
        Url { name: name.to_owned(), token, address: self.address.to_string() }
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
