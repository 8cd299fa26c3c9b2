//! Runs a native operation on records as a transaction, and encodes its result.

use std::task::Waker;
use std::time::Duration;

use arrayvec::ArrayVec;
use tenon_dispatch::Next;
use tenon_protocol::{
    Error, ErrorKind, Expiry, List, Operation, Request, Sink, Slots, Step, Steps, limits, reply,
    tag,
};
use tenon_runtime::store_error;
use tenon_store::engine::{Abort, Change, Key, NEVER, PREFETCH_KEYS, Scanned, Seen, Turn, Txn};
use tenon_store::{Cursor, Table, Tenant, Version};

use crate::meter;

/// A request that conflicts this often in a row gives up its slice.
const ATTEMPTS_PER_SLICE: usize = 4;

/// Makes attempts until one ends the request, whose reply is then in `out`, or the slice.
pub fn transact(
    mut encoded: &[u8],
    tenant: &Tenant,
    txn: &mut Txn,
    (turn, waker): (&Turn, &Waker),
    out: &mut Vec<u8>,
) -> Next {
    let request = Request::decode(&mut encoded).expect("it was decoded before");
    let start = out.len();
    for _ in 0..ATTEMPTS_PER_SLICE {
        if txn.begin(tenant, waker).is_pending() {
            return Next::Wait;
        }
        let reply = reply::begin(out, request.id);
        let ended = match (Attempt { tenant, txn, turn, out }).apply(request.operation) {
            Ok(()) => txn.commit(tenant, turn).map(Ok),
            Err(Failure(error)) => txn.abort(tenant, turn).map(|()| Err(error)),
        };
        let error = match ended {
            Ok(Ok(version)) => {
                if let Operation::Put { .. } = request.operation {
                    encode_uint(out, version.0);
                }
                reply.finish(out);
                return Next::Done;
            }
            Ok(Err(error)) => Some(error),
            Err(Abort::Failed(error)) => Some(store_error(error)),
            Err(Abort::Retry) => None,
        };
        out.truncate(start);
        if let Some(error) = error {
            meter::encode_error(out, request.id, &error);
            return Next::Done;
        }
    }
    Next::Insist
}

/// Lets `?` take a store's error.
struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<tenon_store::Error> for Failure {
    fn from(error: tenon_store::Error) -> Self {
        Self(store_error(error))
    }
}

struct Attempt<'a> {
    tenant: &'a Tenant,
    txn: &'a mut Txn,
    turn: &'a Turn,
    out: &'a mut Vec<u8>,
}

