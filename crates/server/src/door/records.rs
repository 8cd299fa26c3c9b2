//! What a command reads and writes records with: one attempt of a transaction, in one table.

use arrayvec::ArrayVec;
use tenon_protocol::List;
use tenon_resp::{Command, Refusal, Verb, Writer, parse_integer};
use tenon_runtime::store_error;
use tenon_store::engine::{Change, Key, Miss, NEVER, PREFETCH_KEYS, Turn, Txn};
use tenon_store::{Table, Tenant};

use super::expiry::{Base, Unit};
use crate::transact::{check_size, count_keys};

/// After an error, the caller takes back what the command has written and replied.
pub type Outcome<T = ()> = Result<T, Refusal>;

/// A record's value, and its expiry time or [`NEVER`].
pub type Found<'a> = Option<(&'a [u8], u64)>;

pub struct Records<'a> {
    pub tenant: &'a Tenant,
    pub txn: &'a mut Txn,
    pub turn: &'a Turn,
    pub table: Table,
    /// What times to live count from, once a command has asked. It stands still for a transaction.
    pub now_ms: &'a mut Option<u64>,
    /// The command's first key, if that has been prefetched.
    pub first_key: Option<Key<'a>>,
    pub reply: Writer<'a>,
}

impl<'a> Records<'a> {
    /// Runs a command that reads or writes some records.
    #[inline]
    pub fn apply(&mut self, command: Command<'a>) -> Outcome {
        let Command { verb, mut args, .. } = command;
        let (all, name) = (args, verb.spec().name);
        let first = args.next().unwrap_or_default();
        let [second, third] = leading(args);
        match verb {
            Verb::Mget => return self.get_many(all),
            Verb::Mset | Verb::MsetNx => return self.set_many(all, verb),
            Verb::Exists | Verb::Touch => return self.count_present(all, false),
            Verb::Del | Verb::Unlink => return self.count_present(all, true),
            Verb::Scan => return self.scan(first, args),
            _ => {}
        }
        let key = &self.first_key.take().map_or_else(|| self.key(first), Ok)?;
        match verb {
            Verb::Get => self.get(key).map(drop),
            Verb::GetDel => {
                self.get(key).map(|found| found.into_iter().for_each(|_| self.delete(key)))
            }
            Verb::GetEx => self.get_expiring(key, args),
            Verb::GetRange | Verb::Substr => self.get_range(key, integer(second)?, integer(third)?),
            Verb::Strlen => {
                self.read(key, |found, reply| reply.integer(value_of(found).len() as i64))
            }
            Verb::Type => {
                self.read(key, |found, reply| reply.status(found.map_or("none", |_| "string")))
            }
            Verb::Set => self.set(key, args),
            Verb::SetNx => self.set_if_absent(key, second),
            Verb::SetEx => self.set_expiring(key, third, (second, Unit::Seconds), name),
            Verb::PsetEx => self.set_expiring(key, third, (second, Unit::Millis), name),
            Verb::GetSet => self.get(key).and_then(|_| self.put(key, second, NEVER)),
            Verb::Incr | Verb::Decr | Verb::IncrBy | Verb::DecrBy => self.increment(key, command),
            Verb::IncrByFloat => self.increment_float(key, second),
            Verb::Append => self.splice(key, None, second),
            Verb::SetRange => self.set_range(key, integer(second)?, third),
            Verb::Rename => self.rename(key, second, true),
            Verb::RenameNx => self.rename(key, second, false),
            Verb::Expire => self.expire(key, args, (Unit::Seconds, Base::Now), name),
            Verb::Pexpire => self.expire(key, args, (Unit::Millis, Base::Now), name),
            Verb::ExpireAt => self.expire(key, args, (Unit::Seconds, Base::Epoch), name),
            Verb::PexpireAt => self.expire(key, args, (Unit::Millis, Base::Epoch), name),
            Verb::Persist => self.persist(key),
            Verb::Ttl => self.show_expiry(key, Unit::Seconds, Base::Now),
            Verb::Pttl => self.show_expiry(key, Unit::Millis, Base::Now),
            Verb::ExpireTime => self.show_expiry(key, Unit::Seconds, Base::Epoch),
            Verb::PexpireTime => self.show_expiry(key, Unit::Millis, Base::Epoch),
            _ => unreachable!("{name} is not about records"),
        }
    }

