//! What has happened over all seeds, to show that the simulation reaches it.

use std::fmt;

use crate::faults::Fault;
use crate::phases::Part;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Seed,
    Acknowledged,
    UnknownOutcome,
    Order,
    Takeover,
    ScanAcrossMove,
    TableCleared,
    ReadOfBorrowedObject,
    ObjectDeleted,
}

impl Event {
    const ALL: [Self; 9] = {
        use Event::*;
        [
            Seed,
            Acknowledged,
            UnknownOutcome,
            Order,
            Takeover,
            ScanAcrossMove,
            TableCleared,
            ReadOfBorrowedObject,
            ObjectDeleted,
        ]
    };
}

#[derive(Default)]
pub struct Coverage {
    /// How often each part has met each fault.
    met: [[u64; Part::ALL.len()]; Fault::ALL.len()],
    events: [u64; Event::ALL.len()],
}

impl Coverage {
    pub fn count(&mut self, part: Part, fault: Fault) {
        self.met[fault as usize][Part::ALL.iter().position(|it| *it == part).unwrap()] += 1;
    }

    pub fn note(&mut self, event: Event, count: u64) {
        self.events[event as usize] += count;
    }

    pub fn add(&mut self, other: &Self) {
        let counts = self.met.as_flattened_mut().iter_mut().zip(other.met.as_flattened());
        counts.for_each(|(sum, count)| *sum += count);
        self.events.iter_mut().zip(other.events).for_each(|(sum, count)| *sum += count);
    }

    pub fn never_seen(&self) -> Vec<Event> {
        Event::ALL.into_iter().filter(|it| self.events[*it as usize] == 0).collect()
    }

    pub fn never_met(&self) -> Vec<(Fault, Part)> {
        let pairs = Fault::ALL.into_iter().flat_map(|fault| Part::ALL.map(|part| (fault, part)));
        let unmet = pairs.zip(self.met.as_flattened()).filter(|(_, count)| **count == 0);
        unmet.map(|(pair, _)| pair).filter(|(fault, part)| fault.can_befall(*part)).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "faults, by {:?}", Part::ALL)?;
        for (fault, counts) in Fault::ALL.iter().zip(self.met) {
            writeln!(f, "{:>16} {counts:6?}", format!("{fault:?}"))?;
        }
        Event::ALL
            .iter()
            .zip(self.events)
            .try_for_each(|(it, count)| writeln!(f, "{count:>16} {it:?}"))
    }
}
