//! Scans a table, by cursor or as an iterator.

use crate::turn::with_turn;
use crate::{Cursor, ReadBuf, Result, Table, Tenant};

/// Some records of a table, as they were at one instant.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Each record's key and value. There may be none before the end.
    pub records: Vec<(Vec<u8>, ReadBuf)>,
    /// Where the scan goes on, or `None` at its end.
    pub next: Option<Cursor>,
}

impl Tenant {
    /// Reads up to about `limit` records of `table`. Start at [`Cursor::START`].
    ///
    /// A whole scan has no order, and returns each key that is present throughout exactly once.
    pub fn scan(&self, table: Table, cursor: Cursor, limit: usize) -> Result<Page> {
        with_turn(|turn| {
            let (records, next) = self.read_page(table, cursor, (limit, u64::MAX), turn)?;
            let records = records.into_iter().map(|it| (it.key().into(), self.read_buf(it, turn)));
            Ok(Page { records: records.collect(), next })
        })
    }

    /// A whole [`scan`](Self::scan) of `table`, record by record.
    pub fn iter(&self, table: Table) -> Iter {
        let records = Vec::new().into_iter();
        Iter { tenant: self.clone(), table, records, next: Some(Cursor::START) }
    }
}

/// The keys and values of a table. It ends after an error.
#[derive(Debug)]
pub struct Iter {
    tenant: Tenant,
    table: Table,
    records: std::vec::IntoIter<(Vec<u8>, ReadBuf)>,
    next: Option<Cursor>,
}

impl Iterator for Iter {
    type Item = Result<(Vec<u8>, ReadBuf)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(record) = self.records.next() {
                return Some(Ok(record));
            }
            match self.tenant.scan(self.table, self.next.take()?, usize::MAX) {
                Ok(page) => (self.records, self.next) = (page.records.into_iter(), page.next),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
