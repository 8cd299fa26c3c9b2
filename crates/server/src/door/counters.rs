//! The commands that add to a number.

use tenon_resp::{Command, Verb, Writer, add_floats};
use tenon_store::engine::{Change, Key, NEVER, Turn};
use tenon_store::{Tenant, Version};

use super::records::{Found, Outcome, Records, integer, leading};

impl Records<'_> {
    pub fn increment(&mut self, key: &Key, command: Command) -> Outcome {
        let amount = amount_of(command)?;
        let (sum, expires_at_ms) = self.read(key, |found, _| add(found, amount))??;
        self.reply.integer(sum);
        self.put(key, itoa::Buffer::new().format(sum).as_bytes(), expires_at_ms)
    }

    pub fn increment_float(&mut self, key: &Key, amount: &[u8]) -> Outcome {
        let (sum, expires_at_ms) = self.read(key, |found, _| {
            let (value, at_ms) = found.unwrap_or((b"0", NEVER));
            add_floats(value, amount).map(|sum| (sum, at_ms))
        })??;
        self.reply.bytes(&sum);
        self.put(key, sum.as_bytes(), expires_at_ms)
    }
}

/// [`Records::increment`] as a lone read and a lone write. Whatever goes wrong is left to a transaction.
#[inline(always)]
pub fn increment_alone(
    command: Command,
    (tenant, key): (&Tenant, &Key),
    turn: &Turn,
    mut reply: Writer,
) -> Option<()> {
    let record = tenant.read(key, turn).ok()?;
    let found = record.as_ref().map(|record| (record.value(), record.expires_at_ms()));
    let (sum, expires_at_ms) = add(found, amount_of(command).ok()?).ok()?;
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(sum).as_bytes();
    let version = record.map_or(Version::ABSENT, |record| record.version());
    tenant.write(&Change::put(*key, digits, expires_at_ms).ok()?, Some(version), turn).ok()?;
    reply.digits(digits);
    Some(())
}

#[inline(always)]
fn amount_of(Command { verb, args, .. }: Command) -> Outcome<i64> {
    let given = || integer(leading::<2>(args)[1]);
    match verb {
        Verb::Incr => Ok(1),
        Verb::Decr => Ok(-1),
        Verb::IncrBy => given(),
        _ => given()?.checked_neg().ok_or_else(|| "ERR decrement would overflow".into()),
    }
}

/// The sum, and the expiry time that it keeps.
#[inline(always)]
fn add(found: Found, amount: i64) -> Outcome<(i64, u64)> {
    let (value, expires_at_ms) = found.unwrap_or((b"0", NEVER));
    let sum =
        integer(value)?.checked_add(amount).ok_or("ERR increment or decrement would overflow")?;
    Ok((sum, expires_at_ms))
}
