//! Writes a [`Sample`] as OpenMetrics text. The only words of a tenant's in it are tenants' names,
//! which are letters, digits, `_` and `-`.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tenon_dpdk::packet::Flaw;
use tenon_dpdk::{QueueStats, Stats};
use tenon_protocol::control::WorkerInfo;
use tenon_protocol::monitor::{LATENCY_BOUNDS_US, Sample, TenantUse};

use super::series::Series;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric with one series for each `T`: its type, name, help and value.
type Metric<T> = (MetricType, &'static str, &'static str, fn(&T) -> Option<u64>);

/// A metric whose name ends like this has its value in microseconds until it is written.
const SECONDS: &str = "_seconds";

#[rustfmt::skip]
const OF_SERVER: &[Metric<Sample>] = &[
    (Gauge, "start_time_seconds", "When the server started, since the Unix epoch", |it| Some(it.started_ms * 1000)),
    (Counter, "requests", "Requests that were answered", |it| Some(it.latencies.iter().sum())),
    (Counter, "slow_calls", "Calls that the slow-call log took", |it| Some(it.slow_calls)),
    (Gauge, "tenants", "Tenants", |it| Some(it.tenants.len() as u64)),
    (Gauge, "suspended_tenants", "Tenants that are suspended", |it| total(it, |it| it.is_suspended.into())),
    (Gauge, "connections", "Connections of tenants", |it| total(it, |it| it.connections)),
    (Gauge, "calls", "Calls that run for long or wait", |it| total(it, |it| it.calls)),
    (Gauge, "records", "Records of all tenants", |it| total(it, |it| it.records)),
    (Gauge, "stored_bytes", "What those records and extensions take, in whichever tier", |it| total(it, |it| it.stored_bytes)),
    (Gauge, "memory_limit_bytes", "The most that the process may take", |it| Some(it.memory.limit_bytes)),
    (Gauge, "memory_resident_bytes", "What the process has in memory", |it| Some(it.memory.resident_bytes)),
    (Gauge, "memory_store_bytes", "Memory of records and indexes", |it| Some(it.memory.store_bytes)),
    (Gauge, "disk_used_bytes", "What the store takes on disk", |it| Some(it.disk?.used_bytes)),
    (Gauge, "disk_free_bytes", "What its file system has left", |it| Some(it.disk?.free_bytes)),
    (Counter, "shared_tier_written_bytes", "Bytes uploaded", |it| Some(it.shared_tier?.written_bytes)),
    (Counter, "shared_tier_read_bytes", "Bytes downloaded", |it| Some(it.shared_tier?.read_bytes)),
    (Counter, "shared_tier_errors", "Operations on the shared tier that failed", |it| Some(it.shared_tier?.errors)),
    (Gauge, "builds_running", "Pushes under way", |it| Some(it.builds.running)),
    (Counter, "build_seconds", "Time that pushes took", |it| Some(it.builds.time_us)),
    (Gauge, "loaded_libraries", "Extensions' libraries that are loaded", |it| Some(it.builds.loaded_libraries)),
    (Gauge, "cluster_revision", "Revision of the map by which the node serves", |it| Some(it.cluster?.revision)),
    (Gauge, "cluster_view", "The node's view, or 0 while it may not serve", |it| Some(it.cluster?.view.unwrap_or(0).into())),
    (Gauge, "cluster_backup_whole", "1 if the node's backup can take over", |it| Some(it.cluster?.is_backup_whole.into())),
    (Gauge, "cluster_nodes", "Nodes that have not been taken over", |it| Some(it.cluster?.nodes)),
    (Gauge, "cluster_down_nodes", "Those whose lease has ended", |it| Some(it.cluster?.down_nodes)),
    (Gauge, "cluster_moves", "Moves to this node", |it| Some(it.cluster?.moves)),
    (Gauge, "cluster_held_up_moves", "Those whose last attempt has failed", |it| Some(it.cluster?.held_up_moves)),
    (Gauge, "cluster_awaited_records", "Records that those moves have yet to bring", |it| Some(it.cluster?.awaited_records)),
    (Gauge, "cluster_priority_keys", "Keys that requests have had to wait for in those moves", |it| Some(it.cluster?.priority_keys)),
    (Gauge, "rack_peers", "Nodes whose memory this one can read", |it| Some(it.cluster?.rack?.peers)),
    (Gauge, "rack_share_per_mille", "This node's part of the rack's gets", |it| Some(it.cluster?.rack?.share_per_mille.into())),
    (Counter, "rack_peer_gets", "Gets answered from another node's memory", |it| Some(it.cluster?.rack?.peer_gets)),
    (Counter, "rack_declined_gets", "Gets that had to be left to their owner", |it| Some(it.cluster?.rack?.declined_gets)),
];

#[rustfmt::skip]
const OF_WORKER: &[Metric<WorkerInfo>] = &[
    (Counter, "worker_busy_seconds", "Time spent on requests", |it| Some(it.busy_us)),
    (Counter, "worker_slices", "Time slices run", |it| Some(it.slices)),
    (Counter, "worker_stolen_tasks", "Tasks taken from other workers", |it| Some(it.stolen)),
    (Counter, "worker_received_datagrams", "Datagrams read", |it| Some(it.datagrams.received)),
    (Counter, "worker_rejected_datagrams", "Those that were malformed, forged, replayed or for no channel", |it| Some(it.datagrams.rejected)),
    (Counter, "worker_stolen_datagrams", "Those taken from other workers' queues", |it| Some(it.datagrams.stolen)),
    (Counter, "worker_sent_datagrams", "Datagrams sent", |it| Some(it.datagrams.sent)),
    (Counter, "worker_resent_datagrams", "Datagrams of replies that were sent again", |it| Some(it.datagrams.resent)),
];

