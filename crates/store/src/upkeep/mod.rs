//! The threads of a durable store: the flusher, the keeper and the uploader. Only they wait for the
//! disk or the shared tier. Each does its work in steps, which a simulation can take by itself.

mod flush;
mod keep;
mod upload;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flush::Flusher;

use crate::heap::{Segment, Urgency};
use crate::log::Log;
use crate::log::journal::{self, Journal};
use crate::shared::Core;
use crate::sync::{AtomicU32, AtomicU64, Mutex};
use crate::{Error, Result};

/// The longest that a commit waits for the flusher when nobody waits for the commit.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

/// How often the keeper looks at every segment, and the uploader tries again.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Upkeep {
    pub core: Arc<Core>,
    pub log: Arc<Log>,
    pub flusher: Mutex<Flusher>,
    /// Sealed and durable segments that the keeper has yet to take in.
    fresh: Mutex<Vec<Segment>>,
    knows_tier: AtomicU32,
    /// Until when the keeper leaves the shared tier alone, by the log's time.
    tier_pause_ms: AtomicU64,
    has_threads: bool,
}

impl Upkeep {
    /// Begins a new journal, so that nothing of a torn tail can follow it.
    pub fn open(
        core: Arc<Core>,
        log: Arc<Log>,
        journal: Journal,
        has_threads: bool,
    ) -> Result<Arc<Self>> {
        let (mut flusher, disk) = (Flusher::new(journal), &*log.sources.disk);
        // What a killed process left in the page cache has been read, and must last before any block
        // that it frees is used.
        journal::sync(disk)?;
        log.room.release_holes(disk);
        log.room.replenish(disk, 0);
        flusher.checkpoint(&log)?;
        let (flusher, fresh, knows_tier) =
            (Mutex::new(flusher), Mutex::default(), AtomicU32::new(0));
        let upkeep = Self {
            core,
            log,
            flusher,
            fresh,
            knows_tier,
            tier_pause_ms: AtomicU64::new(0),
            has_threads,
        };
        upkeep.measure_disk();
        Ok(Arc::new(upkeep))
    }

    /// Makes every commit so far durable. With no threads it cannot wait for the mirror, and returns.
    pub fn flush(&self) -> Result<()> {
        self.log.check_not_failed()?;
        let epoch = self.core.heap.epoch();
        while self.log.durable.get() < epoch {
            let mut flusher = self.flusher.lock();
            match (flusher.flush(&self.core, &self.log)?, flusher.serial) {
                (Some(sealed), _) if sealed.is_empty() => {}
                (Some(sealed), _) => {
                    self.fresh.lock().extend(sealed);
                    self.log.keeper.ring();
                }
                (None, _) if !self.has_threads => break,
                (None, serial) => {
                    drop(flusher);
                    self.log.mirror.wait_for(serial);
                }
            }
        }
        Ok(())
    }

    fn flush_until_closed(&self) {
        while self.log.check_writable().is_ok() && self.flush().is_ok() {
            self.log.flusher.wait(FLUSH_INTERVAL);
        }
    }

    fn keep_until_closed(&self) {
        crate::disk::work_in_batches();
        let mut surveyed = Instant::now();
        while self.log.check_writable().is_ok() {
            let is_due = surveyed.elapsed() >= SURVEY_INTERVAL;
            if is_due {
                surveyed = Instant::now();
                self.measure_disk();
            }
            if !self.keep(if is_due { Urgency::Survey } else { Urgency::Routine }) {
                self.log.keeper.wait(SURVEY_INTERVAL);
            } else if self.core.is_member {
                // After a move half of the log may be garbage, and commits share their epoch with its cleaning.
                _ = self.flush();
            }
        }
    }

    fn upload_until_closed(&self) {
        let mut is_failing = false;
        while self.log.sources.tier.is_some() && self.log.check_writable().is_ok() {
            let outcome = self.upload();
            match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
                (Err(Error::Closed), _) => {}
                (Err(cause), false) => {
                    tracing::warn!(%cause, "the shared tier fails; segments stay on the local disk")
                }
                (Ok(_), true) => tracing::info!("the shared tier works again"),
                _ => {}
            }
            if outcome != Ok(true) {
                self.log.uploader.wait(SURVEY_INTERVAL);
            }
        }
    }
}

/// Keeps a durable store open. Dropping it closes the store.
pub struct Opened {
    pub upkeep: Arc<Upkeep>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    closed: std::sync::OnceLock<Result<()>>,
}

impl Opened {
    pub fn start(upkeep: Arc<Upkeep>, has_threads: bool) -> Result<Arc<Self>> {
        let opened = Self { upkeep, threads: Mutex::default(), closed: Default::default() };
        let jobs =
            [Upkeep::flush_until_closed, Upkeep::keep_until_closed, Upkeep::upload_until_closed];
        for (job, name) in
            jobs.into_iter().zip(["flusher", "keeper", "uploader"]).filter(|_| has_threads)
        {
            let upkeep = opened.upkeep.clone();
            // A panic is a broken invariant, and others would wait for this thread for ever.
            let run = move || {
                panic::catch_unwind(AssertUnwindSafe(|| job(&upkeep)))
                    .unwrap_or_else(|_| std::process::abort())
            };
            let thread = thread::Builder::new().name(name.into()).spawn(run);
            opened
                .threads
                .lock()
                .push(thread.map_err(|cause| Error::io("cannot start a thread", cause))?);
        }
        Ok(Arc::new(opened))
    }

    pub fn close(&self) -> Result<()> {
        let close = || {
            let (upkeep, log) = (&self.upkeep, &self.upkeep.log);
            log.refuse_writes(Error::Closed);
            // First, since a thread may be waiting for the shared tier. A failure shows again below.
            _ = upkeep.flush();
            self.threads.lock().drain(..).for_each(|thread| _ = thread.join());
            upkeep.core.heap.all_lanes().for_each(|mut lane| lane.seal_heads(&upkeep.core.heap));
            let outcome = upkeep.flush().and_then(|()| {
                upkeep.take_in_fresh();
                upkeep.flush()?;
                upkeep.flusher.lock().checkpoint(log)
            });
            log.stop(&Error::Closed);
            log.sources.disk.unlock();
            outcome
        };
        self.closed.get_or_init(close).clone()
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if self.closed.get().is_none()
            && let Err(cause) = self.close()
        {
            tracing::error!(%cause, "the store did not close cleanly");
        }
    }
}
