//! A value that is filled in place before it is stored.

use std::ops::{Deref, DerefMut};

use crate::{Error, Expiry, MAX_VALUE_BYTES, Result, Table, Tenant, Version};

/// A zeroed value to fill in place, with its key. It derefs to `[u8]`.
///
/// It is the caller's own memory until [`Tenant::put_buf`] or
/// [`Transaction::put_buf`](crate::Transaction::put_buf) copies it.
#[derive(Clone, Debug)]
pub struct WriteBuf {
    pub(super) table: Table,
    pub(super) key: Vec<u8>,
    pub(super) expiry: Expiry,
    value: Vec<u8>,
}

impl WriteBuf {
    /// A value of `len` zeros, to be stored under `key`.
    pub fn new(table: Table, key: impl AsRef<[u8]>, len: usize) -> Result<Self> {
        if len > MAX_VALUE_BYTES {
            return Err(Error::ValueTooLong(len));
        }
        Ok(Self { table, key: key.as_ref().into(), expiry: Expiry::Never, value: vec![0; len] })
    }

    /// Makes the record absent from `expiry` on.
    pub fn set_expiry(&mut self, expiry: Expiry) {
        self.expiry = expiry;
    }
}

impl Deref for WriteBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.value
    }
}

impl DerefMut for WriteBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.value
    }
}

impl Tenant {
    /// Stores a value that was filled in place, and returns its version.
    pub fn put_buf(&self, buf: &WriteBuf) -> Result<Version> {
        self.put_expiring(buf.table, &buf.key, &buf.value, buf.expiry)
    }
}
