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

/// A party's two lines take turns. New tasks go in front, so that many long ones do not hold them
/// up. Of the tasks that are set aside only the oldest does, so that some end while the rest go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    Front,
    Back,
}

pub struct FairQueue<T> {
    parties: HashMap<Party, Queued<T>>,
    /// Each party that has tasks, under a time that is at most what it has used.
    order: BinaryHeap<Reverse<(u64, Party)>>,
    /// The time used by the party that was served last. None starts below it, so that being idle
    /// saves up nothing.
    floor_ns: u64,
    len: usize,
    forget_at: usize,
}

struct Queued<T> {
    used_ns: u64,
    lines: [VecDeque<T>; 2],
    next_line: usize,
}

impl<T> Queued<T> {
    fn is_empty(&self) -> bool {
        self.lines.iter().all(VecDeque::is_empty)
    }
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        let (parties, order) = Default::default();
        Self { parties, order, floor_ns: 0, len: 0, forget_at: REMEMBERED_PARTIES }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, party: Party, line: Line, task: T) {
        let queued = self.party(party);
        let (was_empty, used_ns) = (queued.is_empty(), queued.used_ns);
        queued.lines[line as usize].push_back(task);
        if was_empty {
            self.order.push(Reverse((used_ns, party)));
        }
        self.len += 1;
    }

    /// The next task of the party that has used the least, and the line that it was in.
    pub fn pop(&mut self) -> Option<(T, Line)> {
        loop {
            let mut first = self.order.peek_mut()?;
            let Reverse((noted_ns, party)) = &mut *first;
            let queued = self.parties.get_mut(party).expect("a party with tasks is kept");
            if *noted_ns != queued.used_ns {
                *noted_ns = queued.used_ns;
                continue;
            }
            let [front, back] = &mut queued.lines;
            if party.is_aside && front.is_empty() {
                front.extend(back.pop_front());
            }
            let line = queued.next_line ^ usize::from(queued.lines[queued.next_line].is_empty());
            queued.next_line = line ^ 1;
            let task = queued.lines[line].pop_front()?;
            if queued.is_empty() {
                PeekMut::pop(first);
            }
            self.floor_ns = self.floor_ns.max(queued.used_ns);
            self.len -= 1;
            return Some((task, [Line::Front, Line::Back][line]));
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
        let new = || Queued { used_ns, lines: Default::default(), next_line: 0 };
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
    fn a_new_task_passes_its_accounts_long_ones() {
        let mut queue = FairQueue::default();
        (0..100).for_each(|_| queue.push(ONE, Line::Back, "long"));
        queue.pop();
        queue.push(ONE, Line::Front, "new");
        assert_eq!(queue.pop(), Some(("new", Line::Front)));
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
    }
}
