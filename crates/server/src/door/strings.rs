//! The commands that read and write values.

use tenon_protocol::{List, limits};
use tenon_resp::{Refusal, Verb};
use tenon_store::engine::{Key, NEVER};

use super::expiry::{Base, Unit};
use super::options::{Condition, Lifetime, Options};
use super::records::{Outcome, Records, value_of};
use crate::transact::count_keys;

impl Records<'_> {
    /// Replies with the value, and returns the expiry time if there is a record.
    #[inline(always)]
    pub fn get(&mut self, key: &Key) -> Outcome<Option<u64>> {
        self.read(key, |found, reply| {
            reply.optional(found.map(|(value, _)| value));
            found.map(|(_, at_ms)| at_ms)
        })
    }

    pub fn get_many(&mut self, keys: List) -> Outcome {
        self.reply.array(count_keys(keys)?);
        self.each_key(keys, |records, key| records.get(key).map(drop))
    }

    pub fn get_expiring(&mut self, key: &Key, args: List) -> Outcome {
        let wanted = match Options::parse(args, Verb::GetEx)?.lifetime {
            Some(Lifetime::Timed(amount, scale)) => Some(self.deadline(amount, scale, "getex")?),
            other => other.map(|_| NEVER),
        };
        match (self.get(key)?, wanted) {
            (Some(NEVER), Some(NEVER)) => Ok(()),
            (Some(_), Some(at_ms)) => self.set_expiry(key, at_ms),
            _ => Ok(()),
        }
    }

    /// Both ends are in the range, and count from the value's end if they are negative.
    pub fn get_range(&mut self, key: &Key, start: i64, end: i64) -> Outcome {
        self.read(key, |found, reply| {
            let value = value_of(found);
            let place =
                |at: i64| if at < 0 { (value.len() as i64 + at).max(0) } else { at } as usize;
            let range = place(start)..value.len().min(place(end) + 1);
            reply.bytes(
                value.get(range).filter(|_| !(end < start && start < 0)).unwrap_or_default(),
            );
        })
    }

    pub fn set(&mut self, key: &Key, mut args: List) -> Outcome {
        let value = args.next().unwrap_or_default();
        let Options { condition, gets, lifetime } = Options::parse(args, Verb::Set)?;
        let mut expires_at_ms = match lifetime {
            Some(Lifetime::Timed(amount, scale)) => self.deadline(amount, scale, "set")?,
            _ => NEVER,
        };
        let (mut holds, keeps) = (true, lifetime == Some(Lifetime::Kept));
        if condition.is_some() || gets || keeps {
            self.read(key, |found, reply| {
                let old = found.map(|(value, _)| value);
                holds = match condition {
                    Some(Condition::Absent) => old.is_none(),
                    Some(Condition::Present) => old.is_some(),
                    Some(Condition::Equal(expected)) => old == Some(expected),
                    None => true,
                };
                expires_at_ms = found.filter(|_| keeps).map_or(expires_at_ms, |(_, at_ms)| at_ms);
                if gets || !holds {
                    reply.optional(old.filter(|_| gets));
                }
            })?;
        }
        if holds && !gets {
            self.reply.ok();
        }
        match holds {
            true if !keeps && self.has_passed(expires_at_ms) => self.set_expiry(key, expires_at_ms),
            true => self.put(key, value, expires_at_ms),
            false => Ok(()),
        }
    }

    pub fn set_if_absent(&mut self, key: &Key, value: &[u8]) -> Outcome {
        let is_absent = !self.contains(key)?;
        self.reply.integer(is_absent);
        if is_absent { self.put(key, value, NEVER) } else { Ok(()) }
    }

    pub fn set_expiring(
        &mut self,
        key: &Key,
        value: &[u8],
        (amount, unit): (&[u8], Unit),
        name: &str,
    ) -> Outcome {
        let expires_at_ms = self.deadline(amount, (unit, Base::Now), name)?;
        self.reply.ok();
        self.put(key, value, expires_at_ms)
    }

    pub fn set_many(&mut self, pairs: List, verb: Verb) -> Outcome {
        if pairs.count() % 2 == 1 {
            return Err(Refusal::arity(verb.spec().name));
        }
        let (keys, mut values, mut are_absent) = (pairs.step_by(2), pairs.skip(1).step_by(2), true);
        if verb == Verb::MsetNx {
            self.each_key(keys.clone(), |records, key| {
                records.contains(key).map(|is_present| are_absent &= !is_present)
            })?;
            self.reply.integer(are_absent);
        } else {
            self.reply.ok();
        }
        self.each_key(keys.filter(|_| are_absent), |records, key| {
            records.put(key, values.next().unwrap_or_default(), NEVER)
        })
    }

    pub fn set_range(&mut self, key: &Key, offset: i64, bytes: &[u8]) -> Outcome {
        let offset = usize::try_from(offset).map_err(|_| "ERR offset is out of range")?;
        match bytes {
            [] => self.read(key, |found, reply| reply.integer(value_of(found).len() as i64)),
            _ => self.splice(key, Some(offset), bytes),
        }
    }

    /// Writes `bytes` over the value at `offset`, or after its end.
    pub fn splice(&mut self, key: &Key, offset: Option<usize>, bytes: &[u8]) -> Outcome {
        let (value, expires_at_ms) = self.read(key, |found, _| {
            let (old, at_ms) = found.unwrap_or((&[], NEVER));
            let start = offset.unwrap_or(old.len());
            let end = Some(start + bytes.len()).filter(|end| *end <= limits::VALUE_BYTES);
            let end = end.ok_or("ERR string exceeds maximum allowed size (proto-max-bulk-len)")?;
            let mut value = vec![0; old.len().max(end)];
            value[..old.len()].copy_from_slice(old);
            value[start..end].copy_from_slice(bytes);
            Ok::<_, Refusal>((value, at_ms))
        })??;
        self.reply.integer(value.len() as i64);
        self.put(key, &value, expires_at_ms)
    }
}
