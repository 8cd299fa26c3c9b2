//! A transaction's copies of cold records. It asks for one, waits, and then reads the key again.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::heap::{ColdRecord, Entry, Loaded};
use crate::log::manifest::Number;
use crate::{Error, Result, Tenant};

type Outcome = Arc<OnceLock<Result<Arc<Loaded>>>>;

/// The reads that have not completed, and who waits for the last of them.
#[derive(Default)]
struct Pending(Mutex<(usize, Option<Waker>)>);

/// They last from one attempt to the next.
#[derive(Default)]
pub struct Fetches {
    /// By segment and offset. A read that failed because its record moved is not found again.
    started: HashMap<(Number, u32), Outcome>,
    pending: Arc<Pending>,
    pub memory_bytes: usize,
}

impl Fetches {
    /// The record of a cold entry, if it has been read. Otherwise that is started, or the record has
    /// come back into memory; either way, look again after [`poll`](Self::poll).
    pub fn get(
        &mut self,
        tenant: &Tenant,
        entry: Entry,
        may_promote: bool,
    ) -> Option<&Result<Arc<Loaded>>> {
        let heap = &tenant.core.heap;
        let (home, (cold, sum)) =
            heap.with_cold(entry, |segment| (segment.home.clone(), segment.find(entry)))?;
        let mut is_new = false;
        let outcome = self.started.entry((home.number, cold.offset)).or_insert_with(|| {
            let (outcome, awaiting) = (Outcome::default(), Awaiting::begin(&self.pending));
            let promoter = may_promote.then(|| (tenant.core.clone(), tenant.space.clone()));

            is_new = true;
            self.memory_bytes += sum.len as usize;
            let own_outcome = outcome.clone();
            let done = move |bytes: Result<Vec<u8>>| {
                let loaded = bytes.and_then(|bytes| as_listed(Loaded::new(&bytes), cold));
                if let (Some((core, space)), Ok(loaded)) = (promoter, &loaded) {
                    core.note_fetched(&space, cold, loaded);
                }
                _ = own_outcome.set(loaded);
                drop(awaiting);
            };
            let ColdRecord { offset, .. } = cold;
            heap.log.as_ref().expect("only a durable store has cold records").read_record(
                home,
                (offset.into(), sum),
                done,
            );
            outcome
        });
        // A read fails at once if its record has just been superseded, so the key is looked up again.
        outcome.get().filter(|_| !is_new)
    }

    /// Has it wait for something else, of which it keeps `bytes`.
    pub fn begin_wait(&mut self, bytes: usize) -> Awaiting {
        self.memory_bytes += bytes;
        Awaiting::begin(&self.pending)
    }

    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        let (count, waiter) = &mut *self.pending.0.lock();
        *waiter = (*count > 0).then(|| waker.clone());
        if *count > 0 { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// A checksum vouches for the bytes, and not for the directory having named a record.
fn as_listed(loaded: Loaded, listed: ColdRecord) -> Result<Arc<Loaded>> {
    if loaded.is_whole() && loaded.record().version() == listed.version {
        return Ok(Arc::new(loaded));
    }
    Err(Error::Damaged("a record is not the one that its segment's directory lists".into()))
}

/// One thing that a transaction waits for, until this is dropped.
pub struct Awaiting(Arc<Pending>);

impl Awaiting {
    fn begin(pending: &Arc<Pending>) -> Self {
        pending.0.lock().0 += 1;
        Self(pending.clone())
    }
}

impl Drop for Awaiting {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.0 -= 1;
        let waiter = if state.0 == 0 { state.1.take() } else { None };
        drop(state);
        waiter.into_iter().for_each(Waker::wake);
    }
}
