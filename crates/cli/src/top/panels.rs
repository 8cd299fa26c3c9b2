//! A reading in words, for the screen and for a pipe alike.

use indicatif::HumanBytes;

use super::reading::Reading;
use crate::output::{escape, times};

pub const TENANT_TITLES: [&str; 4] = ["TENANT", "REQ/S", "CPU", "STORED"];
pub const FUNCTION_TITLES: [&str; 4] = ["FUNCTION", "CALL/S", "ERR/S", "CPU"];

/// One line on memory or a tier.
pub struct Tier {
    pub title: &'static str,
    pub text: String,
    /// How full it is, if it has a size.
    pub fill: Option<f64>,
}

pub fn summary(reading: &Reading) -> String {
    let Reading { tenant_count, connections, calls, builds, .. } = reading;
    let (uptime, builds) = (times::span(reading.uptime_us), builds.running);
    format!(
        "up {uptime}  tenants {tenant_count}  conns {connections}  calls {calls}  builds {builds}"
    )
}

pub fn throughput(reading: &Reading) -> String {
    let errors = count(reading.errors_per_sec.values().sum());
    format!("Requests {}/s, errors {errors}/s", count(reading.requests_per_sec))
}

pub fn latency(reading: &Reading) -> String {
    let [p50, p99] = percentiles(reading);
    format!("Latency {p50} {p99}")
}

pub fn percentiles(reading: &Reading) -> [String; 2] {
    [("p50", reading.p50_us), ("p99", reading.p99_us)]
        .map(|(name, us)| format!("{name} {}", us.map_or("-".into(), times::span)))
}

pub fn tiers(reading: &Reading) -> impl Iterator<Item = Tier> {
    let Reading { memory, disk, shared_tier, .. } = reading;
    let plain = |title, text| Tier { title, text, fill: None };
    let filled = |title, used: u64, size: u64| Tier {
        title,
        text: format!("{} of {}", HumanBytes(used), HumanBytes(size)),
        fill: Some((used as f64 / size.max(1) as f64).min(1.0)),
    };
    let shared = shared_tier.as_ref().map_or("none".into(), |tier| {
        let [out, back] = [tier.written_bytes_per_sec, tier.read_bytes_per_sec].map(count);
        let failing = if tier.errors_per_sec > 0.0 { "FAILING, " } else { "" };
        format!("{failing}{out}B/s out, {back}B/s in")
    });
    let records = count(reading.records as f64);
    [
        filled("Process", memory.resident_bytes, memory.limit_bytes),
        filled("Heap", memory.store_bytes, memory.limit_bytes),
        disk.map_or(plain("Disk", "none".into()), |disk| {
            filled("Disk", disk.used_bytes, disk.used_bytes + disk.free_bytes)
        }),
        plain("Shared", shared),
        plain("Records", format!("{records}, in {}", HumanBytes(reading.stored_bytes))),
    ]
    .into_iter()
}

pub fn tenants(reading: &Reading) -> impl Iterator<Item = [String; 4]> {
    reading.tenants.iter().map(|it| {
        let rate = if it.is_suspended { "susp.".into() } else { count(it.requests_per_sec) };
        [escape::line(&it.name), rate, percent(it.cpu), HumanBytes(it.stored_bytes).to_string()]
    })
}

pub fn functions(reading: &Reading) -> impl Iterator<Item = [String; 4]> {
    reading.functions.iter().map(|it| {
        let name = escape::line(&format!("{}/{}", it.tenant, it.function));
        [name, count(it.calls_per_sec), count(it.errors_per_sec), percent(it.cpu)]
    })
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A number in at most six characters.
pub fn count(number: f64) -> String {
    match number {
        ..999.5 => format!("{:.0}", number.abs()),
        ..999_950.0 => format!("{:.1}k", number / 1e3),
        ..999_950_000.0 => format!("{:.1}M", number / 1e6),
        _ => format!("{:.1}G", number / 1e9),
    }
}
