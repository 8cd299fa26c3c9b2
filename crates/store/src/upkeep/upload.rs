//! Sends sealed segments to the shared tier, and keeps the file as a bounded cache of it.

use std::io::ErrorKind;
use std::sync::Arc;

use super::Upkeep;
use crate::log::Home;
use crate::log::journal::with_header;
use crate::log::manifest::Event;
use crate::sync::SeqCst;
use crate::{Error, Result, Tier};

const MAGIC: &[u8] = b"TenonTier";

impl Upkeep {
    /// Does one step, and returns whether there may be more. After an error nothing is lost: the
    /// file keeps every segment that the tier is not known to have.
    pub fn upload(&self) -> Result<bool> {
        let Some(tier) = self.log.sources.tier.as_deref() else { return Ok(false) };
        self.log.check_writable()?;
        // Until its replica agrees with it, a member may have a segment that is unknown there, or longer.
        if !self.log.mirror.has(1) {
            return Ok(false);
        }
        let homes: Vec<_> = self.log.homes.lock().0.values().cloned().collect();
        self.recognize(tier, &homes)?;
        self.shrink_cache(&homes);
        let has_worked =
            (!self.core.is_member && self.delete_obsolete()?) | self.upload_oldest(tier, &homes)?;
        if has_worked {
            self.tier_pause_ms.store(0, SeqCst);
        }
        Ok(has_worked)
    }

    /// Makes sure that this is the tier that earlier segments went to, before trusting it with any.
    fn recognize(&self, tier: &dyn Tier, homes: &[Arc<Home>]) -> Result<()> {
        if self.knows_tier.load(SeqCst) == 1 {
            return Ok(());
        }
        let store_id = self.log.sources.store_id;
        let name = format!("{store_id:016x}.store");
        let outcome = match tier.get(&name, None) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                if homes.iter().any(|home| home.origin.is_none() && home.copies.lock().is_uploaded)
                {
                    return Err(Error::NoTier);
                }
                tier.put(&name, with_header(MAGIC, &store_id))
            }
            outcome => outcome.map(drop),
        };
        outcome.map_err(|cause| {
            Error::io(format_args!("cannot reach {}", tier.describe(&name)), cause)
        })?;
        self.knows_tier.store(1, SeqCst);
        Ok(())
    }

    fn upload_oldest(&self, tier: &dyn Tier, homes: &[Arc<Home>]) -> Result<bool> {
        let is_due = |home: &&Arc<Home>| {
            let copies = home.copies.lock();
            copies.sum.is_some() && copies.local.is_some() && !copies.is_uploaded
        };
        for home in homes.iter().filter(is_due) {
            // It may be damaged, or cleaned meanwhile. Either way the next one is due.
            let Ok(bytes) = self.log.sources.read_segment(home.number, &home.kept()) else {
                continue;
            };
            let name = self.log.sources.object(home.number, None).name();
            let sent = tier.put(&name, bytes);
            sent.map_err(|cause| {
                Error::io(format_args!("cannot write {}", tier.describe(&name)), cause)
            })?;
            self.log.note(Event::Uploaded(home.number), Vec::new(), || self.core.heap.epoch());
            home.copies.lock().is_uploaded = true;
            return Ok(true);
        }
        Ok(false)
    }

    /// Gives up the oldest local copies. Directories stay, so that a restart does not need the tier.
    fn shrink_cache(&self, homes: &[Arc<Home>]) {
        let local_bytes =
            |home: &Arc<Home>| home.copies.lock().local.as_ref().map_or(0, |it| it.end - it.start);
        let is_short = self.core.is_disk_short.load(SeqCst) == 1;
        let total: u64 = homes.iter().map(local_bytes).sum();
        let mut surplus =
            total.saturating_sub(if is_short { total / 8 * 7 } else { self.log.cache_bytes });
        for home in homes {
            let mut copies = home.copies.lock();
            let may_go = surplus > 0 && copies.is_uploaded && copies.directory.is_some();
            if let Some(blocks) = copies.local.take_if(|_| may_go) {
                surplus = surplus.saturating_sub(blocks.end - blocks.start);
                self.log.note(Event::Dropped(home.number), vec![blocks], || self.core.heap.epoch());
                self.log.flusher.ring();
            }
        }
    }

    fn delete_obsolete(&self) -> Result<bool> {
        let obsolete: Vec<_> = {
            let flusher = self.flusher.lock();
            self.log.check_not_failed()?;
            flusher
                .journal
                .manifest
                .obsolete
                .iter()
                .copied()
                .filter(|_| flusher.snapshots == 0)
                .take(64)
                .collect()
        };
        for &object in &obsolete {
            self.log.sources.delete(object)?;
            self.log.note(Event::Deleted(object), Vec::new(), || self.core.heap.epoch());
        }
        if !obsolete.is_empty() {
            self.flush()?;
        }
        Ok(!obsolete.is_empty())
    }
}
