//! Turns two samples of a server's counters into rates, percentiles and the busiest of each kind.

use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use tenon_client::blocking::Client;
use tenon_client::monitor::{Builds, DiskUse, FunctionUse, LATENCY_BOUNDS_US, MemoryUse, Sample};

use crate::target::Target;

/// How many tenants, and functions, a reading has at most.
const MOST_ROWS: usize = 64;

/// A server that takes longer to answer is shown as gone.
const TIMEOUT: Duration = Duration::from_secs(3);

/// What a server has done in one interval, and what it held at the end.
#[derive(Serialize)]
pub struct Reading {
    pub uptime_us: u64,
    pub requests_per_sec: f64,
    /// Only the kinds that there were.
    pub errors_per_sec: BTreeMap<String, f64>,
    /// There are none without requests.
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    /// The part of the interval that each worker spent on requests.
    pub workers_busy: Vec<f64>,
    pub memory: MemoryUse,
    pub disk: Option<DiskUse>,
    pub shared_tier: Option<TierRates>,
    pub builds: Builds,
    pub tenant_count: usize,
    pub connections: u64,
    pub calls: u64,
    pub records: u64,
    pub stored_bytes: u64,
    /// Busiest first.
    pub tenants: Vec<TenantRates>,
    pub functions: Vec<FunctionRates>,
}

#[derive(Serialize)]
pub struct TierRates {
    pub written_bytes_per_sec: f64,
    pub read_bytes_per_sec: f64,
    pub errors_per_sec: f64,
}

#[derive(Serialize)]
pub struct TenantRates {
    pub name: String,
    pub is_suspended: bool,
    pub requests_per_sec: f64,
    /// In workers.
    pub cpu: f64,
    pub stored_bytes: u64,
}

#[derive(Serialize)]
pub struct FunctionRates {
    pub tenant: String,
    pub function: String,
    pub calls_per_sec: f64,
    pub errors_per_sec: f64,
    /// In workers.
    pub cpu: f64,
}

/// Takes readings, one after another.
pub struct Reader {
    target: Target,
    /// After a failure there is none. The next reads the URL again, as the address may have changed.
    link: Option<Link>,
    busiest: Vec<String>,
}

struct Link {
    client: Client,
    last: Sample,
    /// The tenants whose functions that has.
    asked: Vec<String>,
}

impl Link {
    fn open(target: &Target) -> Result<Self> {
        let client = target.operator()?.with_timeout(TIMEOUT);
        Ok(Self { last: client.sample(&[])?, client, asked: Vec::new() })
    }
}

impl Reader {
    pub fn connect(target: &Target) -> Result<Self> {
        Ok(Self { target: target.clone(), link: Some(Link::open(target)?), busiest: Vec::new() })
    }

    /// It takes `interval`, also when it fails.
    pub fn read(&mut self, interval: Duration) -> Result<Reading> {
        let link = self.link.take().map_or_else(|| Link::open(&self.target), Ok);
        thread::sleep(interval);
        let Link { client, last, asked } = link?;
        let now = client.sample(&self.busiest)?;
        ensure!(now.started_ms == last.started_ms, "the server has restarted");
        let reading = Reading::between(&last, &asked, &now);
        let busiest = reading.tenants.iter().map(|tenant| tenant.name.clone()).collect();
        self.link =
            Some(Link { client, last: now, asked: std::mem::replace(&mut self.busiest, busiest) });
        Ok(reading)
    }

    /// The same, with the functions of the tenants that were busiest in the reading before.
    pub fn read_whole(&mut self, interval: Duration) -> Result<Reading> {
        self.read(Duration::ZERO).and_then(|_| self.read(interval))
    }
}