impl Attempt<'_> {
    /// Encodes the result, but for a put's version, which only the commit knows.
    fn apply(&mut self, operation: Operation) -> Result<(), Failure> {
        let (tenant, turn) = (self.tenant, self.turn);
        match operation {
            Operation::Get { table, key } => {
                let encode =
                    |seen: Option<Seen>| encode_bytes(self.out, seen.as_ref().map(Seen::value));
                self.txn.get(tenant, &tenant.key(store_table(table), key)?, turn, encode)?;
            }
            Operation::GetRecord { table, key } => {
                self.txn.get(tenant, &self.key(table, key)?, turn, |seen| {
                    encode_record(self.out, seen)
                })?;
            }
            Operation::GetMany { table, keys } => self.get_many(table, keys)?,
            Operation::Put { table, key, value, expiry, if_version } => {
                let change = Change::put(self.key(table, key)?, value, self.expires_at_ms(expiry))?;
                self.txn.write_if(tenant, &change, if_version.map(Version), turn)?;
            }
            Operation::Delete { table, key } => {
                let was_present = self.txn.take(tenant, &self.key(table, key)?, turn)?;
                self.out.scalar(tag::BOOL, [was_present.into()]);
            }
            Operation::Increment { table, key, delta } => {
                let sum = self.txn.increment(tenant, &self.key(table, key)?, delta, turn)?;
                self.out.scalar(tag::INT, sum.to_le_bytes());
            }
            Operation::Expire { table, key, expiry } => {
                let (key, expires_at_ms) = (self.key(table, key)?, self.expires_at_ms(expiry));
                let is_present = self.txn.expire(tenant, &key, expires_at_ms, turn)?;
                self.out.scalar(tag::BOOL, [is_present.into()]);
            }
            Operation::Scan { table, slots, cursor, limit, with_values } => {
                let slots = Slots::from_bytes(slots)
                    .map_err(|it| Error::new(ErrorKind::Invalid, it.to_string()))?;
                let slots = if slots.is_empty() { Slots::all() } else { slots };
                self.scan((table.map(store_table), &slots), cursor, limit as usize, with_values)?;
            }
            Operation::Commit { steps } => self.take_steps(steps)?,
            Operation::Call { .. } => unreachable!("the runtime runs calls"),
        }
        Ok(())
    }

    fn get_many(&mut self, table: tenon_protocol::Table, mut keys: List) -> Result<(), Failure> {
        let start = self.out.len();
        self.out.start(tag::LIST, count_keys(keys)?);
        while !keys.as_bytes().is_empty() {
            let group = keys.by_ref().take(PREFETCH_KEYS).map(|key| self.key(table, key));
            let mut group: ArrayVec<_, PREFETCH_KEYS> = group.collect::<Result<_, _>>()?;
            self.tenant.prefetch(&mut group, false, self.turn);
            for key in &group {
                let encode =
                    |seen: Option<Seen>| encode_bytes(self.out, seen.as_ref().map(Seen::value));
                self.txn.get(self.tenant, key, self.turn, encode)?;
                check_size((self.out.len() - start).max(self.txn.memory_bytes()))?;
            }
        }
        Ok(())
    }

    fn scan(
        &mut self,
        (table, slots): (Option<Table>, &Slots),
        cursor: u64,
        limit: usize,
        with_values: bool,
    ) -> Result<(), Failure> {
        let cursor = u32::try_from(cursor).map(Cursor).map_err(|_| {
            Failure(Error::new(ErrorKind::Invalid, "that cursor is from no scan; start at 0"))
        })?;
        let Scanned { records, next, failures, .. } =
            self.txn.scan_slots(self.tenant, (table, Some(slots)), cursor, limit, self.turn);
        failures.into_iter().next().map_or(Ok(()), Err)?;
        let start = self.out.len();
        self.out.start(tag::LIST, 2);
        encode_optional(self.out, next.map(|next| next.0.into()));
        self.out.start(tag::LIST, records.len());
        for record in records {
            self.out.start(tag::LIST, if table.is_some() { 2 } else { 4 });
            self.out.string(tag::BYTES, record.key());
            encode_bytes(self.out, with_values.then_some(&record));
            if table.is_none() {
                encode_uint(self.out, record.table().number().into());
                encode_optional(self.out, record.expires_at());
            }
            check_size(self.out.len() - start)?;
        }
        Ok(())
    }

    fn take_steps(&mut self, steps: Steps) -> Result<(), Failure> {
        count_keys(steps)?;
        for step in steps {
            match step {
                Step::Check { table, key, version } => {
                    self.txn.check(
                        self.tenant,
                        &self.key(table, key)?,
                        Version(version),
                        self.turn,
                    )?;
                }
                Step::Put { table, key, value, expiry } => {
                    let change =
                        Change::put(self.key(table, key)?, value, self.expires_at_ms(expiry))?;
                    self.txn.write(&change);
                }
                Step::Delete { table, key } => {
                    self.txn.write(&Change::delete(self.key(table, key)?))
                }
            }
            check_size(self.txn.memory_bytes() / 2)?;
        }
        self.out.scalar(tag::UNIT, []);
        Ok(())
    }

    fn key<'k>(&self, table: tenon_protocol::Table, key: &'k [u8]) -> tenon_store::Result<Key<'k>> {
        self.tenant.key(store_table(table), key)
    }

    fn expires_at_ms(&self, expiry: Expiry) -> u64 {
        self.tenant.expires_at_ms(store_expiry(expiry))
    }
}

pub fn count_keys(keys: impl Iterator) -> Result<usize, Error> {
    Some(keys.take(limits::KEYS + 1).count()).filter(|count| *count <= limits::KEYS).ok_or_else(
        || {
            let message =
                format!("a request may name {} keys; split it, or use a call", limits::KEYS);
            Error::new(ErrorKind::Limit, message)
        },
    )
}

#[inline]
pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes <= limits::REQUEST_BYTES {
        return Ok(());
    }
    let limit = limits::REQUEST_BYTES >> 20;
    let message =
        format!("the request's records pass the limit of {limit} MiB; ask for fewer at once");
    Err(Error::new(ErrorKind::Limit, message))
}

#[inline]
pub fn store_table(table: tenon_protocol::Table) -> Table {
    Table::new(table.number())
}

#[inline]
pub fn store_expiry(expiry: Expiry) -> tenon_store::Expiry {
    match expiry {
        Expiry::Never => tenon_store::Expiry::Never,
        Expiry::AtMs(unix_ms) => tenon_store::Expiry::AtMs(unix_ms),
        Expiry::AfterMs(delay_ms) => tenon_store::Expiry::After(Duration::from_millis(delay_ms)),
    }
}

fn encode_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => out.string(tag::BYTES, bytes),
        None => out.scalar(tag::NONE, []),
    }
}

#[inline]
pub fn encode_uint(out: &mut Vec<u8>, number: u64) {
    out.scalar(tag::UINT, number.to_le_bytes());
}

fn encode_record(out: &mut Vec<u8>, seen: Option<Seen>) {
    let Some((value, expires_at_ms, version)) = seen.as_ref().map(Seen::parts) else {
        return out.scalar(tag::NONE, []);
    };
    out.start(tag::LIST, 3);
    out.string(tag::BYTES, value);
    encode_uint(out, version.0);
    encode_optional(out, Some(expires_at_ms).filter(|at_ms| *at_ms != NEVER));
}

fn encode_optional(out: &mut Vec<u8>, number: Option<u64>) {
    match number {
        Some(number) => encode_uint(out, number),
        None => out.scalar(tag::NONE, []),
    }
}
