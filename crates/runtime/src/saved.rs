//! Extensions as records. Each change is one transaction, and a source is stored once, however many
//! tenants have pushed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_protocol::{Error, ErrorKind};
use tenon_store::{ReadBuf, Store, Table, TenantId, Transaction};

use crate::library::Code;
use crate::runtime::Digest;
use crate::{Reserved, store_error};

/// An extension as it was pushed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedExtension {
    /// Its name.
    pub name: String,
    /// The name that diagnostics and panics cite.
    pub file_name: String,
    /// Its Rust source.
    pub source: String,
}

/// The extensions that `store` holds for a tenant, by name, at one instant. It loads no code.
pub fn saved_extensions(store: &Store, tenant: TenantId) -> Result<Vec<SavedExtension>, Error> {
    transact(store, |tx| {
        let saved = Listing::of(tx, tenant)?.0.into_iter().map(|(name, history)| {
            let Code { file_name, source, .. } = code(tx, &history.present.digest)?;
            Ok(SavedExtension { name, file_name, source })
        });
        saved.collect()
    })
}

/// Deletes the extensions of tenants that `store` no longer has.
pub fn sweep_extensions(store: &Store) -> Result<(), Error> {
    for record in store.reserved().iter(Listing::TABLE) {
        let (key, _) = record.map_err(store_error)?;
        let tenant = key.try_into().ok().map(u32::from_be_bytes).map(TenantId);
        if let Some(tenant) = tenant.filter(|id| store.tenant(*id).is_none()) {
            Shelf { store: store.clone(), tenant }.clear()?;
        }
    }
    Ok(())
}

/// One version of an extension.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub version: u64,
    pub digest: Digest,
    /// These two are of its [`Code`], so that a start need not read that.
    pub abi_version: u32,
    pub stored_bytes: u64,
}

impl Entry {
    pub fn new(version: u64, digest: Digest, code: &Code) -> Self {
        Self { version, digest, abi_version: code.abi_version, stored_bytes: code.stored_bytes() }
    }
}

/// The versions of an extension that are kept.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    pub present: Entry,
    /// In the order in which they were last present. After a rollback, some are later than the present one.
    pub others: Vec<Entry>,
}

impl History {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.others.iter().chain([&self.present])
    }

    /// In rising order.
    pub fn versions(&self) -> Vec<u64> {
        let mut versions: Vec<_> = self.entries().map(|entry| entry.version).collect();
        versions.sort_unstable();
        versions
    }

    pub fn stored_bytes(&self) -> u64 {
        self.entries().map(|entry| entry.stored_bytes).sum()
    }

    /// The same versions and `present`, which is then the present one.
    pub fn with(&self, present: Entry) -> Self {
        let others = self.entries().filter(|it| it.version != present.version).copied().collect();
        Self { present, others }
    }
}

/// The extensions of one tenant, without their code.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing(BTreeMap<String, History>);

impl Listing {
    /// That of `tenant`.
    pub fn of(tx: &mut Transaction, tenant: TenantId) -> Result<Self, Failure> {
        Ok(read(tx, &tenant.0.to_be_bytes())?.unwrap_or_default())
    }

    /// Those of every version that is kept.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.0.values().flat_map(History::entries).map(|entry| entry.digest)
    }

    /// Saves listings that have come from another store. Their code must have been [saved](put_code).
    pub fn replace(tx: &mut Transaction, all: &[(TenantId, &Self)]) -> Result<(), Failure> {
        let mut gone = Vec::new();
        for &(tenant, new) in all {
            let old = Self::of(tx, tenant)?;
            if old != *new {
                new.0.values().try_for_each(|history| acquire(tx, history))?;
                new.save(tx, tenant)?;
                gone.extend(old.0.into_values());
            }
        }
        // Only now, since one tenant may have given up a source that a later one has taken up.
        release(tx, gone)
    }

    fn save(&self, tx: &mut Transaction, tenant: TenantId) -> Result<(), Failure> {
        let key = tenant.0.to_be_bytes();
        match self.0.is_empty() {
            true => Ok(tx.delete(Self::TABLE, key).map(drop)?),
            false => write(tx, &key, self),
        }
    }
}

/// The record of a source and what it was built into, to be [saved](put_code) in another store.
pub fn get_code(store: &Store, digest: &Digest) -> Result<Option<ReadBuf>, Error> {
    store.reserved().get(Code::TABLE, digest).map_err(store_error)
}

/// Saves such a record, ahead of a listing that has its source.
pub fn put_code(store: &Store, digest: &Digest, record: &[u8]) -> Result<(), Error> {
    store.reserved().put(Code::TABLE, digest, record).map(drop).map_err(store_error)
}

impl Reserved for Listing {
    const TABLE: Table = Table::new(2);
    const FORMAT: u8 = 2;
}

impl Reserved for Code {
    const TABLE: Table = Table::new(3);
    const FORMAT: u8 = 1;
}