#[rustfmt::skip]
const OF_TENANT: &[Metric<TenantUse>] = &[
    (Counter, "tenant_requests", "Requests made", |it| Some(it.requests)),
    (Counter, "tenant_throttled_requests", "Requests refused for their rate", |it| Some(it.throttled_requests)),
    (Counter, "tenant_cpu_seconds", "Workers' time used", |it| Some(it.cpu_time_us)),
    (Gauge, "tenant_records", "Records", |it| Some(it.records)),
    (Gauge, "tenant_stored_bytes", "What records and extensions take", |it| Some(it.stored_bytes)),
    (Gauge, "tenant_connections", "Connections", |it| Some(it.connections)),
    (Gauge, "tenant_calls", "Calls that run for long or wait", |it| Some(it.calls)),
];

#[rustfmt::skip]
const OF_DEVICE: &[Metric<Stats>] = &[
    (Counter, "dpdk_arp_requests", "ARP requests for the device's address", |it| Some(it.arp_requests)),
    (Counter, "dpdk_missed_frames", "Frames that found a receive queue full", |it| Some(it.missed)),
    (Gauge, "dpdk_buffers", "Buffers in the device's rings and in workers' hands", |it| Some(it.buffers_in_use)),
];

#[rustfmt::skip]
const OF_QUEUE: &[Metric<QueueStats>] = &[
    (Counter, "dpdk_received_datagrams", "Datagrams that arrived on the queue", |it| Some(it.received)),
    (Counter, "dpdk_sent_datagrams", "Datagrams that left on it", |it| Some(it.sent)),
    (Counter, "dpdk_unsent_datagrams", "Datagrams that found it full", |it| Some(it.unsent)),
];

const STEERING: Metric<()> =
    (Gauge, "dpdk_steering", "How the device chooses a queue", |_| Some(1));
const DROPPED: Metric<u64> = (Counter, "dpdk_dropped_frames", "Frames of no use", |it| Some(*it));

const ERRORS: Metric<u64> =
    (Counter, "errors", "Requests and sign-ins that failed", |it| Some(*it));
const BUILDS: Metric<u64> = (Counter, "builds", "Pushes that have ended", |it| Some(*it));

fn total(sample: &Sample, of: fn(&TenantUse) -> u64) -> Option<u64> {
    Some(sample.tenants.iter().map(of).sum())
}

/// What one scrape remembers for the next.
#[derive(Default)]
pub struct Page(Series);

impl Page {
    pub fn render(&mut self, sample: Sample, device: Option<Stats>) -> String {
        let tenants = self.0.update(sample.tenants.clone());
        let (mut registry, mut page) = (Registry::with_prefix("tenon"), String::new());
        registry.register_collector(Box::new(Scrape { sample, tenants, device }));
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

#[derive(Debug)]
struct Scrape {
    sample: Sample,
    /// Those that are shown.
    tenants: Vec<TenantUse>,
    device: Option<Stats>,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (Self { sample, tenants, device }, encoder) = (self, &mut encoder);
        write(encoder, OF_SERVER, None, [("", sample)])?;
        let errors = sample.errors.iter().map(|(kind, count)| (kind, count));
        write(encoder, &[ERRORS], Some("kind"), errors)?;
        let builds = &sample.builds;
        let outcomes = [
            ("accepted", &builds.accepted),
            ("refused", &builds.refused),
            ("failed", &builds.failed),
        ];
        write(encoder, &[BUILDS], Some("outcome"), outcomes)?;
        write(encoder, OF_WORKER, Some("worker"), sample.workers.iter().enumerate())?;
        write(encoder, OF_TENANT, Some("tenant"), tenants.iter().map(|it| (&it.name, it)))?;
        if let Some(device) = device {
            write(encoder, &[STEERING], Some("by"), [(device.steering.name(), &())])?;
            write(encoder, OF_DEVICE, None, [("", device)])?;
            write(encoder, OF_QUEUE, Some("queue"), device.queues.iter().enumerate())?;
            let dropped = Flaw::ALL.map(|(flaw, name)| (name, &device.dropped[flaw as usize]));
            write(encoder, &[DROPPED], Some("reason"), dropped)?;
        }

        let bounds = LATENCY_BOUNDS_US.into_iter().map(seconds).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(sample.latencies.iter().copied()).collect();
        let help = "Time from reading a request to having its reply ready and durable";
        let (sum, count) = (seconds(sample.latency_sum_us), sample.latencies.iter().sum());
        (encoder.encode_descriptor(
            "request_duration_seconds",
            help,
            None,
            MetricType::Histogram,
        )?)
        .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

/// Writes each of `metrics` for each of `subjects`, which `label` tells apart.
fn write<'a, T: 'a>(
    encoder: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    label: Option<&str>,
    subjects: impl IntoIterator<Item = (impl ToString, &'a T)> + Clone,
) -> fmt::Result {
    for (kind, name, help, value) in metrics {
        let values = subjects.clone().into_iter().filter_map(|(id, it)| Some((id, value(it)?)));
        let mut values = values.peekable();
        if values.peek().is_none() {
            continue;
        }
        let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
        for (id, value) in values {
            let encode = |series: &mut MetricEncoder| match (kind, name.ends_with(SECONDS)) {
                (Counter, true) => {
                    series.encode_counter::<NoLabelSet, _, u64>(&seconds(value), None)
                }
                (Counter, false) => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
                (_, true) => series.encode_gauge(&seconds(value)),
                (_, false) => series.encode_gauge(&value),
            };
            match label {
                Some(label) => encode(&mut family.encode_family(&[(label, id.to_string())])?),
                None => encode(&mut family),
            }?;
        }
    }
    Ok(())
}

fn seconds(us: u64) -> f64 {
    us as f64 / 1e6
}
