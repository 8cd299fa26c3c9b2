//! The store as a function sees it: its own tenant's records, inside one transaction.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::future::poll_fn;
use core::mem;
use core::task::Poll;

use crate::abi::{Context, Found, Host, NEVER, Slice};
use crate::{ReadBuf, WriteBuf};

/// The fuel that `yield_now` burns, in reads: it may follow any amount of computing.
const YIELD_FUEL: usize = 16;

/// How many of `get_many`'s keys go to the host at once.
const KEYS_AT_ONCE: usize = 16;

/// One of a tenant's key spaces. It needs no creating.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Table(u32);

impl Table {
    /// Table 0, which clients use unless they name another.
    pub const DEFAULT: Self = Self(0);

    /// The table with this number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// This table's number.
    pub const fn number(self) -> u32 {
        self.0
    }
}

/// A call's transaction. It reads its own writes, and they take effect only if the call succeeds.
///
/// Trouble that a function cannot mend, such as a limit, ends the call from outside, so nothing
/// here returns a `Result`. After a conflict the server runs the function again from the start.
#[repr(transparent)]
pub struct Db(UnsafeCell<Context>);

impl Db {
    /// Reads a record in place.
    #[inline]
    pub async fn get(&self, table: Table, key: impl AsRef<[u8]>) -> Option<ReadBuf> {
        self.burn(1).await;
        poll_fn(|_| {
            let (key, mut found) = (Slice::new(key.as_ref()), Found::ABSENT);
            // SAFETY: the key outlives the host call, which fills `found`.
            unsafe {
                match (self.host().get)(self.0.get(), table.0, key, &mut found) {
                    true => Poll::Ready(ReadBuf::new(&found)),
                    false => Poll::Pending,
                }
            }
        })
        .await
    }

    /// Reads many records, in the order of `keys`, with their cache misses overlapped.
    pub async fn get_many<K: AsRef<[u8]>>(
        &self,
        table: Table,
        keys: impl IntoIterator<Item = K>,
    ) -> Vec<Option<ReadBuf>> {
        let mut keys = keys.into_iter();
        let mut records = Vec::with_capacity(keys.size_hint().0);
        loop {
            let mut group = [const { None }; KEYS_AT_ONCE];
            let mut count = 0;
            for (place, key) in group.iter_mut().zip(&mut keys) {
                (*place, count) = (Some(key), count + 1);
            }
            poll_fn(|_| self.get_group(table, &group[..count], &mut records)).await;
            self.burn(count).await;
            if count < KEYS_AT_ONCE {
                return records;
            }
        }
    }

    /// Reads up to [`KEYS_AT_ONCE`] keys into `records`, all or none.
    fn get_group<K: AsRef<[u8]>>(
        &self,
        table: Table,
        keys: &[Option<K>],
        records: &mut Vec<Option<ReadBuf>>,
    ) -> Poll<()> {
        let (mut slices, mut found) = ([Slice::NULL; KEYS_AT_ONCE], [Found::ABSENT; KEYS_AT_ONCE]);
        let mut count = 0;
        for (slice, key) in slices.iter_mut().zip(keys.iter().flatten()) {
            (*slice, count) = (Slice::new(key.as_ref()), count + 1);
        }
        // SAFETY: the keys outlive the host call, and both arrays have at least `count` elements.
        unsafe {
            if !(self.host().get_many)(
                self.0.get(),
                table.0,
                slices.as_ptr(),
                count,
                found.as_mut_ptr(),
            ) {
                return Poll::Pending;
            }
            records.extend(found[..count].iter().map(|found| ReadBuf::new(found)));
        }
        Poll::Ready(())
    }

    /// A zeroed value of `len` bytes, to fill in place and hand to [`put`](Self::put).
    pub fn alloc(&self, table: Table, key: impl AsRef<[u8]>, len: usize) -> WriteBuf {
        WriteBuf::new(table, key.as_ref(), len)
    }

