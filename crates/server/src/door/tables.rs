//! The commands about whole tables, as parts of a transaction: `KEYS`, `DBSIZE` and the flushes.

use std::ops::RangeInclusive;
use std::task::{Poll, Waker, ready};

use tenon_protocol::{Error, ErrorKind, List, limits};
use tenon_resp::{Command, Refusal, Verb};
use tenon_runtime::REPLIES;
use tenon_store::engine::{Turn, Walk};
use tenon_store::{Table, Tenant};

use super::keys::Matches;
use super::records::{Outcome, Records, is_word, leading, refusal};
use crate::transact::check_size;

/// Up to this size, `DBSIZE` looks at each record, and so leaves out all that have expired.
const SMALL_BYTES: u64 = 1 << 20;

/// The size of one that moves is not known.
pub fn is_small(tenant: &Tenant, turn: &Turn) -> bool {
    tenant.poll_settled(turn, Waker::noop()).is_ready()
        && tenant.usage().stored_bytes <= SMALL_BYTES
}

/// The replies of keyed calls are never flushed, so that no such call runs twice.
pub fn to_flush(command: Command, table: Table) -> Outcome<RangeInclusive<Table>> {
    check_flush_mode(command.args).ok_or_else(Refusal::syntax)?;
    Ok(match command.verb {
        Verb::FlushDb => table..=table,
        _ => Table::DEFAULT..=Table::new(REPLIES.number() - 1),
    })
}

/// Either mode has taken effect by the time of its reply.
pub fn check_flush_mode(mut args: List) -> Option<()> {
    let is_mode = |arg| is_word(arg, "sync") || is_word(arg, "async");
    (args.next().is_none_or(is_mode) && args.next().is_none()).then_some(())
}

/// Such a command, on its way through the tenant's keys.
pub struct Survey {
    walk: Walk,
    findings: Findings,
}

enum Findings {
    Count(i64),
    Matches(Matches),
    /// Those to delete, and their bytes.
    Doomed(Vec<(Table, Vec<u8>)>, usize),
}

impl Survey {
    pub fn new(command: Command, table: Table) -> Outcome<Self> {
        let (tables, findings) = match command.verb {
            Verb::DbSize => (table..=table, Findings::Count(0)),
            Verb::Keys => {
                (table..=table, Findings::Matches(Matches::new(leading::<1>(command.args)[0])?))
            }
            _ => (to_flush(command, table)?, Findings::Doomed(Vec::new(), 0)),
        };
        Ok(Self { walk: Walk::new(tables), findings })
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.findings {
            Findings::Count(_) => 0,
            Findings::Matches(matches) => matches.encoded.len(),
            Findings::Doomed(keys, bytes) => size_of_val(&keys[..]) + bytes,
        }
    }

    /// Takes a page of keys, and returns whether there are more. After the last it replies.
    pub fn step(&mut self, records: &mut Records, waker: &Waker) -> Poll<Outcome<bool>> {
        let meet = |table, key: &[u8]| match &mut self.findings {
            Findings::Count(count) => *count += 1,
            Findings::Matches(matches) => matches.offer(key),
            Findings::Doomed(keys, bytes) => {
                keys.push((table, key.into()));
                *bytes += key.len();
            }
        };
        let has_more =
            ready!(self.walk.step(records.txn, records.tenant, (records.turn, waker), meet));
        Poll::Ready(has_more.map_err(refusal).and_then(|has_more| self.conclude(records, has_more)))
    }

    fn conclude(&self, records: &mut Records, has_more: bool) -> Outcome<bool> {
        check_size(self.memory_bytes())?;
        match &self.findings {
            Findings::Doomed(keys, _) if keys.len() > limits::KEYS => {
                let message = format!(
                    "inside MULTI, a flush may remove {} keys; send it by itself",
                    limits::KEYS
                );
                return Err(Error::new(ErrorKind::Limit, message).into());
            }
            _ if has_more => {}
            Findings::Count(count) => records.reply.integer(*count),
            Findings::Matches(matches) => matches.reply(&mut records.reply),
            Findings::Doomed(keys, _) => {
                for (table, key) in keys {
                    records.delete(&records.tenant.key(*table, key).map_err(refusal)?);
                }
                records.reply.ok();
            }
        }
        Ok(has_more)
    }
}