impl Reading {
    fn between(then: &Sample, asked_then: &[String], now: &Sample) -> Self {
        let pace = Pace((now.uptime_us - then.uptime_us).max(1) as f64 / 1e6);
        let latencies: Vec<_> =
            now.latencies.iter().zip(&then.latencies).map(|(a, b)| a - b).collect();
        let errors = (now.errors.iter().zip(&then.errors))
            .map(|((kind, now), (_, then))| (kind.clone(), pace.rate(*then, *now)));
        let workers = now.workers.iter().zip(&then.workers);
        Self {
            uptime_us: now.uptime_us,
            requests_per_sec: pace.rate(0, latencies.iter().sum()),
            errors_per_sec: errors.filter(|(_, rate)| *rate > 0.0).collect(),
            p50_us: percentile(&latencies, 0.5),
            p99_us: percentile(&latencies, 0.99),
            workers_busy: workers.map(|(a, b)| pace.share(b.busy_us, a.busy_us).min(1.0)).collect(),
            memory: now.memory,
            disk: now.disk,
            shared_tier: now.shared_tier.zip(then.shared_tier).map(|(now, then)| TierRates {
                written_bytes_per_sec: pace.rate(then.written_bytes, now.written_bytes),
                read_bytes_per_sec: pace.rate(then.read_bytes, now.read_bytes),
                errors_per_sec: pace.rate(then.errors, now.errors),
            }),
            builds: now.builds,
            tenant_count: now.tenants.len(),
            connections: now.tenants.iter().map(|tenant| tenant.connections).sum(),
            calls: now.tenants.iter().map(|tenant| tenant.calls).sum(),
            records: now.tenants.iter().map(|tenant| tenant.records).sum(),
            stored_bytes: now.tenants.iter().map(|tenant| tenant.stored_bytes).sum(),
            tenants: pace.tenants(then, now),
            functions: pace.functions(then, asked_then, now),
        }
    }
}

/// The seconds between two samples.
#[derive(Clone, Copy)]
struct Pace(f64);

impl Pace {
    /// A counter that has fallen has begun anew, as a function's does with a push.
    fn rate(self, then: u64, now: u64) -> f64 {
        now.checked_sub(then).unwrap_or(now) as f64 / self.0
    }

    fn share(self, then_us: u64, now_us: u64) -> f64 {
        self.rate(then_us, now_us) / 1e6
    }

    fn tenants(self, then: &Sample, now: &Sample) -> Vec<TenantRates> {
        let before: HashMap<_, _> =
            then.tenants.iter().map(|it| (it.id, (it.requests, it.cpu_time_us))).collect();
        let rates = now.tenants.iter().map(|now| {
            let (requests, cpu_time_us) = before.get(&now.id).copied().unwrap_or_default();
            TenantRates {
                name: now.name.clone(),
                is_suspended: now.is_suspended,
                requests_per_sec: self.rate(requests, now.requests),
                cpu: self.share(cpu_time_us, now.cpu_time_us),
                stored_bytes: now.stored_bytes,
            }
        });
        busiest(rates, |it| (it.cpu, it.stored_bytes as f64))
    }

    fn functions(self, then: &Sample, asked_then: &[String], now: &Sample) -> Vec<FunctionRates> {
        let before: HashMap<_, _> =
            then.functions.iter().map(|it| ((&it.tenant, &it.function), it)).collect();
        let uncalled = FunctionUse::default();
        let rates = now.functions.iter().filter(|it| asked_then.contains(&it.tenant)).map(|now| {
            let then = before.get(&(&now.tenant, &now.function)).copied().unwrap_or(&uncalled);
            FunctionRates {
                tenant: now.tenant.clone(),
                function: now.function.clone(),
                calls_per_sec: self.rate(then.calls, now.calls),
                errors_per_sec: self.rate(then.errors, now.errors),
                cpu: self.share(then.cpu_time_us, now.cpu_time_us),
            }
        });
        let active = rates.filter(|it| it.calls_per_sec + it.cpu > 0.0);
        busiest(active, |it| (it.cpu, it.calls_per_sec))
    }
}

fn busiest<T>(all: impl Iterator<Item = T>, load: fn(&T) -> (f64, f64)) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| load(b).partial_cmp(&load(a)).expect("a rate is a number"));
    all.truncate(MOST_ROWS);
    all
}

/// Takes the latencies in a bucket to be spread evenly, as Prometheus does.
fn percentile(buckets: &[u64], share: f64) -> Option<u64> {
    let (mut rank, mut lower) = (buckets.iter().sum::<u64>() as f64 * share, 0);
    for (count, upper) in buckets.iter().zip(LATENCY_BOUNDS_US) {
        if *count > 0 && rank <= *count as f64 {
            return Some(lower + ((upper - lower) as f64 * rank / *count as f64) as u64);
        }
        (rank, lower) = (rank - *count as f64, upper);
    }
    (rank > 0.0).then_some(lower)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_lies_within_its_bucket() {
        let mut buckets = [0; LATENCY_BOUNDS_US.len() + 1];
        assert_eq!(percentile(&buckets, 0.5), None);
        (buckets[3], buckets[LATENCY_BOUNDS_US.len()]) = (80, 20);
        assert_eq!(percentile(&buckets, 0.4), Some(75));
        assert_eq!(percentile(&buckets, 0.99), Some(10_000_000));
    }
}
