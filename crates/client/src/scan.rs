//! Scans: the records of a table or of a tenant, a page at a time.

use crate::pages::Walk;
use crate::{Client, FromValue, Page, Result, Slots, Table, ValueReader};

const PAGE_RECORDS: u32 = 1024;

/// A record with all that a put needs to make it again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The table that holds it.
    pub table: Table,
    /// Its key.
    pub key: Vec<u8>,
    /// The stored bytes.
    pub value: Vec<u8>,
    /// When it becomes absent, in milliseconds since the Unix epoch by the server's clock.
    pub expires_at_ms: Option<u64>,
}

impl FromValue for Entry {
    fn read(input: &mut ValueReader) -> Result<Self> {
        let (key, value, table, expires_at_ms) = FromValue::read(input)?;
        Ok(Self { table: Table::new(table), key, value, expires_at_ms })
    }
}

impl FromValue for Page<Entry> {
    fn read(input: &mut ValueReader) -> Result<Self> {
        FromValue::read(input).map(|(next_cursor, items)| Self { items, next_cursor })
    }
}

/// Walks records in no order, and meets each key that is present throughout exactly once.
#[derive(Debug)]
#[must_use = "a scan reads nothing until `next` is called"]
pub struct Scan<T> {
    client: Client,
    walk: Walk,
    items: std::vec::IntoIter<T>,
    /// The slots that are left, each set with its cursor. One is split when no node owns all of it.
    parts: Vec<(Slots, u64)>,
}

impl Client {
    /// Walks this handle's table, giving each key with its value.
    pub fn scan(&self) -> Scan<(Vec<u8>, Vec<u8>)> {
        Scan::new(self.clone(), Some(self.table), true)
    }

    /// Walks this handle's table, giving each key.
    pub fn scan_keys(&self) -> Scan<Vec<u8>> {
        Scan::new(self.clone(), Some(self.table), false)
    }

    /// Walks all of the tenant's tables, whichever this handle is for.
    pub fn scan_all(&self) -> Scan<Entry> {
        Scan::new(self.clone(), None, true)
    }
}

impl<T> Scan<T> {
    fn new(client: Client, table: Option<Table>, with_values: bool) -> Self {
        let walk = Walk { table, with_values, limit: PAGE_RECORDS };
        Self { client, walk, items: Vec::new().into_iter(), parts: vec![(Slots::all(), 0)] }
    }

    /// The next item, if the last page still has one.
    pub(crate) fn next_at_hand(&mut self) -> Option<T> {
        self.items.next()
    }
}

impl<T> Scan<T>
where
    Page<T>: FromValue,
{
    /// The next item, or `None` at the end. After an error, it goes on from where it was.
    pub async fn next(&mut self) -> Result<Option<T>> {
        while self.items.len() == 0 && !self.parts.is_empty() {
            let (page, read) = self.walk.take_page(&self.client, &mut self.parts).await?;
            self.parts.extend(page.next_cursor.map(|cursor| (read, cursor)));
            self.items = page.items.into_iter();
        }
        Ok(self.next_at_hand())
    }
}
