//! Another store's file, kept from its parcels. It has the same format, with offsets of its own, and
//! is at any time one whole state of that store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::parcel::{Closing, Item, Label};
use super::{Inventory, Waybill};
use crate::disk::Disk;
use crate::log::growing::Growing;
use crate::log::journal::{self, Journal};
use crate::log::manifest::{Event, Extent, Manifest, Marker, Sum};
use crate::log::{Room, sanity};
use crate::{Error, Options, Result};

/// After an error, open it again.
pub struct Replica {
    disk: Arc<dyn Disk>,
    journal: Journal,
    has_state: bool,
    room: Room,
    /// What the manifest has, and what has been begun since the last closing.
    kept: BTreeMap<Item, Growing>,
    staged: BTreeMap<Item, Growing>,
}

impl Replica {
    /// Opens the replica on `disk`. If that holds none that is whole, it is left as it is, since it may
    /// be all there is to salvage. `options` are those of any store of the cluster.
    pub fn open(disk: Arc<dyn Disk>, options: &Options) -> Result<Option<Self>> {
        match Journal::read(&*disk) {
            Ok((journal, findings)) if findings.damage.is_none() => {
                Self::over(disk, journal, true, options).map(Some)
            }
            Ok(_) | Err(Error::Damaged(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Begins a replica in place of whatever `disk` holds.
    pub fn begin(disk: Arc<dyn Disk>, options: &Options) -> Result<Self> {
        let journal = Journal::format(&*disk, Manifest::default(), options.segment_bytes as u64)?;
        Self::over(disk, journal, false, options)
    }

    fn over(
        disk: Arc<dyn Disk>,
        mut journal: Journal,
        has_state: bool,
        options: &Options,
    ) -> Result<Self> {
        let room = Room::around(&journal, options.segment_bytes as u64);
        journal::sync(&*disk)?;
        room.release_holes(&*disk);
        if has_state {
            room.checkpoint(&mut journal, &*disk)?;
        }
        let kept = journal.manifest.segments.iter().flat_map(|(number, kept)| {
            let items = [
                (Item::Segment(*number), kept.local()),
                (Item::Directory(*number), kept.directory),
            ];
            items.into_iter().filter_map(|(item, extent)| Some((item, Growing::written(extent?))))
        });
        Ok(Self { kept: kept.collect(), staged: BTreeMap::new(), disk, journal, has_state, room })
    }

    /// Whether a resync has ever ended, so that it can be [opened](crate::engine::open_replica) as a store.
    pub fn has_state(&self) -> bool {
        self.has_state
    }

    /// Forgets all since the last closing, and says what it has. A resync must follow.
    pub fn take_stock(&mut self) -> Inventory {
        std::mem::take(&mut self.staged)
            .into_values()
            .for_each(|it| self.room.give_back(it.blocks));
        for (number, kept) in &self.journal.manifest.segments {
            self.kept.entry(Item::Segment(*number)).and_modify(|it| it.sum = kept.sum);
        }
        let items = self.kept.iter().map(|(item, kept)| (*item, kept.sum)).collect();
        Inventory { items, markers: self.journal.manifest.markers }
    }

    /// Takes the next parcel. One that ends a shipment or a resync is durable when this returns.
    pub fn take(&mut self, waybill: Waybill, mut bytes: &[u8]) -> Result<()> {
        for label in waybill.labels {
            self.write(label, bytes.split_off(..label.len as usize).ok_or_else(misfit)?)?;
        }
        let mut freed = Vec::new();
        match waybill.closing {
            None => return Ok(()),
            Some(Closing::Marker(marker)) => self.append(marker, &mut freed)?,
            Some(Closing::Manifest(manifest)) => self.replace(*manifest, &mut freed)?,
        }
        freed.into_iter().for_each(|blocks| self.room.give_back(blocks));
        self.room.trim(&*self.disk);
        Ok(())
    }

    fn write(
        &mut self,
        Label { item, offset, len, room_bytes }: Label,
        bytes: &[u8],
    ) -> Result<()> {
        if offset == 0 {
            let blocks = self.room.insist(&*self.disk, room_bytes.max(1)).ok_or(Error::DiskFull)?;
            if let Some(old) = self.staged.insert(item, Growing::new(blocks)) {
                self.room.give_back(old.blocks);
            }
        }
        let growing = self.staged.get_mut(&item).or(self.kept.get_mut(&item));
        let fits = |it: &&mut Growing| it.sum.len == offset && offset + len <= it.room_bytes();
        growing.filter(fits).ok_or_else(misfit)?.append(&*self.disk, bytes)
    }

    fn append(&mut self, mut marker: Marker, freed: &mut Vec<Range<u64>>) -> Result<()> {
        (self.has_state && sanity::is_sane_marker(&marker)).then_some(()).ok_or_else(misfit)?;
        for event in &mut marker.events {
            let mut free = |item| freed.extend(self.kept.remove(&item).map(|it| it.blocks));
            match event {
                Event::Dropped(number) => free(Item::Segment(*number)),
                Event::Freed { number, .. } => {
                    [Item::Segment(*number), Item::Directory(*number)].into_iter().for_each(free)
                }
                Event::Wrote { number, extent, .. } => {
                    *extent = self.keep(Item::Segment(*number), extent.sum, freed)?
                }
                Event::Listed(number, extent)
                | Event::Borrowed { number, directory: extent, .. } => {
                    *extent = self.keep(Item::Directory(*number), extent.sum, freed)?;
                }
                _ => {}
            }
        }
        match self.journal.append(&*self.disk, &marker)? {
            true => Ok(()),
            false => self.room.checkpoint(&mut self.journal, &*self.disk),
        }
    }

    fn replace(&mut self, mut manifest: Manifest, freed: &mut Vec<Range<u64>>) -> Result<()> {
        sanity::is_sane_manifest(&manifest).then_some(()).ok_or_else(misfit)?;
        for (number, kept) in &mut manifest.segments {
            if let Some(offset) = &mut kept.offset {
                *offset = self.keep(Item::Segment(*number), kept.sum, freed)?.offset;
            }
            if let Some(extent) = &mut kept.directory {
                *extent = self.keep(Item::Directory(*number), extent.sum, freed)?;
            }
        }
        let is_gone = |item: &Item, _: &mut Growing| match item {
            Item::Segment(number) => {
                manifest.segments.get(number).is_none_or(|it| it.offset.is_none())
            }
            Item::Directory(number) => {
                manifest.segments.get(number).is_none_or(|it| it.directory.is_none())
            }
        };
        self.kept.retain(|item, kept| {
            let is_gone = is_gone(item, kept);
            freed.extend(is_gone.then(|| kept.blocks.clone()));
            !is_gone
        });
        (self.journal.manifest, self.has_state) = (manifest, true);
        self.room.checkpoint(&mut self.journal, &*self.disk)
    }

    /// Where the item with this sum lies, from now on.
    fn keep(&mut self, item: Item, sum: Sum, freed: &mut Vec<Range<u64>>) -> Result<Extent> {
        let replaced = self.staged.remove(&item).and_then(|new| self.kept.insert(item, new));
        freed.extend(replaced.map(|old| old.blocks));
        self.kept.get(&item).map(Growing::extent).filter(|it| it.sum == sum).ok_or_else(misfit)
    }
}

fn misfit() -> Error {
    Error::Io("a parcel does not fit what the replica has".into())
}
