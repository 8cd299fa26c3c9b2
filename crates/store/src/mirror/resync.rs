//! Sends a replica what it lacks of a store's present state.

use std::collections::VecDeque;

use super::parcel::{Closing, Item};
use super::{Inventory, Parcel};
use crate::log::manifest::{Extent, Sum};
use crate::{Result, Snapshot, Store};

/// The parcels that bring a replica to one state of a store, which goes on meanwhile.
pub struct Resync {
    snapshot: Snapshot,
    lacking: VecDeque<(Item, Extent)>,
    has_ended: bool,
    replica_markers: u64,
}

impl Resync {
    /// It takes what is on the store's disk, whether or not that has been confirmed.
    pub fn new(store: &Store, replica: &Inventory) -> Result<Self> {
        let (snapshot, mut lacking) = (store.snapshot_of_disk()?, VecDeque::new());
        for (&number, kept) in &snapshot.manifest.segments {
            let lacks = |item, sum: Sum| replica.items.get(&item) != Some(&sum);
            // One with no directory may still grow, and the replica must have room for that.
            let segment = kept
                .local()
                .filter(|it| kept.directory.is_none() || lacks(Item::Segment(number), it.sum));
            let directory = kept.directory.filter(|it| lacks(Item::Directory(number), it.sum));
            lacking.extend(segment.map(|extent| (Item::Segment(number), extent)));
            lacking.extend(directory.map(|extent| (Item::Directory(number), extent)));
        }
        Ok(Self { snapshot, lacking, has_ended: false, replica_markers: replica.markers })
    }

    /// What to [confirm](super::Mirror::confirm) once the replica has taken the last parcel.
    pub fn serial(&self) -> u64 {
        self.snapshot.serial
    }

    /// How much is left to send.
    pub fn bytes(&self) -> u64 {
        self.lacking.iter().map(|(_, extent)| extent.sum.len).sum()
    }

    /// Whether the store lacks what it must have confirmed, as an old copy of its folder would. A
    /// crash leaves a replica one sync ahead at most.
    pub fn would_undo(&self) -> bool {
        self.replica_markers > self.snapshot.manifest.markers + 1
    }

    /// Reads the next parcel from the disk.
    pub fn next_parcel(&mut self) -> Result<Option<Parcel>> {
        let (upkeep, manifest) = (&self.snapshot.opened.upkeep, &self.snapshot.manifest);
        let (sources, mut parcel) = (&upkeep.log.sources, Parcel::default());
        while !parcel.is_full() && !self.has_ended {
            match self.lacking.pop_front() {
                Some((item @ Item::Segment(number), extent)) => {
                    let kept = &manifest.segments[&number];
                    let grows_to =
                        kept.directory.map_or(upkeep.core.heap.segment_bytes as u64, |_| 0);
                    let bytes = sources.read_segment(number, kept)?;
                    parcel.add(item, (0, extent.sum.len.max(grows_to)), &bytes);
                }
                Some((Item::Directory(number), extent)) => {
                    parcel.add_directory(number, extent, &*sources.disk)?
                }
                None => {
                    parcel.waybill.closing = Some(Closing::Manifest(Box::new(manifest.clone())));
                    self.has_ended = true;
                    return Ok(Some(parcel));
                }
            }
        }
        Ok(Some(parcel).filter(Parcel::is_full))
    }
}
