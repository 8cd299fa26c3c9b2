//! Keeps a [stream](crate::Wire::Stream)'s tasks, and their replies, in the order in which it sent them.

use std::collections::VecDeque;

use crate::{Service, Task};

pub struct Order<S: Service> {
    /// Whether a task has begun and not ended, and those that wait for it.
    is_taken: bool,
    pub behind: VecDeque<Task<S>>,
    /// Replies, each with the epoch that it waits for. They also wait for those before them.
    unreleased: VecDeque<(Vec<u8>, u64)>,
    pub unreleased_bytes: usize,
}

impl<S: Service> Order<S> {
    pub fn new() -> Self {
        Self {
            is_taken: false,
            behind: VecDeque::new(),
            unreleased: VecDeque::new(),
            unreleased_bytes: 0,
        }
    }

    /// Gives the task back if it is its turn.
    pub fn line_up(&mut self, task: Task<S>) -> Option<Task<S>> {
        if std::mem::replace(&mut self.is_taken, true) {
            self.behind.push_back(task);
            return None;
        }
        Some(task)
    }

    /// Call it when a task has ended, and its replies have been sent or held.
    pub fn next_task(&mut self) -> Option<Task<S>> {
        let next = self.behind.pop_front();
        self.is_taken = next.is_some();
        next
    }

    /// Takes a copy of `replies` if they cannot be sent yet, and says so. Epoch 0 is always released.
    pub fn hold(&mut self, replies: &[u8], epoch: u64) -> bool {
        match self.unreleased.back_mut() {
            None if epoch == 0 => return false,
            Some((last, last_epoch)) if *last_epoch >= epoch => last.extend_from_slice(replies),
            _ => self.unreleased.push_back((replies.into(), epoch)),
        }
        self.unreleased_bytes += replies.len();
        true
    }

    /// The next replies that may be sent, now that `epoch` is released.
    pub fn release(&mut self, epoch: u64) -> Option<Vec<u8>> {
        self.unreleased.front().filter(|(_, own)| *own <= epoch)?;
        let (replies, _) = self.unreleased.pop_front()?;
        self.unreleased_bytes -= replies.len();
        Some(replies)
    }
}
