//! What a token allows, and who holds one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::Extensions;
use tenon_store::Tenant;

use crate::account::Account;

/// What one token of a tenant allows, for as long as it is the tenant's token.
pub struct Grant {
    pub tenant: Tenant,
    pub extensions: Extensions,
    pub account: Arc<Account>,
    is_revoked: AtomicBool,
    pub name: String,
}

impl Grant {
    pub fn new(name: &str, extensions: Extensions, account: Arc<Account>) -> Arc<Self> {
        let (tenant, is_revoked) = (extensions.tenant().clone(), AtomicBool::new(false));
        Arc::new(Self { tenant, extensions, account, is_revoked, name: name.to_owned() })
    }

    /// Fails once its token no longer holds.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        if !self.is_revoked.load(Ordering::SeqCst) {
            return Ok(());
        }
        let message = "the tenant has been deleted or its token rotated; sign in with its new URL";
        Err(Error::new(ErrorKind::Unauthorized, message))
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::SeqCst);
    }
}

/// Who has signed in.
#[derive(Clone)]
pub enum Identity {
    Operator,
    Tenant(Arc<Grant>),
}

impl Identity {
    /// Fails once its token no longer holds.
    #[inline]
    pub fn check(&self) -> Result<&Self, Error> {
        match self {
            Self::Tenant(grant) => grant.check().map(|()| self),
            Self::Operator => Ok(self),
        }
    }

    #[inline]
    pub fn grant(&self) -> Result<&Arc<Grant>, Error> {
        match self {
            Self::Tenant(grant) => Ok(grant),
            Self::Operator => Err(Error::new(
                ErrorKind::Unauthorized,
                "the operator has no records or extensions; use a tenant's URL",
            )),
        }
    }
}
