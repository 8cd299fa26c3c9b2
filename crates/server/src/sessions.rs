//! Who has signed in on one connection, by session number.

use std::sync::Arc;

use tenon_protocol::{Error, ErrorKind, Session};

use crate::calls::Cancels;
use crate::tenants::{Grant, Identity};

/// Sessions lie in chunks, so that a sign-in copies little when a frame holds the table.
const CHUNK: usize = 256;

const SESSION_BYTES: usize = size_of::<Option<Identity>>();

/// Each frame holds the table as it was when the frame came, so a later sign-in under the same
/// number cannot lend it another tenant's rights.
#[derive(Clone, Default)]
pub struct Sessions {
    chunks: Vec<Arc<Vec<Option<Identity>>>>,
    /// Whether more than one tenant has signed in.
    pub is_shared: bool,
    /// Every copy of the table shares it.
    pub cancels: Arc<Cancels>,
}

impl Sessions {
    pub fn bind(&mut self, session: Session, identity: Option<Identity>) {
        let (chunk, place) = (usize::from(session.0) / CHUNK, usize::from(session.0) % CHUNK);
        self.chunks.resize_with(self.chunks.len().max(chunk + 1), Arc::default);
        let chunk = Arc::make_mut(&mut self.chunks[chunk]);
        chunk.resize(chunk.len().max(place + 1), None);
        chunk[place] = identity;
    }

    /// The most that the table can take with this session in it.
    pub fn bytes_with(&self, session: Session) -> usize {
        self.chunks.len().max(usize::from(session.0) / CHUNK + 1) * CHUNK * SESSION_BYTES
    }

    /// The same for what one sign-in may copy.
    pub fn most_copied_bytes(&self) -> usize {
        (self.chunks.len() + CHUNK) * SESSION_BYTES
    }

    /// Whether there may be more tenants than stay in the processor's caches.
    pub fn is_many(&self) -> bool {
        self.chunks.len() > 1 || self.chunks.first().is_some_and(|chunk| chunk.len() > 16)
    }

    pub fn all(&self) -> impl Iterator<Item = &Identity> {
        self.chunks.iter().flat_map(|chunk| chunk.iter().flatten())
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
    pub fn find(&self, session: Session) -> Option<&Identity> {
        let number = usize::from(session.0);
        self.chunks.get(number / CHUNK)?.get(number % CHUNK)?.as_ref()
    }
}
