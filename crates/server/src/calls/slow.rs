//! The slow-call log: the latest calls that used much of the workers' time.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_protocol::monitor::{CallInfo, SlowCall};
use tenon_store::{Clock, SystemClock};

/// How many are kept. Once it is full, a tenant that has this many makes room among its own.
const MOST_CALLS: usize = 256;
const TENANT_CALLS: usize = 32;

/// How many go to the server's log each time that [`SlowLog::report`] is called.
const REPORTED: usize = 2;

pub struct SlowLog {
    pub threshold: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with its tenant's id, oldest first.
    calls: VecDeque<(u32, SlowCall)>,
    total: u64,
    /// The first few since the last report, and the total then.
    unreported: Vec<SlowCall>,
    reported_total: u64,
}

impl SlowLog {
    pub fn new(threshold: Duration) -> Self {
        Self { threshold, state: Mutex::default() }
    }

    pub fn add(&self, tenant_id: u32, call: CallInfo, outcome: &str) {
        let CallInfo { tenant, function, age_us, cpu_time_us, .. } = call;
        let (at_ms, outcome) = (SystemClock.now_ms(), outcome.to_owned());
        let call = SlowCall { at_ms, tenant, function, age_us, cpu_time_us, outcome };
        let State { calls, total, unreported, .. } = &mut *self.state.lock();
        if calls.len() == MOST_CALLS {
            let mut own =
                calls.iter().enumerate().filter(|(_, it)| it.0 == tenant_id).map(|it| it.0);
            let oldest = own.next().filter(|_| own.count() + 1 >= TENANT_CALLS);
            calls.remove(oldest.unwrap_or(0));
        }
        if unreported.len() < REPORTED {
            unreported.push(call.clone());
        }
        calls.push_back((tenant_id, call));
        *total += 1;
    }

    /// Those of one tenant, or of all, oldest first.
    pub fn list(&self, tenant_id: Option<u32>) -> Vec<SlowCall> {
        let calls = &self.state.lock().calls;
        let wanted = calls.iter().filter(|it| tenant_id.is_none_or(|id| id == it.0));
        wanted.map(|(_, call)| call.clone()).collect()
    }

    pub fn total(&self) -> u64 {
        self.state.lock().total
    }

    /// Writes a few new ones to the server's log. That may block, so it is not for a worker.
    pub fn report(&self) {
        let mut state = self.state.lock();
        let (calls, total) = (std::mem::take(&mut state.unreported), state.total);
        let mut skipped = total - std::mem::replace(&mut state.reported_total, total);
        drop(state);
        skipped -= calls.len() as u64;
        for SlowCall { tenant, function, age_us, cpu_time_us, outcome, .. } in calls {
            let skipped = std::mem::take(&mut skipped);
            tracing::warn!(tenant, function, cpu_time_us, age_us, outcome, skipped, "slow call");
        }
    }
}

#[cfg(test)]
mod tests {
    use tenon_protocol::monitor::CallState;

    use super::*;

    #[test]
    fn a_tenant_with_many_slow_calls_does_not_push_out_anothers() {
        let log = SlowLog::new(Duration::ZERO);
        let call = |cpu_time_us| {
            let (tenant, function, state) = (String::new(), String::new(), CallState::Running);
            CallInfo { id: 0, tenant, function, age_us: 0, cpu_time_us, state }
        };
        log.add(1, call(0), "ok");
        (1..=1000).for_each(|number| log.add(2, call(number), "ok"));
        assert_eq!((log.list(None).len(), log.list(Some(1)).len()), (MOST_CALLS, 1));
        assert_eq!(log.list(Some(2)).last().unwrap().cpu_time_us, 1000);
        assert_eq!((log.total(), log.state.lock().unreported.len()), (1001, REPORTED));
    }
}
