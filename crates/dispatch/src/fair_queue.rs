//! Shares a worker among accounts by the CPU time that each has used, over its weight.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use hashbrown::HashMap;

/// Idle parties are forgotten when there are more than this many, and twice as many as last time.
const REMEMBERED_PARTIES: usize = 1024;

/// What shares the worker: an account's ordinary tasks, or those that have been set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Party {
    pub account: u32,
    pub is_aside: bool,
}

/// New tasks go in front, so that long ones do not hold them up. Of the tasks that are set aside
/// only the oldest does, so that some end while the rest go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    Front,
    Back,
}

/// A front line is served before other parties' back lines, until it is this far ahead of them; and
/// before its own, for this many turns in a row.
const HEAD_START_NS: u64 = 300_000;
const FRONT_TURNS: u8 = 4;

pub struct FairQueue<T> {
    parties: HashMap<Party, Queued<T>>,
    /// Each line that has tasks, and some that had, under a time that is at most its turn.
    order: BinaryHeap<Reverse<(u64, Party, Line)>>,
    /// The time used by the party that was served last. None starts below it, so that being idle
    /// saves up nothing.
    floor_ns: u64,
    waiting: Waiting,
    forget_at: usize,
}

/// How many tasks are queued.
#[derive(Clone, Copy, Default)]
pub struct Waiting {
    pub all: usize,
    pub aside: usize,
    /// Those in front that are not set aside.
    pub new: usize,
}

impl Waiting {
    fn count(&mut self, party: Party, line: Line, change: isize) {
        let counts = [
            (&mut self.all, true),
            (&mut self.aside, party.is_aside),
            (&mut self.new, !party.is_aside && line == Line::Front),
        ];
        for (count, is_one) in counts {
            *count = count.wrapping_add_signed(change * isize::from(is_one));
        }
    }
}

struct Queued<T> {
    used_ns: u64,
    lines: [VecDeque<T>; 2],
    is_ordered: [bool; 2],
    front_turns: u8,
}

impl<T> Queued<T> {
    fn is_empty(&self) -> bool {
        self.is_ordered == [false; 2]
    }

    fn turn_ns(&self, line: Line) -> u64 {
        self.used_ns + if line == Line::Back { HEAD_START_NS } else { 0 }
    }

    /// Takes the next task, from either line.
    fn pop(&mut self, party: Party) -> Option<(T, Line)> {
        let [front, back] = &mut self.lines;
        if party.is_aside && front.is_empty() {
            front.extend(back.pop_front());
        }
        let most_turns = if party.is_aside { 1 } else { FRONT_TURNS };
        if !front.is_empty() && (back.is_empty() || self.front_turns < most_turns) {
            self.front_turns += u8::from(!back.is_empty());
            return Some((front.pop_front()?, Line::Front));
        }
        self.front_turns = 0;
        Some((back.pop_front()?, Line::Back))
    }
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        let (parties, order) = Default::default();
        Self {
            parties,
            order,
            floor_ns: 0,
            waiting: Waiting::default(),
            forget_at: REMEMBERED_PARTIES,
        }
    }
}

impl<T> FairQueue<T> {
    pub fn waiting(&self) -> Waiting {
        self.waiting
    }

    pub fn push(&mut self, party: Party, line: Line, task: T) {
        let queued = self.party(party);
        queued.lines[line as usize].push_back(task);
        // Tasks that are set aside move between the lines, which have one place in the order.
        let ordered = if party.is_aside { Line::Front } else { line };
        if !std::mem::replace(&mut queued.is_ordered[ordered as usize], true) {
            let turn_ns = queued.turn_ns(ordered);
            self.order.push(Reverse((turn_ns, party, ordered)));
        }
        self.waiting.count(party, line, 1);
    }

    /// The next task of the party that has used the least, and the line that it was in.
    pub fn pop(&mut self) -> Option<(T, Line)> {
        loop {
            let mut first = self.order.peek_mut()?;
            let Reverse((noted_ns, party, line)) = *first;
            let queued = self.parties.get_mut(&party).expect("a party in the order is kept");
            let has_tasks = |queued: &Queued<T>| {
                !queued.lines[line as usize].is_empty()
                    || (party.is_aside && !queued.lines[1].is_empty())
            };
            if has_tasks(queued) && noted_ns != queued.turn_ns(line) {
                first.0.0 = queued.turn_ns(line);
                continue;
            }
            let next = has_tasks(queued).then(|| queued.pop(party)).flatten();
            if !has_tasks(queued) {
                queued.is_ordered[line as usize] = false;
                PeekMut::pop(first);
            }
            if let Some((_, line)) = next {
                self.floor_ns = self.floor_ns.max(queued.used_ns);
                self.waiting.count(party, line, -1);
                return next;
            }
        }
    }

