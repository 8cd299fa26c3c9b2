//! What a token allows, and who holds one.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};

use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::Extensions;
use tenon_store::Tenant;

use super::account::Account;

/// Why a grant is refused. The first is for good.
const REVOKED: u8 = 1;
const SUSPENDED: u8 = 2;

/// What one token of a tenant allows, for as long as it is the tenant's token.
pub struct Grant {
    pub tenant: Tenant,
    pub extensions: Extensions,
    pub account: Arc<Account>,
    bars: AtomicU8,
    pub name: String,
}

impl Grant {
    pub fn new(name: &str, extensions: Extensions, account: Arc<Account>) -> Arc<Self> {
        let (tenant, bars) = (extensions.tenant().clone(), AtomicU8::new(0));
        Arc::new(Self { tenant, extensions, account, bars, name: name.to_owned() })
    }

    /// Fails once its token no longer holds, and while its tenant is suspended.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        match self.bars.load(SeqCst) {
            0 => Ok(()),
            SUSPENDED => Err(suspended()),
            _ => Err(Error::new(
                ErrorKind::Unauthorized,
                "the tenant has been deleted or its token rotated; sign in with its new URL",
            )),
        }
    }

    pub fn revoke(&self) {
        self.bars.fetch_or(REVOKED, SeqCst);
    }

    pub fn is_suspended(&self) -> bool {
        self.bars.load(SeqCst) & SUSPENDED != 0
    }

    pub fn set_suspended(&self, is_suspended: bool) {
        match is_suspended {
            true => self.bars.fetch_or(SUSPENDED, SeqCst),
            false => self.bars.fetch_and(!SUSPENDED, SeqCst),
        };
    }
}

/// What the requests of a suspended tenant get.
#[cold]
pub fn suspended() -> Error {
    let message = "the tenant is suspended; the operator can end that with `tenon tenant resume`";
    Error::new(ErrorKind::Suspended, message)
}

/// What one token of the operator allows: everything, until it is replaced.
#[derive(Default)]
pub struct Office {
    is_revoked: AtomicBool,
}

impl Office {
    fn check(&self) -> Result<(), Error> {
        if !self.is_revoked.load(SeqCst) {
            return Ok(());
        }
        let message = "the operator's token has been replaced; use the URL in admin.url";
        Err(Error::new(ErrorKind::Unauthorized, message))
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, SeqCst);
    }
}

/// Who has signed in.
#[derive(Clone)]
pub enum Identity {
    Operator(Arc<Office>),
    Tenant(Arc<Grant>),
}

impl Identity {
    /// Fails once its token no longer holds, and while its tenant is suspended.
    #[inline]
    pub fn check(&self) -> Result<&Self, Error> {
        match self {
            Self::Tenant(grant) => grant.check().map(|()| self),
            Self::Operator(office) => office.check().map(|()| self),
        }
    }

    #[inline]
    pub fn grant(&self) -> Result<&Arc<Grant>, Error> {
        match self {
            Self::Tenant(grant) => Ok(grant),
            Self::Operator(_) => Err(Error::new(
                ErrorKind::Unauthorized,
                "the operator has no records or extensions; use a tenant's URL",
            )),
        }
    }
}
