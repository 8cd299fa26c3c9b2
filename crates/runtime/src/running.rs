//! What the host does for a running call: its reads and writes, its memory and its limits.

use arrayvec::ArrayVec;
use tenon_protocol::{Error, ErrorKind};
use tenon_sdk::abi::{Buffer, Context, Found, Slice};
use tenon_store::engine::{Change, PREFETCH_KEYS, Seen, Turn, Txn};
use tenon_store::{Table, Tenant};

use crate::arena::Arena;
use crate::log::Lines;
use crate::meter::Meter;
use crate::{Limits, store_error};

/// What one stretch of a call runs in.
pub struct Scope<'a> {
    pub tenant: &'a Tenant,
    pub turn: &'a Turn,
    pub limits: &'a Limits,
}

/// The host's part of a frame.
#[derive(Default)]
pub struct State {
    pub txn: Txn,
    pub lines: Lines,
    pub arena: Arena,
    pub meter: Meter,
    pub args: Vec<u8>,
    /// Its length is kept in the context.
    pub output: Vec<u8>,
    /// Why the attempt is being abandoned.
    pub stop: Option<Error>,
    random: Vec<u64>,
}

/// A call that is inside a host function.
pub struct Running<'a> {
    pub context: &'a mut Context,
    pub state: &'a mut State,
    pub scope: &'a Scope<'a>,
}

impl Running<'_> {
    #[inline]
    pub fn get(&mut self, table: Table, key: &[u8]) -> Result<Found, Error> {
        let key = self.scope.tenant.key(table, key).map_err(store_error)?;
        Ok(found(self.state.txn.get(self.scope.tenant, &key, self.scope.turn)))
    }

    pub fn get_many<'k>(
        &mut self,
        table: Table,
        keys: impl Iterator<Item = &'k [u8]>,
        records: &mut [Found],
    ) -> Result<(), Error> {
        let Scope { tenant, turn, .. } = *self.scope;
        let keys = keys.map(|key| tenant.key(table, key));
        let keys: ArrayVec<_, PREFETCH_KEYS> =
            keys.collect::<Result<_, _>>().map_err(store_error)?;
        tenant.prefetch(&keys, turn);
        for (key, record) in keys.iter().zip(records) {
            *record = found(self.state.txn.get(tenant, key, turn));
        }
        Ok(())
    }

    /// The limit is checked before the copy, not after: the source is usually freed next.
    #[inline]
    pub fn write(
        &mut self,
        table: Table,
        key: &[u8],
        put: Option<(&[u8], u64)>,
    ) -> Result<(), Error> {
        self.spare_bytes()?;
        let change = self.scope.tenant.key(table, key).and_then(|key| match put {
            Some((value, expires_at_ms)) => Change::put(key, value, expires_at_ms),
            None => Ok(Change::delete(key)),
        });
        self.state.txn.write(&change.map_err(store_error)?);
        Ok(())
    }

    pub fn random(&mut self) -> Result<u64, Error> {
        if self.state.random.is_empty() {
            let mut bytes = [[0; 8]; 32];
            getrandom::fill(bytes.as_flattened_mut()).map_err(|cause| {
                Error::new(ErrorKind::Unavailable, format!("no randomness: {cause}"))
            })?;
            self.state.random.extend(bytes.map(u64::from_le_bytes));
        }
        Ok(self.state.random.pop().expect("just filled"))
    }

    pub fn log(&mut self, text: &[u8]) -> Result<(), Error> {
        self.state.lines.add(text);
        Ok(())
    }

    pub fn panic(&mut self, text: &[u8]) -> Result<std::convert::Infallible, Error> {
        self.state.lines.add(text);
        Err(Error::new(ErrorKind::Panic, String::from_utf8_lossy(text)))
    }

    /// Also where the read set's growth is checked, since every read burns fuel.
    pub fn refuel(&mut self) -> Result<bool, Error> {
        self.spare_bytes()?;
        self.state.meter.refuel(&mut self.context.fuel, self.scope.limits.cpu_time)
    }

    pub fn grow_heap(&mut self) -> Result<(), Error> {
        let spare_bytes = self.spare_bytes()?;
        self.state.arena.grow(&mut self.context.heap, spare_bytes).ok_or_else(|| self.over_memory())
    }

    pub fn resize_block(
        &mut self,
        block: *mut u8,
        size: usize,
        align: usize,
    ) -> Result<*mut u8, Error> {
        let spare_bytes = self.spare_bytes().unwrap_or(0);
        self.state.arena.resize(block, size, align, spare_bytes).ok_or_else(|| self.over_memory())
    }

    /// As for a write, the call's heap is not held against the copy.
    pub fn grow_output(&mut self, additional: usize) -> Result<(), Error> {
        let (len, limit) = (self.context.output.len, self.scope.limits.memory_bytes);
        let needed = len.saturating_add(additional);
        if needed > limit {
            return Err(self.over_memory());
        }
        let output = &mut self.state.output;
        // SAFETY: the extension has written that much of it.
        #[allow(unsafe_code)]
        unsafe {
            output.set_len(len)
        };
        output.reserve_exact(needed.max(2 * len).max(256).min(limit) - len);
        self.context.output =
            Buffer { start: output.as_mut_ptr(), len, capacity: output.capacity() };
        Ok(())
    }

    /// What is left of the call's memory, or the error for having passed it.
    #[inline]
    pub fn spare_bytes(&self) -> Result<usize, Error> {
        let State { txn, arena, .. } = &*self.state;
        let used = arena.used_bytes() + txn.memory_bytes() + self.context.output.len;
        self.scope.limits.memory_bytes.checked_sub(used).ok_or_else(|| self.over_memory())
    }

    #[cold]
    fn over_memory(&self) -> Error {
        let limit = self.scope.limits.memory_bytes >> 20;
        let message = format!(
            "the call's memory, writes and reply passed their limit of {limit} MiB; split its work over calls"
        );
        Error::new(ErrorKind::Limit, message)
    }
}

#[inline]
fn found(seen: Option<Seen>) -> Found {
    seen.map_or(Found::ABSENT, |seen| Found {
        value: Slice::new(seen.value()),
        expires_at_ms: seen.expires_at_ms(),
        is_own_write: matches!(seen, Seen::Written { .. }),
    })
}