    /// Charges `time`, which is already divided by the party's weight.
    pub fn charge(&mut self, party: Party, time: Duration) {
        self.party(party).used_ns += time.as_nanos() as u64;
    }

    /// How far the party is ahead of the one that was served last.
    pub fn lead(&self, party: Party) -> Duration {
        let used_ns = self.parties.get(&party).map_or(0, |queued| queued.used_ns);
        Duration::from_nanos(used_ns.saturating_sub(self.floor_ns))
    }

    fn party(&mut self, party: Party) -> &mut Queued<T> {
        let used_ns = self.floor_ns;
        if self.parties.len() >= self.forget_at {
            self.parties.retain(|_, queued| !queued.is_empty() || queued.used_ns > used_ns);
            self.forget_at = REMEMBERED_PARTIES.max(2 * self.parties.len());
        }
        let new = || Queued {
            used_ns,
            lines: Default::default(),
            is_ordered: [false; 2],
            front_turns: 0,
        };
        let queued = self.parties.entry(party).or_insert_with(new);
        if queued.used_ns < used_ns && queued.is_empty() {
            queued.used_ns = used_ns;
        }
        queued
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Party = Party { account: 1, is_aside: false };
    const TWO: Party = Party { account: 2, is_aside: false };

    #[test]
    fn parties_get_equal_time_whatever_their_tasks_number_and_cost() {
        let mut queue = FairQueue::default();
        (0..100).for_each(|_| queue.push(ONE, Line::Back, (ONE, 100)));
        queue.push(TWO, Line::Front, (TWO, 5));
        let mut used_us = [0i64; 3];
        for _ in 0..10_000 {
            let ((party, cost_us), _) = queue.pop().unwrap();
            used_us[party.account as usize] += cost_us;
            queue.charge(party, Duration::from_micros(cost_us as u64));
            queue.push(party, Line::Back, (party, cost_us));
        }
        assert!((used_us[1] - used_us[2]).abs() <= 100, "{used_us:?}");
    }

    #[test]
    fn an_idle_party_saves_up_no_time() {
        let mut queue = FairQueue::default();
        queue.charge(TWO, Duration::ZERO);
        let mut served = Vec::new();
        for round in 0..1010 {
            queue.push(ONE, Line::Front, ONE);
            if round >= 1000 {
                queue.push(TWO, Line::Front, TWO);
            }
            let (party, _) = queue.pop().unwrap();
            queue.charge(party, Duration::from_micros(1));
            served.push(party);
        }
        assert!(served[1000..].iter().filter(|it| **it == ONE).count() >= 4);
    }

    #[test]
    fn a_new_task_passes_long_ones_and_starves_none() {
        let mut queue = FairQueue::default();
        (0..100).for_each(|_| queue.push(ONE, Line::Back, "long"));
        queue.pop();
        queue.charge(TWO, Duration::from_micros(100));
        for party in [ONE, TWO] {
            queue.push(party, Line::Front, "new");
            assert_eq!(queue.pop(), Some(("new", Line::Front)));
        }
        (0..100).for_each(|_| queue.push(ONE, Line::Front, "new"));
        assert!((0..=FRONT_TURNS).any(|_| queue.pop() == Some(("long", Line::Back))));
    }

    #[test]
    fn the_oldest_task_that_is_set_aside_gets_every_other_turn() {
        let (mut queue, aside) = (FairQueue::default(), Party { is_aside: true, ..ONE });
        (0..4).for_each(|task| queue.push(aside, Line::Back, task));
        let mut serve = |_| {
            let (task, line) = queue.pop().unwrap();
            queue.push(aside, line, task);
            task
        };
        assert_eq!([(); 8].map(&mut serve), [0, 1, 0, 2, 0, 3, 0, 1]);
        assert_eq!(std::iter::from_fn(|| queue.pop()).count(), 4);
    }
}
