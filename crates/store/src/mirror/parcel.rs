//! What travels between a store and its replica.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::disk::Disk;
use crate::log::growing::Growing;
use crate::log::journal;
use crate::log::manifest::{Extent, Manifest, Marker, Number, Sum};

/// A parcel ends with the piece that brings it to this size.
const PARCEL_BYTES: usize = 4 << 20;

/// A segment's records, or its directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Item {
    Segment(Number),
    Directory(Number),
}

/// The next `len` bytes of a parcel belong at `offset` of an item, which may grow to `room_bytes`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Label {
    pub item: Item,
    pub offset: u64,
    pub len: u64,
    pub room_bytes: u64,
}

/// What all the pieces so far amount to. Its offsets are of the store's file, not the replica's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Closing {
    Marker(Marker),
    Manifest(Box<Manifest>),
}

/// Says what a [`Parcel`]'s bytes are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Waybill {
    pub(super) labels: Vec<Label>,
    pub(super) closing: Option<Closing>,
}

/// One message to a replica.
#[derive(Default)]
pub struct Parcel {
    /// What the bytes are.
    pub waybill: Waybill,
    /// Pieces of segments and directories.
    pub bytes: Vec<u8>,
}

impl Parcel {
    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() >= PARCEL_BYTES
    }

    pub(super) fn add(&mut self, item: Item, (offset, room_bytes): (u64, u64), bytes: &[u8]) {
        self.waybill.labels.push(Label { item, offset, len: bytes.len() as u64, room_bytes });
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn add_directory(
        &mut self,
        number: Number,
        extent: Extent,
        disk: &dyn Disk,
    ) -> Result<()> {
        let bytes = journal::read_checked(disk, extent, "a directory")?;
        self.add(Item::Directory(number), (0, extent.sum.len), &bytes);
        Ok(())
    }
}

/// All that one sync has written.
#[derive(Default)]
pub struct Shipment {
    /// To [confirm](super::Mirror::confirm) once the replica has taken them all.
    pub serial: u64,
    /// In order.
    pub parcels: Vec<Parcel>,
}

impl Shipment {
    /// `bytes` are about to be appended to `segment`.
    pub(crate) fn add_piece(&mut self, number: Number, segment: &Growing, bytes: &[u8]) {
        self.open().add(Item::Segment(number), (segment.sum.len, segment.room_bytes()), bytes);
    }

    pub(crate) fn close(mut self, marker: &Marker, serial: u64, disk: &dyn Disk) -> Result<Self> {
        for (number, extent) in marker.events.iter().filter_map(|event| event.directory()) {
            self.open().add_directory(number, extent, disk)?;
        }
        self.open().waybill.closing = Some(Closing::Marker(marker.clone()));
        Ok(Self { serial, ..self })
    }

    fn open(&mut self) -> &mut Parcel {
        if self.parcels.last().is_none_or(Parcel::is_full) {
            self.parcels.push(Parcel::default());
        }
        self.parcels.last_mut().expect("there is one")
    }
}

/// What a replica has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub(super) items: BTreeMap<Item, Sum>,
    pub(super) markers: u64,
}

impl Inventory {
    /// Whether it has nothing of the store, as after the loss of its disk.
    pub fn is_empty(&self) -> bool {
        self.markers == 0
    }
}
