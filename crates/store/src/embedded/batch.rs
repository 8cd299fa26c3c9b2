//! Many keys at once, with their cache misses overlapped.

use arrayvec::ArrayVec;

use crate::heap::Record;
use crate::space::Key;
use crate::tenant::PREFETCH_KEYS;
use crate::turn::{Turn, with_turn};
use crate::txn::Change;
use crate::{Expiry, Result, Table, Tenant, Transaction};

/// Gives `each` every key in order, with its record on the way into the cache.
#[inline]
pub fn with_prefetched<K: AsRef<[u8]>>(
    tenant: &Tenant,
    table: Table,
    keys: &[K],
    mut each: impl FnMut(&Key, &Turn) -> Result<()>,
) -> Result<()> {
    keys.chunks(PREFETCH_KEYS).try_for_each(|keys| {
        with_turn(|turn| {
            let mut group = ArrayVec::<_, PREFETCH_KEYS>::new();
            for key in keys {
                group.push(tenant.key(table, key.as_ref())?);
            }
            tenant.prefetch(&mut group, false, turn);
            group.iter().try_for_each(|key| each(key, turn))
        })
    })
}

impl Tenant {
    /// The fastest way to read many records: lends each to `visit`, in the order of `keys`.
    ///
    /// Each read is a transaction of its own; for one instant, use [`get_many`](Self::get_many).
    /// No store frees memory while `visit` runs, so it should not wait.
    pub fn get_each<K: AsRef<[u8]>>(
        &self,
        table: Table,
        keys: &[K],
        mut visit: impl FnMut(Option<&[u8]>),
    ) -> Result<()> {
        keys.chunks(PREFETCH_KEYS).try_for_each(|keys| {
            // From the first that is cold or not durable yet, the group is read the waiting way.
            let (mut visited, mut is_waiting) = (0, false);
            let released_epoch = self.released_epoch();
            with_prefetched(self, table, keys, |key, turn| {
                match self.read(key, turn) {
                    Ok(record) if !is_waiting && turn.take_seen_epoch() <= released_epoch => {
                        visit(record.as_ref().map(Record::value));
                        visited += 1;
                    }
                    _ => is_waiting = true,
                }
                Ok(())
            })?;
            if is_waiting {
                self.get_many(table, &keys[visited..])?
                    .iter()
                    .for_each(|record| visit(record.as_deref()));
            }
            Ok(())
        })
    }

    /// Makes all the writes of `batch` take effect, in one transaction.
    pub fn apply(&self, batch: &Batch) -> Result<()> {
        self.transaction(|tx| batch.write_to(self, tx))
    }
}

/// Writes to [`apply`](Tenant::apply) together. Of those to one key, the last counts.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    writes: Vec<BatchWrite>,
    /// Each write's key and then its value.
    bytes: Vec<u8>,
}

#[derive(Clone, Debug)]
struct BatchWrite {
    table: Table,
    key_len: usize,
    value_len: Option<usize>,
    expiry: Expiry,
}

impl Batch {
    /// A batch with no writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a put with no expiry.
    pub fn put(
        &mut self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> &mut Self {
        self.put_expiring(table, key, value, Expiry::Never)
    }

    /// Adds a put of a record that is absent from `expiry` on.
    pub fn put_expiring(
        &mut self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: Expiry,
    ) -> &mut Self {
        self.push(table, key.as_ref(), Some(value.as_ref()), expiry)
    }

    /// Adds a delete.
    pub fn delete(&mut self, table: Table, key: impl AsRef<[u8]>) -> &mut Self {
        self.push(table, key.as_ref(), None, Expiry::Never)
    }

    /// How many writes have been added.
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Whether no write has been added.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Removes all writes, and keeps the memory for the next.
    pub fn clear(&mut self) {
        self.writes.clear();
        self.bytes.clear();
    }

    pub(super) fn write_to(&self, tenant: &Tenant, tx: &mut Transaction) -> Result<()> {
        let mut bytes = &self.bytes[..];
        let mut take = |len: usize| bytes.split_off(..len).expect("the batch holds its bytes");
        self.writes.iter().try_for_each(|write| {
            let key = take(write.key_len);
            let change = match write.value_len {
                Some(len) => tenant.put_change(write.table, key, take(len), write.expiry)?,
                None => Change::delete(tenant.key(write.table, key)?),
            };
            tx.write_if(&change, None)
        })
    }

    fn push(
        &mut self,
        table: Table,
        key: &[u8],
        value: Option<&[u8]>,
        expiry: Expiry,
    ) -> &mut Self {
        let value_len = value.map(<[u8]>::len);
        self.writes.push(BatchWrite { table, key_len: key.len(), value_len, expiry });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self
    }
}
