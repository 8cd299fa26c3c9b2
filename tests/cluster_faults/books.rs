//! What one tenant's application does, and what it may then see. Each step checks its own answer.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tenon_client::{Client, Error, Table};

const BALANCES: Table = Table::new(1);
const RECEIPTS: Table = Table::new(2);
const COUNTERS: Table = Table::new(3);
const BALLAST: Table = Table::new(4);

/// Money moves within a group. In a spread tenant each group has a tag, and so one slot.
const GROUPS: usize = 256;
const ACCOUNTS: usize = 4;

/// Together they are more than a node's memory.
const BALLAST_RECORDS: usize = 512;
const BALLAST_BYTES: usize = 64 << 10;

const LEDGER: &str = r#"
use tenon_sdk::prelude::*;

/// Moves `amount`, and counts on a receipt how often it has.
pub async fn transfer(db: &Db, receipt: &[u8], from: &[u8], to: &[u8], amount: i64) -> Result<()> {
    add(db, 1, from, -amount).await?;
    add(db, 2, receipt, 1).await?;
    add(db, 1, to, amount).await.map(|_| ())
}

pub async fn total(db: &Db, accounts: Args) -> Result<i64> {
    let mut total = 0;
    for account in accounts {
        total += number(db, Table::new(1), account).await?;
    }
    Ok(total)
}

pub async fn count(db: &Db, counter: &[u8]) -> Result<i64> {
    add(db, 3, counter, 1).await
}

async fn add(db: &Db, table: u32, key: &[u8], amount: i64) -> Result<i64> {
    let sum = number(db, Table::new(table), key).await? + amount;
    db.set(Table::new(table), key, sum.to_string());
    Ok(sum)
}

async fn number(db: &Db, table: Table, key: &[u8]) -> Result<i64> {
    Ok(match db.get(table, key).await {
        Some(record) => core::str::from_utf8(&record)?.parse()?,
        None => 0,
    })
}
"#;

pub struct Books {
    pub name: &'static str,
    client: Client,
    /// It has connections and routes of its own, so it may still ask a node that has been replaced.
    observer: Client,
    is_spread: bool,
    transfers: Mutex<Vec<Transfer>>,
    plain: [Mutex<Counter>; 4],
    keyed: [Mutex<i64>; 4],
    /// The generations that each record may have, where 0 is none. After a write whose outcome is
    /// unknown there are two, and the record is left alone.
    ballast: Mutex<Vec<Vec<u8>>>,
}

#[derive(Clone, Copy, Debug)]
struct Transfer {
    group: usize,
    from: usize,
    to: usize,
    amount: i64,
    /// None while that is unknown.
    has_run: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counter {
    seen: i64,
    /// The increments that may have taken effect since, or yet may.
    unknown: i64,
}

impl Books {
    pub async fn open(name: &'static str, url: &str, is_spread: bool) -> Result<Self, Error> {
        let (client, observer) = (Client::connect(url).await?, Client::connect(url).await?);
        client.push("ledger", "ledger.rs", LEDGER).await?;
        for first in (0..BALLAST_RECORDS).step_by(16) {
            let mut pipeline = client.table(BALLAST).pipeline();
            (first..first + 16).for_each(|at| _ = pipeline.put(at.to_string(), ballast(at, 1)));
            pipeline.run().await?.check()?;
        }
        let (transfers, plain, keyed) = Default::default();
        let ballast = Mutex::new(vec![vec![1]; BALLAST_RECORDS]);
        Ok(Self { name, client, observer, is_spread, transfers, plain, keyed, ballast })
    }

    pub async fn transfer(&self) -> Result<(), Error> {
        let [from, to] = [(); 2].map(|()| fastrand::usize(..ACCOUNTS));
        let (group, amount) = (fastrand::usize(..GROUPS), fastrand::i64(1..1_000_000));
        let id = {
            let mut transfers = self.transfers.lock().unwrap();
            transfers.push(Transfer { group, from, to, amount, has_run: None });
            transfers.len() - 1
        };
        let arguments = (self.key(group, id), self.key(group, from), self.key(group, to), amount);
        let outcome = self.client.call("ledger.transfer", arguments).await;
        self.transfers.lock().unwrap()[id].has_run = has_run(&outcome);
        outcome
    }

    pub async fn audit(&self) -> Result<(), Error> {
        let group = fastrand::usize(..GROUPS);
        let accounts: [_; ACCOUNTS] = std::array::from_fn(|account| self.key(group, account));
        let total: i64 = self.observer.call("ledger.total", accounts).await?;
        assert_eq!(total, 0, "{}: group {group} shows half a transfer", self.name);
        Ok(())
    }

    /// One task at a time may do this, and the same goes for the next two.
    pub async fn increment(&self) -> Result<(), Error> {
        let at = fastrand::usize(..self.plain.len());
        let (key, before) = (format!("plain{at}"), *self.plain[at].lock().unwrap());
        let outcome = self.client.table(COUNTERS).increment(&key, 1).await;
        let counter = &mut *self.plain[at].lock().unwrap();
        counter.unknown += i64::from(has_run(&outcome).is_none());
        let seen = outcome?;
        let others = seen - before.seen - 1;
        assert!(
            (0..=before.unknown).contains(&others),
            "{}: {key} is {seen} after {before:?}",
            self.name
        );
        *counter = Counter { seen, unknown: before.unknown - others };
        Ok(())
    }