    /// Stores a buffer from [`alloc`](Self::alloc).
    pub fn put(&self, buf: WriteBuf) {
        self.write(buf.table, buf.key(), &buf, buf.expires_at_ms);
    }

    /// Stores a value with no expiry.
    #[inline]
    pub fn set(&self, table: Table, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.write(table, key.as_ref(), value.as_ref(), NEVER);
    }

    /// Stores a value that is absent from `unix_ms` on.
    #[inline]
    pub fn set_until(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        unix_ms: u64,
    ) {
        self.write(table, key.as_ref(), value.as_ref(), unix_ms);
    }

    /// Removes a record, if there is one.
    pub fn delete(&self, table: Table, key: impl AsRef<[u8]>) {
        let key = Slice::new(key.as_ref());
        // SAFETY: the key outlives the host call.
        unsafe { (self.host().delete)(self.0.get(), table.0, key) }
    }

    /// Milliseconds since the Unix epoch. The clock stands still during a call.
    pub fn now_ms(&self) -> u64 {
        // SAFETY: the context is the running call's.
        unsafe { (self.host().now_ms)(self.0.get()) }
    }

    /// Gives up the call's writes, and runs the function again from its start once any record that
    /// it has read, or found absent, is written or expires. Meanwhile the call holds no worker.
    pub fn wait(&self) -> ! {
        self.wait_until(NEVER)
    }

    /// The same, but at `unix_ms` at the latest.
    pub fn wait_until(&self, unix_ms: u64) -> ! {
        // SAFETY: the context is the running call's.
        unsafe { (self.host().wait)(self.0.get(), unix_ms) }
    }

    /// When the call was first run. It differs from [`now_ms`](Self::now_ms) only after a wait, so a
    /// timeout counts from here.
    pub fn started_ms(&self) -> u64 {
        // SAFETY: the context is the running call's.
        unsafe { (self.host().started_ms)(self.0.get()) }
    }

    /// A random number, fit for secrets.
    pub fn random(&self) -> u64 {
        // SAFETY: the context is the running call's.
        unsafe { (self.host().random)(self.0.get()) }
    }

    /// Adds a line to the extension's log, which `tenon ext logs` shows.
    pub fn log(&self, text: impl AsRef<str>) {
        let text = Slice::new(text.as_ref().as_bytes());
        // SAFETY: the text outlives the host call.
        unsafe { (self.host().log)(self.0.get(), text) }
    }

    /// Lets other work run if this call's time slice is spent. Put one in every long loop.
    #[inline]
    pub async fn yield_now(&self) {
        self.burn(YIELD_FUEL).await;
    }

    #[cfg(feature = "serde")]
    pub(crate) fn is_caller_typed(&self) -> bool {
        // SAFETY: the context is the running call's.
        unsafe { (*self.0.get()).is_caller_typed }
    }

    #[inline]
    fn write(&self, table: Table, key: &[u8], value: &[u8], expires_at_ms: u64) {
        let (key, value) = (Slice::new(key), Slice::new(value));
        // SAFETY: the key and the value outlive the host call, which copies them.
        unsafe { (self.host().put)(self.0.get(), table.0, &key, value, expires_at_ms) }
    }

    /// A yield point. Fuel keeps it from reading the clock each time.
    #[inline]
    fn burn(&self, fuel: usize) -> impl Future<Output = ()> {
        let context = self.0.get();
        // SAFETY: the context is the running call's, and only this thread touches it.
        let mut spent = unsafe {
            (*context).fuel -= fuel as isize;
            (*context).fuel <= 0 && (self.host().refuel)(context)
        };
        poll_fn(move |_| if mem::take(&mut spent) { Poll::Pending } else { Poll::Ready(()) })
    }

    #[inline]
    fn host(&self) -> &'static Host {
        // SAFETY: a `Db` is only ever made from the running call's context.
        unsafe { (*self.0.get()).host }
    }
}
