//! What the file holds, and the events that change that. Both are stored as postcard.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::floors::{Floor, Floors};
use crate::TenantId;
use crate::disk::BLOCK_BYTES;
use crate::options::Secret;

/// Names a segment for good. Numbers rise in the order in which segments were opened.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Number(pub(crate) u64);

/// A segment in the shared tier: the store that wrote it, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Object {
    pub(crate) store_id: u64,
    pub(crate) number: Number,
}

impl Object {
    /// Its name in the tier.
    pub fn name(self) -> String {
        format!("{:016x}-{:012}.segment", self.store_id, self.number.0)
    }
}

/// A length and the CRC-32 of that many bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub len: u64,
    pub crc: u32,
}

impl Sum {
    pub fn of(bytes: &[u8]) -> Self {
        Self::default().and(bytes)
    }

    pub fn and(self, more: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(more);
        Self { len: self.len + more.len() as u64, crc: hasher.finalize() }
    }
}

/// Checked bytes in the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub sum: Sum,
}

impl Extent {
    pub fn bytes(self) -> Range<u64> {
        self.offset..self.offset + self.sum.len
    }

    pub fn blocks(self) -> Range<u64> {
        self.offset..self.offset + self.sum.len.next_multiple_of(BLOCK_BYTES)
    }
}

/// One segment, as far as it is durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    /// The epoch in which it was opened.
    pub born_epoch: u64,
    pub sum: Sum,
    /// Where it starts in the file, unless only the shared tier has it.
    pub offset: Option<u64>,
    pub directory: Option<Extent>,
    pub is_uploaded: bool,
    /// If it is borrowed from another store. Only the records that its directory lists are this one's.
    pub origin: Option<Object>,
}

impl Kept {
    pub fn local(&self) -> Option<Extent> {
        self.offset.map(|offset| Extent { offset, sum: self.sum })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Starts the names of the store's objects in a shared tier.
    pub store_id: u64,
    /// The key of every hash that the directories hold.
    pub secret: [u8; 16],
    pub epoch: u64,
    /// The store's clock has shown this time, so it never shows an earlier one.
    pub clock_ms: u64,
    pub next_tenant: u32,
    pub next_segment: Number,
    /// How many markers it has had.
    pub markers: u64,
    pub tenants: BTreeSet<u32>,
    pub spread: BTreeSet<u32>,
    pub segments: BTreeMap<Number, Kept>,
    /// Freed segments that the shared tier may still have.
    pub obsolete: BTreeSet<Object>,
    /// For each tenant that has cleared tables, or has moved.
    pub floors: BTreeMap<u32, Floors>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// A segment has grown to this extent.
    Wrote {
        number: Number,
        born_epoch: u64,
        extent: Extent,
    },
    /// Its directory has been written.
    Listed(Number, Extent),
    Uploaded(Number),
    /// Its local copy has been given up.
    Dropped(Number),
    /// The cleaner has emptied it.
    Freed {
        number: Number,
        may_be_uploaded: bool,
    },
    /// This obsolete object is gone, or another store's to delete.
    Deleted(Object),
    /// It has inherited an object to delete.
    Obsolete(Object),
    /// It has taken over some records of another store's segment.
    Borrowed {
        number: Number,
        born_epoch: u64,
        object: Object,
        sum: Sum,
        directory: Extent,
    },
    /// With whether it is spread.
    TenantCreated(u32, bool),
    TenantRemoved(u32),
    /// The tenant has cleared tables.
    Cleared(u32, Floor),
    /// It has dropped a range of the tenant's slots, in all segments before `end`.
    Left {
        tenant: u32,
        slots: (u16, u16),
        end: Number,
    },
    /// Records of the tenant will arrive from other stores, in segments from this one on.
    Arriving(u32, Number),
    Arrived(u32),
}

impl Event {
    /// The directory that it vouches for.
    pub fn directory(&self) -> Option<(Number, Extent)> {
        match *self {
            Self::Listed(number, directory) | Self::Borrowed { number, directory, .. } => {
                Some((number, directory))
            }
            _ => None,
        }
    }

    /// The same, or a segment's bytes.
    pub fn extent(&self) -> Option<(Number, Extent)> {
        if let Self::Wrote { number, extent, .. } = *self {
            Some((number, extent))
        } else {
            self.directory()
        }
    }
}

/// What became durable with one sync: all commits up to an epoch, whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub epoch: u64,
    pub clock_ms: u64,
    pub events: Vec<Event>,
}

