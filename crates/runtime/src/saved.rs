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
        let saved = listing(tx, tenant)?.into_iter().map(|(name, history)| {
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

/// The versions of an extension that are kept.
#[derive(Clone, Serialize, Deserialize)]
pub struct History {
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

#[derive(Default, Serialize, Deserialize)]
struct Listing(BTreeMap<String, History>);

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
pub struct Shelf {
    pub store: Store,
    pub tenant: TenantId,
}

impl Shelf {
    pub fn entries(&self) -> Result<BTreeMap<String, History>, Error> {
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

    /// Saves an extension, in place of any with its name. `code` is that of its present version,
    /// unless that was saved before.
    pub fn put(&self, name: &str, history: &History, code: Option<&Code>) -> Result<(), Error> {
        if self.store.tenant(self.tenant).is_none() {
            return Err(store_error(tenon_store::Error::TenantRemoved));
        }
        self.change(|tx, all| {
            for Entry { digest, .. } in history.entries() {
                let Uses(uses) = read(tx, digest)?.unwrap_or_default();
                write(tx, digest, &Uses(uses + 1))?;
            }
            code.map_or(Ok(()), |code| write(tx, &history.present.digest, code))?;
            release(tx, all.insert(name.to_owned(), history.clone()))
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

fn listing(tx: &mut Transaction, tenant: TenantId) -> Result<BTreeMap<String, History>, Failure> {
    Ok(read::<Listing>(tx, &tenant.0.to_be_bytes())?.unwrap_or_default().0)
}

fn code(tx: &mut Transaction, digest: &Digest) -> Result<Code, Failure> {
    let missing = || Error::new(ErrorKind::Unavailable, "the store lacks an extension's source");
    read(tx, digest)?.ok_or_else(missing).map_err(Failure)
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
