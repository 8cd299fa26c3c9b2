//! Optimistic transactions: reads note versions, writes are kept back, and one commit checks all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_protocol::{Operation, Step, Steps};

use crate::message::encode_step;
use crate::{Client, Error, ErrorKind, Expiry, Record, Result, Table, backoff};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// One attempt at a transaction. It reads its own writes, and sees one value for each key.
#[derive(Clone, Debug)]
pub struct Transaction {
    client: Client,
    notes: Arc<Mutex<Notes>>,
}

type Address = (Table, Vec<u8>);

#[derive(Debug, Default)]
struct Notes {
    reads: HashMap<Address, Option<Record>>,
    /// `None` deletes.
    writes: HashMap<Address, Option<(Vec<u8>, Expiry)>>,
}

impl Client {
    /// Runs `body` as one serializable transaction, again from the start after each conflict.
    ///
    /// Its writes take effect together if it returns `Ok`. An attempt may see records from
    /// different instants, but then nothing that it returns, an error included, reaches the
    /// caller. When the [attempts](crate::Options::transaction_attempts) run out, the error is a
    /// [`Conflict`](ErrorKind::Conflict). On keys that many write, a call does better.
    ///
    /// ```no_run
    /// # async fn example(client: tenon_client::Client) -> tenon_client::Result<()> {
    /// let rename = |tx: tenon_client::Transaction| async move {
    ///     if let Some(value) = tx.get("draft").await? {
    ///         tx.put("published", value);
    ///         tx.delete("draft");
    ///     }
    ///     Ok(())
    /// };
    /// client.transaction(rename).await
    /// # }
    /// ```
    pub async fn transaction<T, E, F>(&self, mut body: impl FnMut(Transaction) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let mut attempts = Attempts::default();
        loop {
            let transaction = Transaction::new(self);
            let result = body(transaction.clone()).await;
            if attempts.settle(&transaction, result.is_ok()).await? {
                return result;
            }
        }
    }
}

impl Transaction {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), notes: Arc::default() }
    }

    /// The same transaction, with its operations going to `table`.
    #[must_use]
    pub fn table(&self, table: Table) -> Self {
        Self { client: self.client.table(table), notes: self.notes.clone() }
    }

    /// Reads a value.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let address = self.address(key);
        if let Some(known) = self.notes.lock().value(&address) {
            return Ok(known);
        }
        let record = self.client.get_record(&address.1).await?;
        let mut notes = self.notes.lock();
        let record = notes.reads.entry(address).or_insert(record);
        Ok(record.as_ref().map(|record| record.value.clone()))
    }

    /// Stores a value that never expires.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.put_expiring(key, value, Expiry::Never);
    }

    /// Stores a value with an expiry. A delay counts from the commit.
    pub fn put_expiring(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
    ) {
        let write = Some((value.as_ref().to_vec(), expiry.into()));
        self.notes.lock().writes.insert(self.address(key), write);
    }

    /// Removes a record, if there is one.
    pub fn delete(&self, key: impl AsRef<[u8]>) {
        self.notes.lock().writes.insert(self.address(key), None);
    }

    fn address(&self, key: impl AsRef<[u8]>) -> Address {
        (self.client.table, key.as_ref().to_vec())
    }

    /// Checks the reads and, if asked to, makes the writes.
    async fn commit(&self, with_writes: bool) -> Result<()> {
        let mut notes = std::mem::take(&mut *self.notes.lock());
        if !with_writes {
            notes.writes.clear();
        }
        // A single read was a transaction by itself.
        if notes.writes.is_empty() && notes.reads.len() <= 1 {
            return Ok(());
        }
        let mut encoded = Vec::new();
        notes.steps().try_for_each(|step| encode_step(step, &mut encoded))?;
        let steps = Steps::new(&encoded).expect("whole steps were encoded");
        self.client.request(Operation::Commit { steps }).await
    }
}

impl Notes {
    /// What the transaction holds for a key, if it has met the key.
    fn value(&self, address: &Address) -> Option<Option<Vec<u8>>> {
        match self.writes.get(address) {
            Some(write) => Some(write.as_ref().map(|(value, _)| value.clone())),
            None => Some(self.reads.get(address)?.as_ref().map(|record| record.value.clone())),
        }
    }

    fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let checks = self.reads.iter().map(|((table, key), record)| {
            let version = record.as_ref().map_or(0, |record| record.version);
            Step::Check { table: *table, key, version }
        });
        checks.chain(self.writes.iter().map(|((table, key), write)| match write {
            Some((value, expiry)) => Step::Put { table: *table, key, value, expiry: *expiry },
            None => Step::Delete { table: *table, key },
        }))
    }
}

/// Counts a transaction's conflicts.
#[derive(Default)]
pub(crate) struct Attempts {
    conflicts: u32,
}

impl Attempts {
    /// Ends an attempt, and says whether its result stands. If not, it is time for the next.
    pub async fn settle(&mut self, transaction: &Transaction, succeeded: bool) -> Result<bool> {
        match transaction.commit(succeeded).await {
            Err(error) if error.kind() == ErrorKind::Conflict => self.conflicts += 1,
            other => return other.map(|()| true),
        }
        if self.conflicts >= transaction.client.router.options().transaction_attempts {
            let message = format!(
                "the transaction met a conflict in each of {} attempts; \
                 run it as a function, which the server never starves",
                self.conflicts
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        backoff::pause(self.conflicts, LONGEST_PAUSE).await;
        Ok(false)
    }
}
