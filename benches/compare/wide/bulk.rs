//! Single requests and loops that touch many records, each at two sizes.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use tenon_client::blocking::Client;
use tenon_store::{Options, Store, Table, Tenant};

use super::{COLUMNS, print_times, time};
use crate::lab::{Kind, Lab};
use crate::process::free_address;
use crate::table::print_columns;

const VALUE: [u8; 100] = [7; 100];
const T: Table = Table::DEFAULT;

/// The keys of one transaction while records are loaded, and the records in a page of a scan.
const CHUNK: usize = 1000;

/// One interface to one tenant.
trait Way {
    /// As one transaction.
    fn write(&self, keys: &[String]) -> Result<()>;
    /// The same. These two return how many whole values they have found.
    fn read(&self, keys: &[String]) -> Result<usize>;
    fn scan(&self) -> Result<usize>;
    /// Leaves it with an empty tenant.
    fn wipe(&self) -> Result<()>;
}

pub fn bulk(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS);
    let door = free_address()?;
    let (tenon, valkey) =
        (lab.start_one_worker(&format!("--resp {door}"))?, lab.start(Kind::Valkey)?);
    let (store, operator) = (Store::open(Options::default())?, tenon.operator()?);
    let embedded = Embedded(store.create_tenant()?.into(), store);
    let native = Native(operator.sign_in(&operator.create_tenant(NAME)?)?.into(), operator);
    let door = Redis::open(&format!(":{}@{door}", tenon.url("default")?.token.0))?;
    let ways: [&dyn Way; 4] = [&embedded, &native, &door, &Redis::open(&valkey.address)?];
    let row = |name: String,
               prepare: &dyn Fn(&dyn Way) -> Result<()>,
               work: &dyn Fn(&dyn Way) -> Result<()>| {
        let secs = ways.iter().map(|way| time(|| prepare(*way), || work(*way)));
        secs.collect::<Result<Vec<_>>>().map(|secs| print_times(&name, &secs, 2))
    };
    let keys: Vec<_> =
        (0..lab.shrunk(1_000_000)).map(|number| format!("key:{number:026}")).collect();
    let is_all = |found: usize, keys: &[String]| {
        ensure!(found == keys.len(), "wrong reply: {found} values, not {}", keys.len());
        Ok(())
    };
    for keys in [1000, 10_000].map(|count| &keys[..count.min(keys.len())]) {
        let count = keys.len();
        row(format!("a transaction that writes {count} keys"), &|_| Ok(()), &|way| {
            way.write(keys)
        })?;
        row(format!("one that reads {count}"), &|_| Ok(()), &|way| is_all(way.read(keys)?, keys))?;
    }
    for keys in [&keys[..keys.len() / 10], &keys[..]] {
        let fill = |way: &dyn Way| keys.chunks(CHUNK).try_for_each(|some| way.write(some));
        row(format!("deleting a tenant of {} records", keys.len()), &fill, &|way| way.wipe())?;
        ways.into_iter().try_for_each(fill)?;
        row(format!("scanning {} records", keys.len()), &|_| Ok(()), &|way| {
            is_all(way.scan()?, keys)
        })?;
    }
    Ok(())
}

fn whole<V: AsRef<[u8]>>(values: impl IntoIterator<Item = Option<V>>) -> usize {
    values.into_iter().flatten().filter(|value| value.as_ref() == VALUE).count()
}

struct Embedded(RefCell<Tenant>, Store);

impl Way for Embedded {
    fn write(&self, keys: &[String]) -> Result<()> {
        Ok(self
            .0
            .borrow()
            .transaction(|tx| keys.iter().try_for_each(|key| tx.put(T, key, VALUE)))?)
    }

    fn read(&self, keys: &[String]) -> Result<usize> {
        Ok(whole(self.0.borrow().get_many(T, keys)?))
    }

    fn scan(&self) -> Result<usize> {
        Ok(whole(self.0.borrow().iter(T).map(|record| record.ok().map(|(_, value)| value))))
    }

    fn wipe(&self) -> Result<()> {
        Ok(self.1.remove_tenant(self.0.replace(self.1.create_tenant()?).id())?)
    }
}

const NAME: &str = "bulk";

/// The tenant's client, and the operator's.
struct Native(RefCell<Client>, Client);

impl Way for Native {
    fn write(&self, keys: &[String]) -> Result<()> {
        self.0.borrow().transaction(|tx| {
            keys.iter().for_each(|key| tx.put(key, VALUE));
            Ok(())
        })
    }

    fn read(&self, keys: &[String]) -> Result<usize> {
        Ok(whole(self.0.borrow().get_many(keys)?))
    }

    fn scan(&self) -> Result<usize> {
        Ok(whole(self.0.borrow().scan().map(|record| record.ok().map(|(_, value)| value))))
    }

    fn wipe(&self) -> Result<()> {
        self.1.delete_tenant(NAME)?;
        self.0.replace(self.1.sign_in(&self.1.create_tenant(NAME)?)?);
        Ok(())
    }
}

/// A stock client, on the door or on Valkey.
struct Redis(RefCell<redis::Connection>);

impl Redis {
    fn open(address: &str) -> Result<Self> {
        Ok(Self(redis::Client::open(format!("redis://{address}"))?.get_connection()?.into()))
    }
}

impl Way for Redis {
    fn write(&self, keys: &[String]) -> Result<()> {
        let mut pipeline = redis::pipe();
        keys.iter().for_each(|key| _ = pipeline.set(key, &VALUE[..]));
        Ok(pipeline.atomic().exec(&mut *self.0.borrow_mut())?)
    }

    fn read(&self, keys: &[String]) -> Result<usize> {
        let values: Vec<Option<Vec<u8>>> =
            redis::cmd("MGET").arg(keys).query(&mut *self.0.borrow_mut())?;
        Ok(whole(values))
    }

    fn scan(&self) -> Result<usize> {
        let (mut cursor, mut found) = (0, 0);
        loop {
            let mut scan = redis::cmd("SCAN");
            let (next, keys): (u64, Vec<String>) =
                scan.arg(cursor).arg("COUNT").arg(CHUNK).query(&mut *self.0.borrow_mut())?;
            (cursor, found) = (next, found + if keys.is_empty() { 0 } else { self.read(&keys)? });
            if cursor == 0 {
                return Ok(found);
            }
        }
    }

    fn wipe(&self) -> Result<()> {
        Ok(redis::cmd("FLUSHALL").arg("SYNC").exec(&mut *self.0.borrow_mut())?)
    }
}
