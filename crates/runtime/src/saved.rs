//! Extensions as records. Each change is one transaction, and a source is stored once, however many
//! tenants have pushed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_protocol::{Error, ErrorKind};
use tenon_store::{Store, Table, TenantId, Transaction};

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
        let saved = listing(tx, tenant)?.into_iter().map(|(name, entry)| {
            let Code { file_name, source, .. } = code(tx, &entry.digest)?;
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

/// The present version of an extension.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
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

#[derive(Default, Serialize, Deserialize)]
struct Listing(BTreeMap<String, Entry>);

impl Reserved for Listing {
    const TABLE: Table = Table::new(2);
    const FORMAT: u8 = 1;
}

impl Reserved for Code {
    const TABLE: Table = Table::new(3);
    const FORMAT: u8 = 1;
}

/// How many extensions have one source. Its [`Code`] goes with the last.
#[derive(Default, Serialize, Deserialize)]
struct Uses(u64);

impl Reserved for Uses {
    const TABLE: Table = Table::new(4);
    const FORMAT: u8 = 1;
}

/// Where one tenant's extensions are saved.
pub struct Shelf {
    pub store: Store,
    pub tenant: TenantId,
}

impl Shelf {
    pub fn entries(&self) -> Result<BTreeMap<String, Entry>, Error> {
        transact(&self.store, |tx| listing(tx, self.tenant))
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

    /// Changes the entry of an extension, but not its source.
    pub fn update(&self, name: &str, entry: Entry) -> Result<(), Error> {
        self.change(|_, entries| {
            entries.get_mut(name).into_iter().for_each(|old| *old = entry);
            Ok(())
        })
    }

    /// Saves an extension, in place of any with its name.
    pub fn put(&self, name: &str, entry: Entry, code: &Code) -> Result<(), Error> {
        if self.store.tenant(self.tenant).is_none() {
            return Err(store_error(tenon_store::Error::TenantRemoved));
        }
        self.change(|tx, entries| {
            let Uses(uses) = read(tx, &entry.digest)?.unwrap_or_default();
            write(tx, &entry.digest, &Uses(uses + 1))?;
            write(tx, &entry.digest, code)?;
            entries.insert(name.to_owned(), entry).map_or(Ok(()), |old| release(tx, old))
        })
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.change(|tx, entries| entries.remove(name).map_or(Ok(()), |old| release(tx, old)))
    }

    pub fn clear(&self) -> Result<(), Error> {
        self.change(|tx, all| std::mem::take(all).into_values().try_for_each(|it| release(tx, it)))
    }

    fn change(
        &self,
        edit: impl Fn(&mut Transaction, &mut BTreeMap<String, Entry>) -> Result<(), Failure>,
    ) -> Result<(), Error> {
        let key = self.tenant.0.to_be_bytes();
        transact(&self.store, |tx| {
            let mut entries = listing(tx, self.tenant)?;
            edit(tx, &mut entries)?;
            match entries.is_empty() {
                true => Ok(tx.delete(Listing::TABLE, key).map(drop)?),
                false => write(tx, &key, &Listing(entries)),
            }
        })
    }
}

/// An [`Error`] that a transaction can end with.
struct Failure(Error);

impl From<tenon_store::Error> for Failure {
    fn from(error: tenon_store::Error) -> Self {
        Self(store_error(error))
    }
}

fn transact<T>(
    store: &Store,
    body: impl FnMut(&mut Transaction) -> Result<T, Failure>,
) -> Result<T, Error> {
    store.reserved().transaction(body).map_err(|Failure(error)| error)
}

fn read<T: Reserved>(tx: &mut Transaction, key: &[u8]) -> Result<Option<T>, Failure> {
    tx.get(T::TABLE, key)?.map(|value| T::decode(&value)).transpose().map_err(Failure)
}

fn write<T: Reserved>(tx: &mut Transaction, key: &[u8], record: &T) -> Result<(), Failure> {
    Ok(tx.put(T::TABLE, key, record.encode())?)
}

fn listing(tx: &mut Transaction, tenant: TenantId) -> Result<BTreeMap<String, Entry>, Failure> {
    Ok(read::<Listing>(tx, &tenant.0.to_be_bytes())?.unwrap_or_default().0)
}

fn code(tx: &mut Transaction, digest: &Digest) -> Result<Code, Failure> {
    let missing = || Error::new(ErrorKind::Unavailable, "the store lacks an extension's source");
    read(tx, digest)?.ok_or_else(missing).map_err(Failure)
}

fn release(tx: &mut Transaction, Entry { digest, .. }: Entry) -> Result<(), Failure> {
    if let Some(Uses(uses @ 2..)) = read(tx, &digest)? {
        return write(tx, &digest, &Uses(uses - 1));
    }
    tx.delete(Uses::TABLE, digest)?;
    tx.delete(Code::TABLE, digest)?;
    Ok(())
}
