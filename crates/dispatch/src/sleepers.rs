//! A worker's tasks that may wait for ever: for their waker, for a time, or for their client to leave.

use std::collections::BTreeSet;
use std::task::Waker;
use std::time::Instant;

use hashbrown::HashMap;

use crate::{Next, Service, Task};

pub struct Sleepers<S: Service> {
    /// Each under the number of its waker.
    tasks: HashMap<u64, Sleeper<S>>,
    alarms: BTreeSet<(Instant, u64)>,
}

struct Sleeper<S: Service> {
    task: Task<S>,
    alarm: Option<Instant>,
    /// Its number among those of its connection.
    place: usize,
}

impl<S: Service> Sleepers<S> {
    pub fn new() -> Self {
        Self { tasks: HashMap::new(), alarms: BTreeSet::new() }
    }

    /// Gives the task back if its client has left.
    pub fn add(
        &mut self,
        mut task: Task<S>,
        (waker, number): &(Waker, u64),
        alarm: Option<Instant>,
    ) -> Option<Task<S>> {
        task.next = Next::Resume;
        task.claim.fall_asleep();
        let Some(place) = task.claim.connection.add_sleeper(waker) else { return Some(task) };
        self.alarms.extend(alarm.map(|at| (at, *number)));
        self.tasks.insert(*number, Sleeper { task, alarm, place });
        None
    }

    pub fn wake(&mut self, number: u64) -> Option<Task<S>> {
        let Sleeper { task, alarm, place } = self.tasks.remove(&number)?;
        alarm.inspect(|at| _ = self.alarms.remove(&(*at, number)));
        task.claim.connection.remove_sleeper(place);
        Some(task)
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn next_due(&mut self, now: Instant) -> Option<Task<S>> {
        let (_, number) = self.alarms.first().filter(|(at, _)| *at <= now)?;
        self.wake(*number)
    }
}
