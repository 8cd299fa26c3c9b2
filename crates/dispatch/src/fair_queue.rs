//! Shares a worker among accounts by the CPU time that each has used.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use hashbrown::HashMap;

use crate::Account;

/// Idle accounts are forgotten when there are more than this many, and twice as many as last time.
const REMEMBERED_ACCOUNTS: usize = 1024;

/// An account's two kinds of task take turns, so that many long ones do not hold up a new one.
#[derive(Clone, Copy)]
pub enum Line {
    New,
    Resumed,
}

pub struct FairQueue<T> {
    accounts: HashMap<Account, Queued<T>>,
    /// Each account that has tasks, under a time that is at most what it has used.
    order: BinaryHeap<Reverse<(u64, Account)>>,
    /// The time used by the account that was served last. None starts below it, so that being idle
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
        let (accounts, order) = Default::default();
        Self { accounts, order, floor_ns: 0, len: 0, forget_at: REMEMBERED_ACCOUNTS }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, account: Account, line: Line, task: T) {
        let floor_ns = self.floor_ns;
        let queued = self.account(account);
        let was_empty = queued.is_empty();
        queued.lines[line as usize].push_back(task);
        if was_empty {
            queued.used_ns = queued.used_ns.max(floor_ns);
            let used_ns = queued.used_ns;
            self.order.push(Reverse((used_ns, account)));
        }
        self.len += 1;
    }

    /// The next task of the account that has used the least.
    pub fn pop(&mut self) -> Option<T> {
        loop {
            let mut first = self.order.peek_mut()?;
            let Reverse((noted_ns, account)) = &mut *first;
            let queued = self.accounts.get_mut(account).expect("an account with tasks is kept");
            if *noted_ns != queued.used_ns {
                *noted_ns = queued.used_ns;
                continue;
            }
            let line = queued.next_line ^ usize::from(queued.lines[queued.next_line].is_empty());
            queued.next_line = line ^ 1;
            let task = queued.lines[line].pop_front();
            if queued.is_empty() {
                std::collections::binary_heap::PeekMut::pop(first);
            }
            self.floor_ns = self.floor_ns.max(queued.used_ns);
            self.len -= 1;
            return task;
        }
    }

    pub fn charge(&mut self, account: Account, time: Duration) {
        self.account(account).used_ns += time.as_nanos() as u64;
    }

    fn account(&mut self, account: Account) -> &mut Queued<T> {
        let used_ns = self.floor_ns;
        if self.accounts.len() >= self.forget_at {
            self.accounts.retain(|_, queued| !queued.is_empty() || queued.used_ns > used_ns);
            self.forget_at = REMEMBERED_ACCOUNTS.max(2 * self.accounts.len());
        }
        let new = || Queued { used_ns, lines: Default::default(), next_line: 0 };
        self.accounts.entry(account).or_insert_with(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_get_equal_time_whatever_their_tasks_number_and_cost() {
        let mut queue = FairQueue::default();
        (0..100).for_each(|_| queue.push(Account(1), Line::Resumed, (Account(1), 100)));
        queue.push(Account(2), Line::New, (Account(2), 5));
        let mut used_us = [0i64; 3];
        for _ in 0..10_000 {
            let (account, cost_us) = queue.pop().unwrap();
            used_us[account.0 as usize] += cost_us;
            queue.charge(account, Duration::from_micros(cost_us as u64));
            queue.push(account, Line::Resumed, (account, cost_us));
        }
        assert!((used_us[1] - used_us[2]).abs() <= 100, "{used_us:?}");
    }

    #[test]
    fn an_idle_account_saves_up_no_time() {
        let mut queue = FairQueue::default();
        queue.charge(Account(2), Duration::ZERO);
        let mut served = Vec::new();
        for round in 0..1010 {
            queue.push(Account(1), Line::New, Account(1));
            if round >= 1000 {
                queue.push(Account(2), Line::New, Account(2));
            }
            let account = queue.pop().unwrap();
            queue.charge(account, Duration::from_micros(1));
            served.push(account);
        }
        assert!(served[1000..].iter().filter(|it| **it == Account(1)).count() >= 4);
    }

    #[test]
    fn a_new_task_passes_its_accounts_long_ones() {
        let mut queue = FairQueue::default();
        (0..100).for_each(|_| queue.push(Account(1), Line::Resumed, "long"));
        queue.pop();
        queue.push(Account(1), Line::New, "new");
        assert_eq!(queue.pop(), Some("new"));
    }
}
