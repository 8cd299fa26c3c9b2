//! What a run measured, for people and as JSON.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

use crate::driver::Tally;
use crate::{Distribution, Options, Via, WorkloadName};

/// The result of one run, in which every reply was right.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Operations finished in each second. One operation may take several requests.
    pub ops_per_sec: f64,
    /// Operations finished in the measured time.
    pub operations: u64,
    /// From an operation's start, or from when it was due in an open loop, to its last reply.
    pub latency_us: Latency,
    /// The share of its time that the generator had work to do; near 1, it may be the bottleneck.
    /// Unknown through the async client.
    pub generator_busy: Option<f64>,
    /// With `--follow`, the operations finished in each 10 ms.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<u64>,
    /// What was run.
    pub settings: Options,
}

/// Percentiles of latency in microseconds, to three significant digits.
#[derive(Clone, Copy, Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Report {
    pub(crate) fn new(options: &Options, mut tally: Tally) -> Self {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|quantile| tally.latency_ns(quantile) as f64 / 1e3);
        let secs = options.duration.as_secs_f64();
        let busy = tally.busy_ns as f64 / 1e9 / secs / f64::from(options.threads);
        let records = options.records_per_tenant() * options.tenants;
        Self {
            ops_per_sec: tally.measured as f64 / secs,
            operations: tally.measured,
            latency_us: Latency { p50, p90, p99, p999, max },
            generator_busy: (!options.client && !options.embedded).then_some(busy.min(1.0)),
            timeline: tally.timeline,
            settings: Options { records, resp_auth: None, ..options.clone() },
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.settings;
        writeln!(f, "workload    {}", describe_workload(settings))?;
        writeln!(f, "records     {}", describe_records(settings))?;
        writeln!(f, "load        {}", describe_load(settings))?;
        write!(f, "throughput  {} operations/s", HumanCount(self.ops_per_sec.round() as u64))?;
        if settings.rate.is_some_and(|rate| self.ops_per_sec + 1.0 < 0.95 * f64::from(rate)) {
            write!(f, ", short of the rate asked for")?;
        }
        let Latency { p50, p90, p99, p999, max } = self.latency_us;
        write!(f, "\nlatency µs  p50 {p50:.1}, p90 {p90:.1}, p99 {p99:.1}, ")?;
        write!(f, "p99.9 {p999:.1}, max {max:.1}")?;
        match self.generator_busy {
            Some(busy) => write!(f, "\ngenerator   {:.0}% busy", busy * 100.0),
            None => Ok(()),
        }
    }
}

fn describe_workload(settings: &Options) -> String {
    if settings.echo.is_some() {
        return "keys echoed".to_owned();
    }
    let name = match settings.workload {
        WorkloadName::Aggregate if settings.order > 1 => {
            format!("aggregate of {}, order {}", settings.list_keys, settings.order)
        }
        WorkloadName::Tao => "TAO mix, with a list on 1 object in 10".to_owned(),
        WorkloadName::Tree => format!("searches of trees of depth {}", settings.tree_depth),
        WorkloadName::Ratelimit => "rate limiter".to_owned(),
        WorkloadName::Queue => "queue: put, take and ack".to_owned(),
        WorkloadName::Leaderboard => "leaderboard: set and top 10".to_owned(),
        WorkloadName::Aggregate => format!("aggregate of {}", settings.list_keys),
        WorkloadName::Mixed => {
            let Options { long_percent, list_keys, .. } = settings;
            format!("reads, timed, among {long_percent}% sums of {list_keys}")
        }
        WorkloadName::Incr => "increments".to_owned(),
        WorkloadName::Mget => format!("reads of {} records at once", settings.list_keys),
        WorkloadName::Overwrite => "overwrites".to_owned(),
        WorkloadName::Insert => "inserts".to_owned(),
        WorkloadName::Churn => "deletes, each followed by a put".to_owned(),
        WorkloadName::Expire => format!("inserts that expire after {:?}", settings.ttl),
        letter => format!("YCSB-{letter:?}"),
    };
    let via = match (settings.via, &settings.resp) {
        (Via::Plain, _) => "plain",
        (Via::Combined, _) => "objects plain and ranges as calls",
        (Via::Call, None) => "as calls",
        (Via::Call, Some(_)) => "as Lua scripts",
    };
    let way = match settings.door {
        Some(_) => ", through the Redis door",
        None if settings.embedded => ", embedded",
        None => "",
    };
    format!("{name}, {via}{way}")
}

fn describe_records(settings: &Options) -> String {
    let Options { records, tenants, key_size, value_size, .. } = *settings;
    let chosen = match (settings.workload, settings.distribution) {
        (WorkloadName::Insert | WorkloadName::Expire, _) => "always new".to_owned(),
        (WorkloadName::Queue, _) => format!("{} waiting", HumanCount(records.into())),
        (_, Distribution::Zipf) => format!("{}, Zipf 0.99", HumanCount(records.into())),
        (_, Distribution::Uniform) => format!("{}, uniform", HumanCount(records.into())),
    };
    let sizes = match settings.workload {
        WorkloadName::Tao | WorkloadName::Queue => format!("{value_size} B values, "),
        WorkloadName::Ratelimit | WorkloadName::Incr => format!("{key_size} B keys, "),
        WorkloadName::Tree | WorkloadName::Leaderboard => String::new(),
        _ => format!("{key_size} B keys, {value_size} B values, "),
    };
    format!("{chosen}, {sizes}{}", counted(tenants, "tenant"))
}

fn describe_load(settings: &Options) -> String {
    let threads = counted(settings.threads, "thread");
    if settings.embedded {
        return format!("{threads}, {:?}", settings.duration);
    }
    let pace = match settings.rate {
        Some(rate) => format!("open loop at {}/s", HumanCount(rate.into())),
        None if settings.client => "async client".to_owned(),
        None => "closed loop".to_owned(),
    };
    let connections = counted(settings.connections, "connection");
    format!("{pace}, {connections} of depth {}, {threads}, {:?}", settings.depth, settings.duration)
}

fn counted(count: u32, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count.into()), if count == 1 { "" } else { "s" })
}
