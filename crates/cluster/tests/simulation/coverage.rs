//! What has happened over all seeds, to show that the simulation reaches it.

use std::collections::BTreeMap;
use std::fmt;

use crate::faults::Fault;
use crate::phases::Part;

#[derive(Default)]
pub struct Coverage {
    /// How often each part has met each fault.
    met: [[u64; Part::ALL.len()]; Fault::ALL.len()],
    pub events: BTreeMap<&'static str, u64>,
}

impl Coverage {
    pub fn count(&mut self, part: Part, fault: Fault) {
        self.met[fault as usize][Part::ALL.iter().position(|it| *it == part).unwrap()] += 1;
    }

    pub fn add_events(&mut self, event: &'static str, count: u64) {
        *self.events.entry(event).or_default() += count;
    }

    pub fn add(&mut self, other: &Self) {
        let counts = self.met.as_flattened_mut().iter_mut().zip(other.met.as_flattened());
        counts.for_each(|(sum, count)| *sum += count);
        other.events.iter().for_each(|(event, count)| self.add_events(event, *count));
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
        self.events.iter().try_for_each(|(event, count)| writeln!(f, "{count:>10} times {event}"))
    }
}
