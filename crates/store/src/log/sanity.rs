//! What a store never writes, whatever its checksum says. Recovery takes it for damage, since sizes
//! and offsets from the file become allocations, reads and addresses.

use std::ops::Range;

use super::directory::Listing;
use super::manifest::{Event, Extent, Kept, Manifest, Marker, Sum};
use crate::disk::BLOCK_BYTES;
use crate::heap::{ALIGN_BYTES, SEGMENT_BYTES};
use crate::{MAX_KEY_BYTES, MAX_VALUE_BYTES, TenantId, Version};

/// Where the file's offsets end.
pub const FILE_BYTES: u64 = 1 << 56;

/// No count of checkpoints or segments gets this far, so adding to one cannot overflow.
pub const MOST_COUNT: u64 = 1 << 62;

/// Half of the epochs that a version can hold.
const MOST_EPOCH: u64 = 1 << 43;

/// The largest record has a segment of its own, and a directory is smaller.
const MOST_SEGMENT_BYTES: u64 = (MAX_KEY_BYTES + MAX_VALUE_BYTES) as u64 + BLOCK_BYTES;

/// Whether these are whole blocks of the file.
pub fn are_blocks(Range { start, end }: Range<u64>) -> bool {
    start <= end && end <= FILE_BYTES && (start | end).is_multiple_of(BLOCK_BYTES)
}

fn is_sane_extent(extent: Extent) -> bool {
    extent.offset < FILE_BYTES
        && extent.sum.len <= MOST_SEGMENT_BYTES
        && are_blocks(extent.blocks())
}

pub fn is_sane_marker(marker: &Marker) -> bool {
    marker.events.iter().all(|event| match *event {
        Event::TenantCreated(id, _) => id < u32::MAX,
        _ => event
            .extent()
            .is_none_or(|(number, extent)| number.0 < MOST_COUNT && is_sane_extent(extent)),
    })
}

pub fn is_sane_manifest(manifest: &Manifest) -> bool {
    let Manifest { epoch, next_tenant, next_segment, tenants, segments, .. } = manifest;
    let is_sane = |kept: &Kept| {
        kept.sum.len <= MOST_SEGMENT_BYTES
            && [kept.local(), kept.directory].into_iter().flatten().all(is_sane_extent)
    };
    *epoch < MOST_EPOCH
        && next_segment.0 <= MOST_COUNT
        && [TenantId::RESERVED, TenantId::DEFAULT].iter().all(|id| tenants.contains(&id.0))
        && tenants.last() < Some(next_tenant)
        && segments.iter().all(|(number, kept)| number < next_segment && is_sane(kept))
}

/// Whether no two of `used` share a block.
pub fn are_apart(used: impl Iterator<Item = Range<u64>>) -> bool {
    let mut used: Vec<_> = used.collect();
    used.sort_unstable_by_key(|blocks| (blocks.start, blocks.end));
    used.windows(2).all(|pair| pair[0].end <= pair[1].start)
}

/// Whether the records follow one another through a segment, and none is from after `last_epoch`.
pub fn is_sane_directory(listings: &[Listing], segment: Sum, last_epoch: u64) -> bool {
    let starts = listings.iter().map(|listing| listing.record.offset);
    let mut bounds = starts.chain([segment.len as u32]);
    let is_early = |version: Version| version.epoch() <= last_epoch;
    bounds.clone().next() == Some(0)
        && bounds.clone().is_sorted_by(|start, end| start < end)
        && bounds.all(|offset| offset.is_multiple_of(ALIGN_BYTES as u32))
        && listings.last().is_none_or(|last| (last.record.offset as usize) < SEGMENT_BYTES)
        && listings.iter().all(|listing| is_early(listing.record.version))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::journal::{self, Journal};
    use crate::log::manifest::Number;
    use crate::{Checked, backup};

    const AT: u64 = 1 << 20;

    /// A record of the default tenant with no key and no value.
    fn record(version: Version) -> Vec<u8> {
        [version.0, TenantId::DEFAULT.0.into(), 0].map(u64::to_le_bytes).concat()
    }

    /// Checks a store with one segment, in which every checksum is right.
    fn check(segment: &[u8], forge: impl FnOnce(&mut Manifest, &mut Kept)) -> Checked {
        let folder = tempfile::tempdir().unwrap();
        let mut manifest = Manifest { epoch: 1, next_segment: Number(2), ..Manifest::new(None) };
        let mut kept = Kept { sum: Sum::of(segment), offset: Some(AT), ..Kept::default() };
        forge(&mut manifest, &mut kept);
        manifest.segments.insert(Number(0), kept);
        backup::create(folder.path(), |disk| {
            journal::place(disk, AT, segment)?;
            Journal::format_empty(disk, manifest, BLOCK_BYTES)
        })
        .unwrap();
        crate::check(folder.path(), None, None, &mut |_, _| ()).unwrap()
    }

    #[test]
    fn what_no_store_writes_is_damage_though_its_checksum_is_right() {
        let whole = record(Version::first_of(1));
        assert_eq!(
            check(&whole, |_, _| ()),
            Checked { segments: 1, records: 1, ..Checked::default() }
        );
        for (checked, part) in [
            (check(&whole, |_, kept| kept.sum.len = 1 << 50), "manifest"),
            (check(&whole, |_, kept| kept.offset = Some(u64::MAX)), "manifest"),
            (check(&whole, |all, kept| _ = all.segments.insert(Number(1), *kept)), "manifest"),
            (check(&whole, |all, _| all.tenants.clear()), "manifest"),
            (check(&whole, |all, _| all.epoch = u64::MAX), "manifest"),
            (check(&record(Version(u64::MAX)), |_, _| ()), "segment"),
            (check(&[&whole[..], &[0; 8]].concat(), |_, _| ()), "segment"),
        ] {
            assert!(checked.damage[0].contains(part), "{checked:?}");
        }
    }
}