    /// After an error, the next call for that counter has the same key.
    pub async fn count_once(&self, at: usize) -> Result<(), Error> {
        let at = at % self.keyed.len();
        let (key, next) = (format!("keyed{at}"), *self.keyed[at].lock().unwrap() + 1);
        let seen: i64 =
            self.client.call_once(format!("{key}-{next}"), "ledger.count", (&key,)).await?;
        assert_eq!(seen, next, "{}: {key}", self.name);
        *self.keyed[at].lock().unwrap() = next;
        Ok(())
    }

    /// Reads a record that is most likely cold, and sometimes replaces or deletes it.
    pub async fn touch_ballast(&self) -> Result<(), Error> {
        let (at, table) = (fastrand::usize(..BALLAST_RECORDS), self.client.table(BALLAST));
        let generations = self.check_ballast(at, table.get(at.to_string()).await?);
        if generations > 1 || fastrand::u8(..4) > 0 {
            return Ok(());
        }
        let new = if fastrand::u8(..4) == 0 { 0 } else { fastrand::u8(1..) };
        let outcome = match new {
            0 => table.delete(at.to_string()).await.map(drop),
            _ => table.put(at.to_string(), ballast(at, new)).await.map(drop),
        };
        let allowed = &mut self.ballast.lock().unwrap()[at];
        match has_run(&outcome) {
            Some(true) => *allowed = vec![new],
            Some(false) => {}
            None => allowed.push(new),
        }
        outcome
    }

    pub async fn look_for_stale(&self) -> Result<(), Error> {
        let at = fastrand::usize(..self.plain.len());
        let (key, least) = (format!("plain{at}"), self.plain[at].lock().unwrap().seen);
        let seen = self.observer.table(COUNTERS).get(&key).await?.map_or(0, number);
        assert!(seen >= least, "{}: {key} is {seen}, and {least} was acknowledged", self.name);
        Ok(())
    }

    /// Holds every record to what was acknowledged, once nothing else runs.
    pub async fn close(&self) -> Result<(), Error> {
        let mut receipts = self.numbers(RECEIPTS).await?;
        let mut balances = BTreeMap::<_, i64>::new();
        for (id, transfer) in self.transfers.lock().unwrap().iter().enumerate() {
            let times = receipts.remove(&self.key(transfer.group, id)).unwrap_or(0);
            let allowed = transfer.has_run.map_or(0..=1, |it| it.into()..=it.into());
            assert!(allowed.contains(&times), "{}: {transfer:?} ran {times} times", self.name);
            for (account, sign) in [(transfer.from, -1), (transfer.to, 1)].repeat(times as usize) {
                *balances.entry(self.key(transfer.group, account)).or_default() +=
                    sign * transfer.amount;
            }
        }
        assert_eq!(receipts, BTreeMap::new(), "{}", self.name);
        assert_eq!(self.numbers(BALANCES).await?, balances, "{}", self.name);

        for at in 0..self.keyed.len() {
            self.count_once(at).await?;
        }
        let counters = self.numbers(COUNTERS).await?;
        for (at, counter) in self.plain.iter().enumerate() {
            let (Counter { seen, unknown }, kept) =
                (*counter.lock().unwrap(), counters[&format!("plain{at}")]);
            assert!((seen..=seen + unknown).contains(&kept), "{}: {kept} after {seen}", self.name);
        }
        let mut records = self.records(BALLAST).await?;
        (0..BALLAST_RECORDS)
            .for_each(|at| _ = self.check_ballast(at, records.remove(&at.to_string())));
        Ok(())
    }

    /// Returns how many generations the record may have.
    fn check_ballast(&self, at: usize, found: Option<Vec<u8>>) -> usize {
        let allowed = &self.ballast.lock().unwrap()[at];
        let generation = found.as_ref().map_or(0, |value| value[0]);
        assert!(
            allowed.contains(&generation),
            "{}: {at} is of {generation}, not {allowed:?}",
            self.name
        );
        assert!(found.is_none_or(|value| value == ballast(at, generation)), "{}: {at}", self.name);
        allowed.len()
    }

    fn key(&self, group: usize, number: usize) -> String {
        if self.is_spread { format!("{{{group}}}{number}") } else { format!("{group}/{number}") }
    }

    async fn numbers(&self, table: Table) -> Result<BTreeMap<String, i64>, Error> {
        Ok(self
            .records(table)
            .await?
            .into_iter()
            .map(|(key, value)| (key, number(value)))
            .collect())
    }

    async fn records(&self, table: Table) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let (mut scan, mut records) = (self.client.table(table).scan(), BTreeMap::new());
        while let Some((key, value)) = scan.next().await? {
            let twice = records.insert(String::from_utf8(key).unwrap(), value).is_some();
            assert!(!twice, "{}: a scan has met a key twice", self.name);
        }
        Ok(records)
    }
}

fn has_run<T>(outcome: &Result<T, Error>) -> Option<bool> {
    match outcome {
        Err(error) if error.kind() == tenon_client::ErrorKind::OutcomeUnknown => None,
        outcome => Some(outcome.is_ok()),
    }
}

fn ballast(at: usize, generation: u8) -> Vec<u8> {
    [generation, at as u8, (at >> 8) as u8, 0].repeat(BALLAST_BYTES / 4)
}

fn number(value: Vec<u8>) -> i64 {
    String::from_utf8(value).unwrap().parse().unwrap()
}
