//! The options of `SET` and `GETEX`. One may be repeated, but not joined by its rival.

use tenon_protocol::List;
use tenon_resp::{Refusal, Verb};

use super::expiry::{Base, Scale, Unit};
use super::records::Outcome;

#[derive(Default)]
pub struct Options<'a> {
    pub condition: Option<Condition<'a>>,
    /// Whether the reply is the old value.
    pub gets: bool,
    pub lifetime: Option<Lifetime<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime<'a> {
    Kept,
    Endless,
    Timed(&'a [u8], Scale),
}

impl<'a> Options<'a> {
    pub fn parse(mut args: List<'a>, verb: Verb) -> Outcome<Self> {
        let mut options = Self::default();
        while let Some(word) = args.next() {
            options.add(word, &mut args, verb == Verb::Set).ok_or_else(Refusal::syntax)?;
        }
        Ok(options)
    }

    fn add(&mut self, word: &[u8], args: &mut List<'a>, is_set: bool) -> Option<()> {
        let mut lower = [0; "keepttl".len()];
        let lower = lower.get_mut(..word.len())?;
        lower.copy_from_slice(word);
        lower.make_ascii_lowercase();
        let mut timed = |unit, base| Some(Lifetime::Timed(args.next()?, (unit, base)));
        let lifetime = match (&*lower, is_set) {
            (b"ex", _) => timed(Unit::Seconds, Base::Now)?,
            (b"px", _) => timed(Unit::Millis, Base::Now)?,
            (b"exat", _) => timed(Unit::Seconds, Base::Epoch)?,
            (b"pxat", _) => timed(Unit::Millis, Base::Epoch)?,
            (b"keepttl", true) => Lifetime::Kept,
            (b"persist", false) => Lifetime::Endless,
            (b"nx", true) => return self.require(Condition::Absent),
            (b"xx", true) => return self.require(Condition::Present),
            (b"ifeq", true) if self.condition.is_none() => {
                return self.require(Condition::Equal(args.next()?));
            }
            (b"get", true) => {
                self.gets = true;
                return Some(());
            }
            _ => return None,
        };
        match (self.lifetime.replace(lifetime), lifetime) {
            (Some(Lifetime::Timed(_, old)), Lifetime::Timed(_, new)) => old == new,
            (old, new) => old.is_none_or(|old| old == new),
        }
        .then_some(())
    }

    fn require(&mut self, condition: Condition<'a>) -> Option<()> {
        self.condition.replace(condition).is_none_or(|old| old == condition).then_some(())
    }
}