    #[inline]
    pub fn key<'k>(&self, bytes: &'k [u8]) -> Outcome<Key<'k>> {
        self.tenant.key(self.table, bytes).map_err(refusal)
    }

    /// A cold record looks absent, in an attempt that is then run again.
    #[inline(always)]
    pub fn read<T>(&mut self, key: &Key, look: impl FnOnce(Found, &mut Writer) -> T) -> Outcome<T> {
        match self.txn.try_get(self.tenant, key, self.turn) {
            Ok(seen) => {
                let found = seen.as_ref().map(|seen| (seen.value(), seen.parts().1));
                Ok(look(found, &mut self.reply))
            }
            Err(Miss::Failed(error)) => Err(refusal(error)),
            Err(Miss::Cold) => {
                self.txn.doom();
                Ok(look(None, &mut self.reply))
            }
        }
    }

    pub fn contains(&mut self, key: &Key) -> Outcome<bool> {
        self.txn.contains(self.tenant, key, self.turn).map_err(refusal)
    }

    /// The expiry time of the record, if there is one.
    pub fn expiry_of(&mut self, key: &Key) -> Outcome<Option<u64>> {
        self.read(key, |found, _| found.map(|(_, at_ms)| at_ms))
    }

    #[inline]
    pub fn put(&mut self, key: &Key, value: &[u8], expires_at_ms: u64) -> Outcome {
        self.txn.write(&Change::put(*key, value, expires_at_ms).map_err(refusal)?);
        Ok(())
    }

    pub fn delete(&mut self, key: &Key) {
        self.txn.write(&Change::delete(*key));
    }

    /// Gives `work` each of `keys`, with their cache misses overlapped.
    #[inline(always)]
    pub fn each_key<'k>(
        &mut self,
        mut keys: impl Iterator<Item = &'k [u8]> + Clone,
        mut work: impl FnMut(&mut Self, &Key) -> Outcome,
    ) -> Outcome {
        let (tenant, turn, start) = (self.tenant, self.turn, self.reply.out.len());
        for _ in 0..count_keys(keys.clone())?.div_ceil(PREFETCH_KEYS) {
            let mut group = ArrayVec::<_, PREFETCH_KEYS>::new();
            keys.by_ref()
                .take(PREFETCH_KEYS)
                .try_for_each(|key| self.key(key).map(|key| group.push(key)))?;
            tenant.prefetch(&mut group, false, turn);
            for key in &group {
                work(self, key)?;
                check_size((self.reply.out.len() - start).max(self.txn.memory_bytes() / 2))?;
            }
        }
        Ok(())
    }
}

/// The first few of `args`. Those that are missing are empty.
#[inline(always)]
pub fn leading<'a, const N: usize>(mut args: List<'a>) -> [&'a [u8]; N] {
    std::array::from_fn(|_| args.next().unwrap_or_default())
}

/// Whether `arg` is `word` in any letter case.
pub fn is_word(arg: &[u8], word: &str) -> bool {
    arg.eq_ignore_ascii_case(word.as_bytes())
}

#[inline]
pub fn integer(arg: &[u8]) -> Outcome<i64> {
    parse_integer(arg).ok_or_else(|| "ERR value is not an integer or out of range".into())
}

pub fn value_of<'a>(found: Found<'a>) -> &'a [u8] {
    found.map_or(&[], |(value, _)| value)
}

#[cold]
pub fn refusal(error: tenon_store::Error) -> Refusal {
    match error {
        tenon_store::Error::CrossSlot => {
            Refusal::of(&[b"CROSSSLOT ", error.to_string().as_bytes()])
        }
        _ => store_error(error).into(),
    }
}
