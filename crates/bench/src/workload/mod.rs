//! Workloads: what to ask for, and what the answers must be.
//!
//! To add one, implement [`Dataset`] and [`Workload`] in a file here, and name it in [`choose`].

mod aggregate;
mod churn;
mod echo;
mod incr;
mod insert;
mod leaderboard;
mod mget;
mod mixed;
mod queue;
mod ratelimit;
mod sweep;
mod tao;
mod tree;
mod ycsb;

use std::sync::Arc;

use anyhow::Result;
pub use sweep::Sweep;

use crate::driver::Job;
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::Rng;
use crate::{Options, WorkloadName};

/// What must be on the server before a workload starts. By default, nothing.
pub trait Dataset: Send + Sync {
    /// The functions that the workload calls.
    fn functions(&self) -> &[&'static Function] {
        &[]
    }

    /// Tenant `t` has this many records, numbered from `t` times as many.
    fn records_per_tenant(&self) -> u32 {
        0
    }

    /// How many records the workload has made so far, numbered from 0, that will stay.
    fn inserted(&self) -> u32 {
        0
    }

    /// Writes the first value of record `number` to [`Composer::value`].
    fn first_value(&self, number: u32, _composer: &mut Composer) {
        unreachable!("record {number} is not in the dataset")
    }

    /// The request that makes record `number`. By default, a put of its first value.
    fn load<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        self.first_value(number, composer);
        composer.put(number, None)
    }

    /// Checks the answer to that request.
    fn check_loaded(&self, answer: &Answer) -> Result<()> {
        answer.written()
    }

    /// The request that removes record `number` from a Redis-protocol server.
    fn remove<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        Request::Delete { key: composer.key(number) }
    }
}

/// A stream of operations, each a chain of requests in which one's answer leads to the next.
pub trait Workload: Send + Sync + 'static {
    /// What an operation in flight has to remember.
    type Operation: Send;

    /// Starts an operation of `tenant`'s, or says that it has no more.
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Self::Operation, Request<'c>)>;

    /// Checks the answer to an operation's last request, and returns its next one, if any.
    fn advance<'c>(
        &self,
        operation: &mut Self::Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>>;

    /// Whether an operation's latency counts.
    #[inline(always)]
    fn is_timed(_operation: &Self::Operation) -> bool {
        true
    }
}

/// The workload that `options` name, as its data and its operations.
pub fn choose(options: &Options) -> (Arc<dyn Dataset>, Arc<dyn Job>) {
    fn both(workload: impl Dataset + Workload) -> (Arc<dyn Dataset>, Arc<dyn Job>) {
        let workload = Arc::new(workload);
        (workload.clone(), workload)
    }
    let ycsb = |read_percent, change| both(ycsb::Ycsb::new(options, read_percent, change));
    match options.workload {
        _ if options.echo.is_some() => both(echo::Echo::new(options)),
        WorkloadName::A => ycsb(50, ycsb::Kind::Write),
        WorkloadName::B => ycsb(95, ycsb::Kind::Write),
        WorkloadName::C => ycsb(100, ycsb::Kind::Write),
        WorkloadName::F => ycsb(50, ycsb::Kind::Modify),
        WorkloadName::Overwrite => ycsb(0, ycsb::Kind::Write),
        WorkloadName::Incr => both(incr::Counters::new(options)),
        WorkloadName::Mget => both(mget::ManyReads::new(options)),
        WorkloadName::Aggregate if options.order > 1 => {
            both(aggregate::Aggregate::new(options, &aggregate::POLYNOMIAL))
        }
        WorkloadName::Aggregate => both(aggregate::Aggregate::new(options, &aggregate::SUM)),
        WorkloadName::Mixed => both(mixed::Mixed::new(options)),
        WorkloadName::Insert => both(insert::Insert::new(options, false)),
        WorkloadName::Expire => both(insert::Insert::new(options, true)),
        WorkloadName::Churn => both(churn::Churn::new(options)),
        WorkloadName::Tao => both(tao::Tao::new(options)),
        WorkloadName::Tree => both(tree::Trees::new(options)),
        WorkloadName::Ratelimit => both(ratelimit::RateLimit::new(options)),
        WorkloadName::Queue => both(queue::Queue::new(options)),
        WorkloadName::Leaderboard => both(leaderboard::Leaderboard::new(options)),
    }
}
