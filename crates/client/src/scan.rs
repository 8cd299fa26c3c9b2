//! Scans: a table's records, a page at a time.

use tenon_protocol::Operation;

use crate::{Client, FromValue, Result, ValueReader};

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

/// Walks a table in no order, and meets every key that is present throughout.
#[derive(Debug)]
#[must_use = "a scan reads nothing until `next` is called"]
pub struct Scan<T> {
    client: Client,
    with_values: bool,
    items: std::vec::IntoIter<T>,
    cursor: Option<u64>,
}

impl Client {
    /// Walks this handle's table, giving each key with its value.
    pub fn scan(&self) -> Scan<(Vec<u8>, Vec<u8>)> {
        Scan::new(self.clone(), true)
    }

    /// Walks this handle's table, giving each key.
    pub fn scan_keys(&self) -> Scan<Vec<u8>> {
        Scan::new(self.clone(), false)
    }
}

impl<T> Scan<T> {
    fn new(client: Client, with_values: bool) -> Self {
        Self { client, with_values, items: Vec::new().into_iter(), cursor: Some(0) }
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
            let (table, with_values) = (self.client.table, self.with_values);
            let scan = Operation::Scan { table, cursor, limit: PAGE_RECORDS, with_values };
            let page: Page<T> = self.client.request(scan).await?;
            (self.items, self.cursor) = (page.items.into_iter(), page.next_cursor);
        }
        Ok(self.next_at_hand())
    }
}
