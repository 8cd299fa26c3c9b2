//! A bounded queue of commands that serves tenants in turn, and each one command at a time. So a
//! tenant with many, or with one that takes a minute, leaves the other threads to the rest.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tenon_protocol::{Error, ErrorKind};

/// With this many waiting in all, only a tenant with none is admitted.
const MOST_JOBS: usize = 4096;

pub struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// Each tenant that has a job waiting or running.
    waiting: HashMap<u32, VecDeque<T>>,
    /// Those with one waiting and none running.
    turns: VecDeque<u32>,
    len: usize,
    is_closed: bool,
}

/// What a thread is to do next.
pub enum Taken<T> {
    /// This tenant's job, and then call [`Queue::finish`].
    Job(u32, T),
    Nothing,
    Stop,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let state =
            State { waiting: HashMap::new(), turns: VecDeque::new(), len: 0, is_closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> Queue<T> {
    /// Refuses the job if the tenant has `most` waiting.
    pub fn submit(&self, tenant: u32, most: usize, job: T) -> Result<(), Error> {
        let State { waiting, turns, len, .. } = &mut *self.state.lock();
        let own = waiting.get(&tenant).map(VecDeque::len);
        if own.is_some_and(|own| own >= most || (own > 0 && *len >= MOST_JOBS)) {
            let message = "too many commands of this kind are waiting; try again when they have been answered";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        if own.is_none() {
            turns.push_back(tenant);
            self.changed.notify_one();
        }
        waiting.entry(tenant).or_default().push_back(job);
        *len += 1;
        Ok(())
    }

    pub fn take(&self, timeout: Duration) -> Taken<T> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |it| it.turns.is_empty() && !it.is_closed, timeout);
        if state.is_closed {
            return Taken::Stop;
        }
        let Some(tenant) = state.turns.pop_front() else { return Taken::Nothing };
        state.len -= 1;
        let job = state.waiting.get_mut(&tenant).and_then(VecDeque::pop_front);
        Taken::Job(tenant, job.expect("a tenant has a turn only with a job"))
    }

    pub fn finish(&self, tenant: u32) {
        let mut state = self.state.lock();
        if state.waiting.get(&tenant).is_none_or(VecDeque::is_empty) {
            state.waiting.remove(&tenant);
        } else {
            state.turns.push_back(tenant);
            self.changed.notify_one();
        }
    }

    /// Drops the waiting jobs, and has every thread stop.
    pub fn close(&self) {
        let mut state = self.state.lock();
        let dropped = std::mem::take(&mut state.waiting);
        state.is_closed = true;
        drop(state);
        drop(dropped);
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(queue: &Queue<&'static str>) -> Option<&'static str> {
        match queue.take(Duration::ZERO) {
            Taken::Job(_, job) => Some(job),
            _ => None,
        }
    }

    #[test]
    fn a_tenant_with_many_jobs_takes_one_thread_and_one_turn() {
        let queue = Queue::default();
        (0..3).for_each(|_| queue.submit(1, 3, "flood").unwrap());
        assert!(queue.submit(1, 3, "flood").is_err());
        assert_eq!([take(&queue), take(&queue)], [Some("flood"), None]);
        queue.submit(2, 3, "other").unwrap();
        queue.finish(1);
        assert_eq!(
            [take(&queue), take(&queue), take(&queue)],
            [Some("other"), Some("flood"), None]
        );
    }

    #[test]
    fn a_full_queue_still_admits_a_tenant_with_nothing_waiting() {
        let queue = Queue::default();
        (0..MOST_JOBS).for_each(|_| queue.submit(1, usize::MAX, "flood").unwrap());
        queue.submit(2, usize::MAX, "other").unwrap();
        assert!(queue.submit(2, usize::MAX, "other").is_err());
    }
}
