//! The catalog as it is copied: one entry for each name, and the edition of the whole.

use serde::{Deserialize, Serialize};
use tenon_protocol::Error;
use tenon_runtime::Reserved;
use tenon_runtime::saved::{Listing, read, transact, write};
use tenon_store::{Store, Table};

use crate::tenants::TenantRecord;

/// A page of entries ends with the one that brings it to this many versions of extensions.
const PAGE_VERSIONS: usize = 16 << 10;

/// How recent a copy of the catalog is. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    /// The map's revision at which its owner became that.
    pub since: u64,
    /// When the owner began its journal, in milliseconds since the Unix epoch.
    pub began_ms: u64,
    /// How many changes that had noted.
    pub serial: u64,
}

impl Reserved for Edition {
    const TABLE: Table = Table::new(6);
    const FORMAT: u8 = 1;
}

impl Edition {
    const KEY: &[u8] = b"edition";

    /// That of the owner's own store, whatever it changes.
    pub fn original(since: u64) -> Self {
        Self { since, began_ms: u64::MAX, serial: u64::MAX }
    }

    pub fn of(store: &Store) -> Result<Self, Error> {
        transact(store, |tx| Ok(read(tx, Self::KEY)?.unwrap_or_default()))
    }

    /// How many changes it has that `other` lacks, unless they are of different journals or it has fewer.
    pub fn lead_over(self, other: Self) -> Option<u64> {
        let is_same_journal = (self.since, self.began_ms) == (other.since, other.began_ms);
        self.serial.checked_sub(other.serial).filter(|_| is_same_journal)
    }
}

/// All that the catalog has under one name, but for code.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// None if there is no such tenant.
    pub record: Option<TenantRecord>,
    pub listing: Listing,
}

impl Entry {
    /// Those of the first few `names`, and at least of one, at one instant.
    pub fn read_page(store: &Store, names: &[String]) -> Result<Vec<Self>, Error> {
        transact(store, |tx| {
            let (mut page, mut versions) = (Vec::new(), 0);
            for name in names {
                let record: Option<TenantRecord> = read(tx, name.as_bytes())?;
                let listing = record.as_ref().map(|it| Listing::of(tx, it.id())).transpose()?;
                let entry =
                    Self { name: name.clone(), record, listing: listing.unwrap_or_default() };
                versions += entry.listing.digests().count();
                page.push(entry);
                if versions >= PAGE_VERSIONS {
                    break;
                }
            }
            Ok(page)
        })
    }

    /// Writes what differs, in one transaction.
    pub fn save_all(
        store: &Store,
        entries: &[Self],
        edition: Option<Edition>,
    ) -> Result<(), Error> {
        let none = Listing::default();
        transact(store, |tx| {
            let mut listings = Vec::new();
            for Self { name, record, listing } in entries {
                let old: Option<TenantRecord> = read(tx, name.as_bytes())?;
                let [old_id, id] = [&old, record].map(|it| it.as_ref().map(TenantRecord::id));
                listings.extend(old_id.filter(|_| old_id != id).map(|gone| (gone, &none)));
                listings.extend(id.map(|id| (id, listing)));
                match record {
                    _ if *record == old => {}
                    Some(record) => write(tx, name.as_bytes(), record)?,
                    None => _ = tx.delete(TenantRecord::TABLE, name)?,
                }
            }
            Listing::replace(tx, &listings)?;
            edition.map_or(Ok(()), |edition| write(tx, Edition::KEY, &edition))
        })
    }
}
