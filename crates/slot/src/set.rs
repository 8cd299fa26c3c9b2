//! Sets of slots.

use std::fmt;
use std::ops::{BitAnd, BitOr, RangeInclusive, Sub};
use std::str::FromStr;

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

use crate::Slot;

/// Some slots, as ranges. It is written as `0-99,200`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(u16, u16)>", into = "Vec<(u16, u16)>")]
pub struct Slots(RangeInclusiveSet<u16>);

/// What was given names no slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("slots are numbers from 0 to 16383, or rising ranges of them, such as 0-8191 or 7,100-199")]
pub struct BadSlots;

impl Slots {
    /// Every slot.
    pub fn all() -> Self {
        Self([0..=Slot::COUNT - 1].into())
    }

    /// The slots with these numbers.
    pub fn from_ranges(
        ranges: impl IntoIterator<Item = RangeInclusive<u16>>,
    ) -> Result<Self, BadSlots> {
        let check = |range: RangeInclusive<u16>| {
            (!range.is_empty() && *range.end() < Slot::COUNT).then_some(range).ok_or(BadSlots)
        };
        ranges.into_iter().map(check).collect::<Result<_, _>>().map(Self)
    }

    /// Their numbers, rising, in as few ranges as can be.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u16>> {
        self.0.iter().cloned()
    }

    /// Each of them, rising.
    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.ranges().flatten().map(|number| Slot::from_low_bits(number.into()))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.ranges().map(|range| range.len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether none is missing.
    pub fn is_all(&self) -> bool {
        self.0.first() == Some(&(0..=Slot::COUNT - 1))
    }

    /// Whether `slot` is one of them.
    pub fn contains(&self, slot: Slot) -> bool {
        self.0.contains(&slot.number())
    }

    /// The same set, in a form that is quick to ask.
    pub fn mask(&self) -> Mask {
        if self.is_all() || self.is_empty() {
            return Mask { words: Box::default(), otherwise: self.is_all() };
        }
        let mut words = vec![0; usize::from(Slot::COUNT) / 64];
        self.ranges()
            .flatten()
            .for_each(|number| words[usize::from(number / 64)] |= 1 << (number % 64));
        Mask { words: words.into(), otherwise: false }
    }

    /// The first and the last number of each range, as little-endian `u16`.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.ranges()
            .flat_map(|range| [*range.start(), *range.end()])
            .flat_map(u16::to_le_bytes)
            .collect()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) has made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, BadSlots> {
        let range =
            |&[a, b, c, d]: &[u8; 4]| u16::from_le_bytes([a, b])..=u16::from_le_bytes([c, d]);
        match bytes.as_chunks() {
            (pairs, []) if pairs.len() <= Slot::COUNT.into() => {
                Self::from_ranges(pairs.iter().map(range))
            }
            _ => Err(BadSlots),
        }
    }
}

/// A set of slots that answers in the same time however many ranges it has.
#[derive(Clone, Debug, Default)]
pub struct Mask {
    /// One bit for each slot, unless all have the same.
    words: Box<[u64]>,
    otherwise: bool,
}

impl Mask {
    /// Whether `slot` is in the set.
    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        let word = self.words.get(usize::from(slot.number() / 64));
        word.map_or(self.otherwise, |word| word >> (slot.number() % 64) & 1 == 1)
    }
}

impl BitOr for &Slots {
    type Output = Slots;

    fn bitor(self, other: Self) -> Slots {
        Slots(&self.0 | &other.0)
    }
}

impl BitAnd for &Slots {
    type Output = Slots;

    fn bitand(self, other: Self) -> Slots {
        Slots(&self.0 & &other.0)
    }
}

impl Sub for &Slots {
    type Output = Slots;

    fn sub(self, other: Self) -> Slots {
        let mut rest = self.clone();
        other.ranges().for_each(|range| rest.0.remove(range));
        rest
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        Self(slots.into_iter().map(|slot| slot.number()..=slot.number()).collect())
    }
}

impl<'a> FromIterator<&'a Slots> for Slots {
    fn from_iter<I: IntoIterator<Item = &'a Slots>>(sets: I) -> Self {
        Self(sets.into_iter().flat_map(Slots::ranges).collect())
    }
}

impl TryFrom<Vec<(u16, u16)>> for Slots {
    type Error = BadSlots;

    fn try_from(pairs: Vec<(u16, u16)>) -> Result<Self, BadSlots> {
        Self::from_ranges(pairs.into_iter().map(|(first, last)| first..=last))
    }
}

impl From<Slots> for Vec<(u16, u16)> {
    fn from(slots: Slots) -> Self {
        slots.ranges().map(RangeInclusive::into_inner).collect()
    }
}

impl FromStr for Slots {
    type Err = BadSlots;

    fn from_str(text: &str) -> Result<Self, BadSlots> {
        let number = |text: &str| text.trim().parse::<u16>().map_err(|_| BadSlots);
        let ranges = text.split(',').map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Ok(number(first)?..=number(last)?)
        });
        Self::from_ranges(ranges.collect::<Result<Vec<_>, _>>()?)
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.ranges().map(|range| match range.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        });
        f.pad(&ranges.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_set_has_the_same_slots() {
        for text in ["0-16383", "7", "0-63,65,16383"] {
            let slots: Slots = text.parse().unwrap();
            assert_eq!(slots.to_string(), text);
            assert_eq!(Slots::from_bytes(&slots.to_bytes()).as_ref(), Ok(&slots));
            let mask = slots.mask();
            assert_eq!(
                Slots::all().iter().filter(|it| mask.contains(*it)).collect::<Slots>(),
                slots
            );
            let rest = &Slots::all() - &slots;
            assert!((&rest | &slots).is_all() && (&rest & &slots).is_empty());
        }
    }

    #[test]
    fn what_names_no_slots_is_refused() {
        for text in ["", "5-4", "0-16384", "-1", "1-", "a", "1,,2"] {
            assert_eq!(text.parse::<Slots>(), Err(BadSlots), "{text}");
        }
    }
}
