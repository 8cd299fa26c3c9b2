//! Scans a table, by cursor or as an iterator.

use crate::scan::Scanned;
use crate::{Cursor, Error, ReadBuf, Result, Table, Tenant};

/// Some records of a table, as they were at one instant.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Each record's key and value. There may be none before the end.
    pub records: Vec<(Vec<u8>, ReadBuf)>,
    /// Where the scan goes on, or `None` at its end.
    pub next: Option<Cursor>,
}

impl Page {
    pub(super) fn new(scanned: Scanned) -> Result<Self> {
        scanned.failures.into_iter().next().map_or(Ok(()), Err)?;
        let records = scanned.records.into_iter().map(|record| (record.key().into(), record));
        Ok(Self { records: records.collect(), next: scanned.next })
    }
}

impl Tenant {
    /// Reads up to about `limit` records of `table`. Start at [`Cursor::START`].
    ///
    /// A whole scan has no order, and returns each key that is present throughout exactly once.
    pub fn scan(&self, table: Table, cursor: Cursor, limit: usize) -> Result<Page> {
        self.transaction(|tx| Page::new(tx.scan(Some(table), cursor, limit)))
    }

    /// A whole [`scan`](Self::scan) of `table`, record by record.
    pub fn iter(&self, table: Table) -> Iter {
        let records = Vec::new().into_iter();
        Iter { tenant: self.clone(), table, records, next: Some(Cursor::START) }
    }

    /// A whole [`scan`](Self::scan) of all tables: `visit` gets each record's table, key and value.
    pub fn for_each_record<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Table, &[u8], &ReadBuf) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_each_page(|page| {
            page.failures.into_iter().next().map_or(Ok(()), Err)?;
            page.records.iter().try_for_each(|record| visit(record.table(), record.key(), record))
        })
    }

    /// The same, but it goes past damaged records, and returns how many there were.
    pub(crate) fn for_each_whole_record(
        &self,
        mut visit: impl FnMut(&ReadBuf) -> Result<()>,
    ) -> Result<u64> {
        let mut damaged = 0;
        self.for_each_page(|page| {
            damaged += page.failures.len() as u64;
            page.failures
                .into_iter()
                .find(|it| !matches!(it, Error::Damaged(_)))
                .map_or(Ok(()), Err)?;
            page.records.iter().try_for_each(&mut visit)
        })?;
        Ok(damaged)
    }

    fn for_each_page<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Scanned) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut next = Some(Cursor::START);
        while let Some(cursor) = next {
            let page = self.transaction(|tx| Ok::<_, Error>(tx.scan(None, cursor, usize::MAX)))?;
            next = page.next;
            visit(page)?;
        }
        Ok(())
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