impl Manifest {
    /// An empty store with its two first tenants. A `seed` fixes what is otherwise random.
    pub fn new(seed: Option<u64>) -> Self {
        let mut seeded = seed.map(fastrand::Rng::with_seed);
        let mut random = || seeded.as_mut().map_or_else(random, |seeded| seeded.u64(..));
        Self {
            store_id: random(),
            secret: (u128::from(random()) << 64 | u128::from(random())).to_le_bytes(),
            tenants: [TenantId::RESERVED.0, TenantId::DEFAULT.0].into(),
            next_tenant: TenantId::DEFAULT.0 + 1,
            ..Self::default()
        }
    }

    /// Takes `secret` if nothing has been hashed with its own.
    pub fn offer_secret(&mut self, secret: Option<Secret>) {
        self.secret =
            secret.filter(|_| self.next_segment == Number(0)).map_or(self.secret, |it| it.0);
    }

    pub fn apply(&mut self, marker: &Marker) {
        (self.epoch, self.clock_ms) = (marker.epoch, self.clock_ms.max(marker.clock_ms));
        self.markers = self.markers.saturating_add(1);
        for event in &marker.events {
            let mut change =
                |number, change: &dyn Fn(&mut Kept)| _ = self.segments.get_mut(&number).map(change);
            match *event {
                Event::Wrote { number, born_epoch, extent: Extent { offset, sum } } => {
                    self.segments.insert(
                        number,
                        Kept { born_epoch, sum, offset: Some(offset), ..Kept::default() },
                    );
                    self.next_segment = self.next_segment.max(Number(number.0 + 1));
                }
                Event::Listed(number, extent) => {
                    change(number, &|kept| kept.directory = Some(extent))
                }
                Event::Uploaded(number) => change(number, &|kept| kept.is_uploaded = true),
                Event::Dropped(number) => change(number, &|kept| kept.offset = None),
                Event::Freed { number, may_be_uploaded } => {
                    let freed = self
                        .segments
                        .remove(&number)
                        .filter(|kept| kept.is_uploaded || may_be_uploaded);
                    self.obsolete.extend(freed.map(|kept| {
                        kept.origin.unwrap_or(Object { store_id: self.store_id, number })
                    }));
                }
                Event::Deleted(object) => _ = self.obsolete.remove(&object),
                Event::Obsolete(object) => _ = self.obsolete.insert(object),
                Event::Borrowed { number, born_epoch, object, sum, directory } => {
                    let (directory, origin) = (Some(directory), Some(object));
                    self.segments.insert(
                        number,
                        Kept {
                            born_epoch,
                            sum,
                            offset: None,
                            directory,
                            is_uploaded: true,
                            origin,
                        },
                    );
                    self.next_segment = self.next_segment.max(Number(number.0 + 1));
                }
                Event::TenantCreated(id, is_spread) => {
                    self.tenants.insert(id);
                    self.spread.extend(is_spread.then_some(id));
                    self.next_tenant = self.next_tenant.max(id + 1);
                }
                Event::TenantRemoved(id) => {
                    self.tenants.remove(&id);
                    self.spread.remove(&id);
                    self.floors.remove(&id);
                }
                Event::Cleared(id, floor) => {
                    self.change_floors(id, Number(0), |it| it.raise(floor))
                }
                Event::Left { tenant, slots, end } => {
                    self.change_floors(tenant, end, |it| it.leave(slots, end))
                }
                Event::Arriving(id, first) => {
                    self.change_floors(id, first, |it| it.expect_arrivals(first))
                }
                Event::Arrived(id) => {
                    self.change_floors(id, Number(0), |it| it.arrived_epoch = marker.epoch)
                }
            }
        }
    }

    /// Segments before `end` may never have been written, and none after a crash may have their numbers.
    fn change_floors(&mut self, tenant: u32, end: Number, change: impl FnOnce(&mut Floors)) {
        self.next_segment = self.next_segment.max(end);
        if self.tenants.contains(&tenant) {
            change(self.floors.entry(tenant).or_default());
        }
    }

    /// The blocks of the file that segments and their directories take.
    pub fn blocks(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments
            .values()
            .flat_map(|kept| [kept.local(), kept.directory])
            .flatten()
            .map(Extent::blocks)
    }
}

pub fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}
