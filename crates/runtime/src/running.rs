//! What the host does for a running call: its reads and writes, its memory and its limits.

use arrayvec::ArrayVec;
use tenon_protocol::{Error, ErrorKind, List, Slot};
use tenon_sdk::abi::{Context, Found, Slice};
use tenon_store::engine::{Burst, Change, Key, Miss, PREFETCH_KEYS, Seen, Turn, Txn, Watch};
use tenon_store::{Table, Tenant};

use crate::arena::Arena;
use crate::frame::Output;
use crate::log::Lines;
use crate::meter::{IsWanted, Meter};
use crate::once::Once;
use crate::{Function, store_error};

/// What one stretch of a call runs in.
pub struct Scope<'a> {
    pub tenant: &'a Tenant,
    pub turn: &'a Turn,
    pub function: &'a Function,
    pub is_wanted: &'a IsWanted,
    /// The first argument as a key, if it has been hashed and prefetched.
    pub routing_key: Option<&'a Key<'a>>,
}

/// The host's part of a frame.
#[derive(Default)]
pub struct State {
    pub txn: Txn,
    pub lines: Lines,
    pub arena: Arena,
    pub meter: Meter,
    pub args: Vec<u8>,
    /// Whether `txn` is a [`Joint`](crate::Joint)'s.
    pub is_joined: bool,
    pub is_read_only: bool,

    /// Why the attempt is being abandoned.
    pub stop: Option<Error>,
    pub waits_until_ms: Option<u64>,

    /// These last from one attempt to the next: the call's idempotency key, what it waits for, and the
    /// time of its first attempt that waited.
    pub once: Option<Box<Once>>,
    pub watch: Option<Watch>,
    pub started_ms: Option<u64>,
    random: Vec<u64>,
}

/// A call that is inside a host function.
pub struct Running<'a> {
    pub context: &'a mut Context,
    pub state: &'a mut State,
    pub scope: &'a Scope<'a>,
    pub output: &'a mut Output<'a>,
}

impl<'a> Running<'a> {
    #[inline(always)]
    pub fn get(&mut self, table: Table, key: &[u8], record: &mut Found) -> Result<bool, Error> {
        let Scope { tenant, turn, .. } = *self.scope;
        let mut hashed = None;
        let key = self.key(table, key, &mut hashed).map_err(store_error)?;
        fill(record, self.state.txn.try_get(tenant, key, turn))
    }

    pub fn get_many<'k>(
        &mut self,
        table: Table,
        keys: impl Iterator<Item = &'k [u8]>,
        records: &mut [Found],
    ) -> Result<bool, Error> {
        let Scope { tenant, turn, .. } = *self.scope;
        let mut group = ArrayVec::<_, PREFETCH_KEYS>::new();
        for key in keys {
            group.push(tenant.key(table, key).map_err(store_error)?);
        }
        tenant.prefetch(&mut group, false, turn);
        let mut has_all = true;
        for (key, record) in group.iter().zip(records) {
            has_all &= fill(record, self.state.txn.try_get(tenant, key, turn))?;
        }
        Ok(has_all)
    }

    /// The limit is checked before the copy, not after: the source is usually freed next.
    #[inline]
    pub fn write(
        &mut self,
        table: Table,
        key: &[u8],
        put: Option<(&[u8], u64)>,
    ) -> Result<(), Error> {
        if self.state.is_read_only {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the function writes, and was called as read-only",
            ));
        }
        self.spare_bytes()?;
        self.scope.function.note_write();
        let change = self.key(table, key, &mut None).copied().and_then(|key| match put {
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
        self.state.meter.refuel(&mut self.context.fuel, self.scope.is_wanted, self.scope.function)
    }

    pub fn grow_heap(&mut self) -> Result<(), Error> {
        let spare_bytes = self.spare_bytes()?;
        self.state
            .arena
            .grow(&mut self.context.heap, spare_bytes)
            .ok_or_else(|| over_memory(self.scope))
    }

    pub fn resize_block(
        &mut self,
        block: *mut u8,
        size: usize,
        align: usize,
    ) -> Result<*mut u8, Error> {
        let limit = self.scope.function.limits.memory_bytes;
        let spare_bytes = limit.saturating_sub(self.state.used_bytes(self.context));
        self.state
            .arena
            .resize(block, size, align, spare_bytes)
            .ok_or_else(|| over_memory(self.scope))
    }

    /// As for a write, the call's heap is not held against the copy.
    pub fn grow_output(&mut self, additional: usize) -> Result<(), Error> {
        if self.context.output.len.saturating_add(additional)
            > self.scope.function.limits.memory_bytes
        {
            return Err(over_memory(self.scope));
        }
        self.output.grow(self.context, additional);
        Ok(())
    }

    /// The routing key, if this is it. Any other is hashed into `hashed`.
    #[inline(always)]
    fn key<'r, 'k>(
        &self,
        table: Table,
        key: &'k [u8],
        hashed: &'r mut Option<Key<'k>>,
    ) -> tenon_store::Result<&'r Key<'k>>
    where
        'a: 'k,
    {
        let Scope { tenant, function, routing_key, .. } = *self.scope;
        if List::checked(&self.state.args).next().is_some_and(|first| std::ptr::eq(first, key)) {
            match routing_key {
                Some(routing_key) if routing_key.table() == table => return Ok(routing_key),
                _ if self.state.txn.memory_bytes() == 0 => function.note_routing_table(table),
                _ => {}
            }
        }
        Ok(hashed.insert(tenant.key(table, key)?))
    }

    #[inline]
    fn spare_bytes(&self) -> Result<usize, Error> {
        self.state.spare_bytes(self.context, self.scope)
    }
}

impl State {
    /// What is left of the call's memory, or the error for having passed it.
    #[inline]
    pub fn spare_bytes(&self, context: &Context, scope: &Scope) -> Result<usize, Error> {
        let limit = scope.function.limits.memory_bytes;
        limit.checked_sub(self.used_bytes(context)).ok_or_else(|| over_memory(scope))
    }

    #[inline]
    pub fn used_bytes(&self, context: &Context) -> usize {
        self.arena.used_bytes() + self.txn.memory_bytes() + context.output.len
    }
}

/// The one slot that a spread tenant's call with these arguments may touch.
pub fn routing_slot(args: &[u8]) -> Slot {
    Slot::of(List::checked(args).next().unwrap_or_default())
}

#[cold]
fn over_memory(scope: &Scope) -> Error {
    let limit = scope.function.limits.memory_bytes >> 20;
    let message = format!(
        "the call's memory, writes and reply passed their limit of {limit} MiB; split its work over calls"
    );
    scope.function.kills.note(message)
}

/// Returns whether the read has found out. If not, its cold record is on the way.
#[inline(always)]
fn fill(record: &mut Found, read: Result<Option<Seen>, Miss>) -> Result<bool, Error> {
    *record = match read {
        Ok(None) => Found::ABSENT,
        Ok(Some(seen)) => {
            let (value, expires_at_ms, _) = seen.parts();
            Burst::load_ahead(value);
            Found {
                value: Slice::new(value),
                expires_at_ms,
                is_own_write: matches!(seen, Seen::Written { .. }),
            }
        }
        Err(Miss::Cold) => return Ok(false),
        Err(Miss::Failed(error)) => return Err(store_error(error)),
    };
    Ok(true)
}
