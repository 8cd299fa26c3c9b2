//! Who has signed in on one connection, by session number.

use std::sync::Arc;

use tenon_protocol::{Error, ErrorKind, Session};

use crate::tenants::{Grant, Identity};

/// Sessions lie in chunks, so that a sign-in copies little when a frame holds the table.
const CHUNK: usize = 256;

/// Each frame holds the table as it was when the frame came, so a later sign-in under the same
/// number cannot lend it another tenant's rights.
#[derive(Clone, Default)]
pub struct Sessions(Vec<Arc<Vec<Option<Identity>>>>);

impl Sessions {
    pub fn bind(&mut self, session: Session, identity: Option<Identity>) {
        let (chunk, place) = (usize::from(session.0) / CHUNK, usize::from(session.0) % CHUNK);
        if identity.is_none() && self.find(session).is_none() {
            return;
        }
        self.0.resize_with(self.0.len().max(chunk + 1), Arc::default);
        let chunk = Arc::make_mut(&mut self.0[chunk]);
        chunk.resize(chunk.len().max(place + 1), None);
        chunk[place] = identity;
    }

    /// Whether any sign-in has succeeded.
    pub fn has_signed_in(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline]
    pub fn identity(&self, session: Session) -> Result<&Identity, Error> {
        let unknown = || Error::new(ErrorKind::Unauthorized, "the session is not signed in");
        self.find(session).ok_or_else(unknown)?.check()
    }

    #[inline]
    pub fn grant(&self, session: Session) -> Result<&Arc<Grant>, Error> {
        self.identity(session)?.grant()
    }

    #[inline]
    fn find(&self, session: Session) -> Option<&Identity> {
        let number = usize::from(session.0);
        self.0.get(number / CHUNK)?.get(number % CHUNK)?.as_ref()
    }
}

impl Identity {
    /// Fails once its token no longer holds.
    #[inline]
    pub fn check(&self) -> Result<&Self, Error> {
        match self {
            Self::Tenant(grant) if grant.is_revoked() => Err(Error::new(
                ErrorKind::Unauthorized,
                "the tenant has been deleted or its token rotated; sign in with its new URL",
            )),
            _ => Ok(self),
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