/// How many versions of extensions have one source. Its [`Code`] goes with the last.
#[derive(Default, Serialize, Deserialize)]
struct Uses(u64);

impl Reserved for Uses {
    const TABLE: Table = Table::new(4);
    const FORMAT: u8 = 1;
}

/// Where one tenant's extensions are saved.
pub(crate) struct Shelf {
    pub store: Store,
    pub tenant: TenantId,
}

impl Shelf {
    pub fn entries(&self) -> Result<BTreeMap<String, History>, Error> {
        transact(&self.store, |tx| Ok(Listing::of(tx, self.tenant)?.0))
    }

    /// The code of a source, if any tenant has pushed that.
    pub fn code(&self, digest: &Digest) -> Result<Option<Code>, Error> {
        transact(&self.store, |tx| read(tx, digest))
    }

    /// The same for a source that this tenant has.
    pub fn needed_code(&self, digest: &Digest) -> Result<Code, Error> {
        transact(&self.store, |tx| code(tx, digest))
    }

    /// Saves what a source has been rebuilt into, if any tenant still has it.
    pub fn replace_code(&self, digest: &Digest, code: &Code) -> Result<(), Error> {
        transact(&self.store, |tx| {
            read::<Uses>(tx, digest)?.map_or(Ok(()), |_| write(tx, digest, code))
        })
    }

    /// Saves an extension, in place of any with its name. `code` is that of its present version,
    /// unless that was saved before.
    pub fn put(&self, name: &str, history: &History, code: Option<&Code>) -> Result<(), Error> {
        if self.store.tenant(self.tenant).is_none() {
            return Err(store_error(tenon_store::Error::TenantRemoved));
        }
        self.change(|tx, all| {
            acquire(tx, history)?;
            code.map_or(Ok(()), |code| write(tx, &history.present.digest, code))?;
            release(tx, all.insert(name.to_owned(), history.clone()))
        })
    }

    /// Notes that an extension's present version has been rebuilt for this version of the ABI.
    pub fn note_rebuilt(&self, name: &str, digest: &Digest) -> Result<(), Error> {
        self.change(|_, all| {
            if let Some(history) = all.get_mut(name).filter(|it| it.present.digest == *digest) {
                history.present.abi_version = tenon_sdk::abi::VERSION;
            }
            Ok(())
        })
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.change(|tx, all| release(tx, all.remove(name)))
    }

    pub fn clear(&self) -> Result<(), Error> {
        self.change(|tx, all| release(tx, std::mem::take(all).into_values()))
    }

    fn change(
        &self,
        edit: impl Fn(&mut Transaction, &mut BTreeMap<String, History>) -> Result<(), Failure>,
    ) -> Result<(), Error> {
        transact(&self.store, |tx| {
            let mut listing = Listing::of(tx, self.tenant)?;
            edit(tx, &mut listing.0)?;
            listing.save(tx, self.tenant)
        })
    }
}

/// An [`Error`] that a transaction can end with.
pub struct Failure(Error);

impl From<tenon_store::Error> for Failure {
    fn from(error: tenon_store::Error) -> Self {
        Self(store_error(error))
    }
}

/// Runs a transaction on the reserved tenant.
pub fn transact<T>(
    store: &Store,
    body: impl FnMut(&mut Transaction) -> Result<T, Failure>,
) -> Result<T, Error> {
    store.reserved().transaction(body).map_err(|Failure(error)| error)
}

/// Reads one of its records.
pub fn read<T: Reserved>(tx: &mut Transaction, key: &[u8]) -> Result<Option<T>, Failure> {
    tx.get(T::TABLE, key)?.map(|value| T::decode(&value)).transpose().map_err(Failure)
}

/// Writes one.
pub fn write<T: Reserved>(tx: &mut Transaction, key: &[u8], record: &T) -> Result<(), Failure> {
    Ok(tx.put(T::TABLE, key, record.encode())?)
}

fn code(tx: &mut Transaction, digest: &Digest) -> Result<Code, Failure> {
    let missing = || Error::new(ErrorKind::Unavailable, "the store lacks an extension's source");
    read(tx, digest)?.ok_or_else(missing).map_err(Failure)
}

fn acquire(tx: &mut Transaction, history: &History) -> Result<(), Failure> {
    history.entries().try_for_each(|Entry { digest, .. }| {
        let Uses(uses) = read(tx, digest)?.unwrap_or_default();
        write(tx, digest, &Uses(uses + 1))
    })
}

fn release(tx: &mut Transaction, gone: impl IntoIterator<Item = History>) -> Result<(), Failure> {
    for history in gone {
        for Entry { digest, .. } in history.entries() {
            match read(tx, digest)? {
                Some(Uses(uses @ 2..)) => write(tx, digest, &Uses(uses - 1))?,
                _ => [Uses::TABLE, Code::TABLE]
                    .into_iter()
                    .try_for_each(|it| tx.delete(it, digest).map(drop))?,
            }
        }
    }
    Ok(())
}
