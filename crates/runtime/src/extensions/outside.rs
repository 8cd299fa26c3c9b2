//! What counts toward a tenant's quota besides its records in this store: its extensions, and its
//! records on other nodes.

use parking_lot::Mutex;
use tenon_store::{Tenant, Usage};

use crate::Extensions;

pub struct Outside {
    tenant: Tenant,
    /// The store is told their sum under this lock, which is never held for long.
    bytes: Mutex<Bytes>,
}

struct Bytes {
    extensions: u64,
    elsewhere: u64,
}

impl Outside {
    pub fn new(tenant: &Tenant, extensions: u64) -> Self {
        tenant.set_outside_bytes(extensions);
        Self { tenant: tenant.clone(), bytes: Bytes { extensions, elsewhere: 0 }.into() }
    }

    pub fn set_extensions(&self, new: u64) {
        self.change(|bytes| bytes.extensions = new);
    }

    /// The same, unless that is more than before and passes the quota.
    pub fn try_set_extensions(&self, new: u64) -> tenon_store::Result<()> {
        let mut bytes = self.bytes.lock();
        self.tenant.try_set_outside_bytes(new + bytes.elsewhere)?;
        bytes.extensions = new;
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Bytes)) {
        let mut bytes = self.bytes.lock();
        change(&mut bytes);
        self.tenant.set_outside_bytes(bytes.extensions + bytes.elsewhere);
    }

    fn usage_without(&self, part: fn(&Bytes) -> u64) -> Usage {
        let bytes = self.bytes.lock();
        let usage = self.tenant.usage();
        Usage { stored_bytes: usage.stored_bytes.saturating_sub(part(&bytes)), ..usage }
    }
}

/// A server's part.
#[doc(hidden)]
impl Extensions {
    /// Counts this many bytes of records on other nodes toward the tenant's quota.
    pub fn set_bytes_elsewhere(&self, new: u64) {
        self.0.outside.change(|bytes| bytes.elsewhere = new);
    }

    /// What the tenant has in this store, with its extensions.
    pub fn stored(&self) -> Usage {
        self.0.outside.usage_without(|bytes| bytes.elsewhere)
    }

    /// The same without them.
    pub fn stored_records(&self) -> Usage {
        self.0.outside.usage_without(|bytes| bytes.elsewhere + bytes.extensions)
    }

    /// What they take.
    pub fn stored_bytes(&self) -> u64 {
        self.0.outside.bytes.lock().extensions
    }
}
