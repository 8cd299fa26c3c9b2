//! Scans: the records of a table or of a tenant, a page at a time.

use tenon_protocol::Operation;

use crate::{Client, FromValue, Result, Table, ValueReader};

const PAGE_RECORDS: u32 = 1024;

/// One page of a scan. It may be empty before the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    /// Keys, or keys with their values.
    pub items: Vec<T>,
    /// Where the next page starts, or `None` at the end.
    pub next_cursor: Option<u64>,
}

impl FromValue for Page<(Vec<u8>, Vec<u8>)> {
    fn read(input: &mut ValueReader) -> Result<Self> {
        let (next_cursor, items) = FromValue::read(input)?;
        Ok(Self { items, next_cursor })
    }
}

impl FromValue for Page<Vec<u8>> {
    fn read(input: &mut ValueReader) -> Result<Self> {
        let (next_cursor, pairs): (_, Vec<(_, Option<Vec<u8>>)>) = FromValue::read(input)?;
        Ok(Self { items: pairs.into_iter().map(|(key, _)| key).collect(), next_cursor })
    }
}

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

/// Walks records in no order, and meets every key that is present throughout.
#[derive(Debug)]
#[must_use = "a scan reads nothing until `next` is called"]
pub struct Scan<T> {
    client: Client,
    /// `None` stands for all.
    table: Option<Table>,
    with_values: bool,
    items: std::vec::IntoIter<T>,
    cursor: Option<u64>,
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
        Self { client, table, with_values, items: Vec::new().into_iter(), cursor: Some(0) }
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
        while let (0, Some(cursor)) = (self.items.len(), self.cursor) {
            let (table, with_values) = (self.table, self.with_values);
            let scan =
                Operation::Scan { table, slots: &[], cursor, limit: PAGE_RECORDS, with_values };
            let page: Page<T> = self.client.request(scan).await?;
            (self.items, self.cursor) = (page.items.into_iter(), page.next_cursor);
        }
        Ok(self.next_at_hand())
    }
}
