//! The commands that set and show when a record expires.

use std::time::Duration;

use tenon_protocol::List;
use tenon_resp::Refusal;
use tenon_store::Expiry;
use tenon_store::engine::{Key, NEVER};

use super::records::{Outcome, Records, integer, is_word, refusal};

/// How a command gives a time.
pub type Scale = (Unit, Base);

/// Each is as many milliseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds = 1000,
    Millis = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Now,
    Epoch,
}

impl Records<'_> {
    pub fn expire(&mut self, key: &Key, mut args: List, scale: Scale, name: &str) -> Outcome {
        let (amount, mut flags) = (args.next().unwrap_or_default(), [false; 4]);
        for arg in args {
            let flag = ["nx", "xx", "gt", "lt"].iter().position(|word| is_word(arg, word));
            flags[flag.ok_or_else(|| Refusal::quoting("ERR Unsupported option ", arg, ""))?] = true;
        }
        let [if_none, if_any, if_later, if_earlier] = flags;
        if if_none && (if_any || if_later || if_earlier) {
            return Err(
                "ERR NX and XX, GT or LT options at the same time are not compatible".into()
            );
        } else if if_later && if_earlier {
            return Err("ERR GT and LT options at the same time are not compatible".into());
        }
        let new = self.resolve(integer(amount)?, scale).ok_or_else(|| invalid_time(name))?;
        let applies = self.expiry_of(key)?.is_some_and(|old| {
            let conditions = [old == NEVER, old != NEVER, new > old, new < old];
            flags.into_iter().zip(conditions).all(|(is_asked, holds)| holds || !is_asked)
        });
        self.reply.integer(applies);
        if applies { self.set_expiry(key, new) } else { Ok(()) }
    }

    pub fn persist(&mut self, key: &Key) -> Outcome {
        let expires = self.expiry_of(key)?.is_some_and(|at_ms| at_ms != NEVER);
        self.reply.integer(expires);
        if expires { self.set_expiry(key, NEVER) } else { Ok(()) }
    }

    pub fn show_expiry(&mut self, key: &Key, unit: Unit, base: Base) -> Outcome {
        let shown = match self.expiry_of(key)? {
            None => -2,
            Some(NEVER) => -1,
            Some(at_ms) => {
                let ms = at_ms.saturating_sub(self.start_ms(base)).min(i64::MAX as u64);
                ((ms + unit as u64 / 2) / unit as u64) as i64
            }
        };
        self.reply.integer(shown);
        Ok(())
    }

    /// The time that an option of the command `name` gives, which must be positive.
    pub fn deadline(&mut self, amount: &[u8], scale: Scale, name: &str) -> Outcome<u64> {
        let amount = Some(integer(amount)?).filter(|amount| *amount > 0);
        amount.and_then(|amount| self.resolve(amount, scale)).ok_or_else(|| invalid_time(name))
    }

    /// A time that has passed deletes the record, if there is one.
    pub fn set_expiry(&mut self, key: &Key, at_ms: u64) -> Outcome {
        let done = match self.has_passed(at_ms) {
            true => self.txn.take(self.tenant, key, self.turn),
            false => self.txn.expire(self.tenant, key, at_ms, self.turn),
        };
        done.map(drop).map_err(refusal)
    }

    pub fn has_passed(&mut self, at_ms: u64) -> bool {
        at_ms != NEVER && at_ms <= self.start_ms(Base::Now)
    }

    /// Gives none if it does not fit an `i64`.
    fn resolve(&mut self, amount: i64, (unit, base): Scale) -> Option<u64> {
        let at_ms = amount.checked_mul(unit as i64)?.checked_add_unsigned(self.start_ms(base))?;
        Some(at_ms.max(0) as u64)
    }

    fn start_ms(&mut self, base: Base) -> u64 {
        let now_ms = || self.tenant.expires_at_ms(Expiry::After(Duration::ZERO));
        if base == Base::Now { *self.now_ms.get_or_insert_with(now_ms) } else { 0 }
    }
}

fn invalid_time(name: &str) -> Refusal {
    Refusal::quoting("ERR invalid expire time in '", name.as_bytes(), "' command")
}
