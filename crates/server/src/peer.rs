//! One connection's state: whose it is, and who has signed in on it.

use std::sync::Arc;

use tenon_dispatch::Buffer;
use tenon_protocol::{Error, ErrorKind, Session};

use crate::door::Gate;
use crate::sessions::Sessions;
use crate::tenants::{Account, Identity};

/// A table of sessions up to this size is a part of what any connection costs.
const FREE_SESSION_BYTES: usize = 16 << 10;

/// All that a connection may send without signing in. It bounds the refusals that wait for it too.
const ANONYMOUS_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Peer {
    pub sessions: Arc<Sessions>,
    owner: Option<Owner>,
    /// If it has come through the Redis door. It is taken out while it reads.
    pub gate: Option<Box<Gate>>,
    /// What the last sign-in copied of the table, since frames still held that.
    pub copied_bytes: usize,
    /// What it has sent while it had no owner.
    anonymous_bytes: usize,
}

/// The first to sign in. The connection lives on its home worker, and counts against its quotas.
struct Owner {
    identity: Identity,
    account: Arc<Account>,
    session_bytes: usize,
}

impl Peer {
    pub fn account(&self) -> Option<&Arc<Account>> {
        self.owner.as_ref().map(|owner| &owner.account)
    }

    #[inline]
    pub fn admit_bytes(&mut self, bytes: usize) -> Result<(), Error> {
        if self.owner.is_none() {
            self.anonymous_bytes += bytes;
            if self.anonymous_bytes > ANONYMOUS_BYTES {
                return Err(Error::new(
                    ErrorKind::Unauthorized,
                    "the connection goes on sending without a sign-in",
                ));
            }
        }
        Ok(())
    }

    /// `account` is that of `identity`. If that becomes the owner, it is charged one connection.
    pub fn sign_in(
        &mut self,
        session: Session,
        identity: Identity,
        account: &Arc<Account>,
    ) -> Result<(), Error> {
        if self.owner.is_none() {
            match identity {
                Identity::Operator(_) => account.connections.add(1),
                _ if account.connections.try_take(1) => {}
                _ => {
                    let limit = account.connections.limit();
                    let message = format!(
                        "the tenant is at its quota of {limit} connections; close some, or raise it"
                    );
                    return Err(Error::new(ErrorKind::Limit, message));
                }
            }
        }
        let new_owner =
            || Owner { identity: identity.clone(), account: account.clone(), session_bytes: 0 };
        let owner = self.owner.get_or_insert_with(new_owner);
        let bytes = self.sessions.bytes_with(session).saturating_sub(FREE_SESSION_BYTES);
        if bytes > owner.session_bytes {
            if !owner.account.buffers[Buffer::Requests as usize]
                .try_take((bytes - owner.session_bytes) as u64)
            {
                return Err(Error::new(
                    ErrorKind::Limit,
                    "the tenant's connections have no memory for more sessions",
                ));
            }
            owner.session_bytes = bytes;
        }
        let is_guest = !Arc::ptr_eq(&owner.account, account);
        let sessions = self.sessions_mut();
        sessions.is_shared |= is_guest;
        sessions.bind(session, Some(identity));
        Ok(())
    }

    pub fn sign_out(&mut self, session: Session) {
        if self.sessions.find(session).is_some() {
            self.sessions_mut().bind(session, None);
        }
    }

    /// Fails when its owner's token no longer holds, unless another's that has signed in does.
    pub fn review(&self) -> Result<(), Error> {
        let Some(Err(reason)) = self.owner.as_ref().map(|owner| owner.identity.check()) else {
            return Ok(());
        };
        if self.sessions.all().any(|identity| identity.check().is_ok()) {
            Ok(())
        } else {
            Err(reason)
        }
    }

    fn sessions_mut(&mut self) -> &mut Sessions {
        if Arc::strong_count(&self.sessions) > 1 {
            self.copied_bytes = self.sessions.most_copied_bytes();
        }
        Arc::make_mut(&mut self.sessions)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.account.buffers[Buffer::Requests as usize].add(-(self.session_bytes as i64));
    }
}
