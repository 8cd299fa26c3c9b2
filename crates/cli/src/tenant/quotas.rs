//! Quotas as people type and read them.

use std::time::Duration;

use clap::{Arg, ArgGroup, ArgMatches, FromArgMatches};
use indicatif::{HumanBytes, HumanCount};
use tenon_client::{Quota, QuotaChanges, TenantInfo};

#[derive(Clone, Copy)]
enum Unit {
    Count,
    Bytes,
    Millis,
}

/// One quota on the command line.
struct Flag {
    quota: Quota,
    name: &'static str,
    unit: Unit,
    /// What it limits, as a table says it.
    title: &'static str,
    /// Its default, as `--help` says it.
    default: &'static str,
    /// How much of it a tenant uses, if the server says.
    used: fn(&TenantInfo) -> Option<u64>,
}

const MOST: &str = "most of what the other tenants leave free";
const HALF: &str = "half of what the other tenants leave free";

#[rustfmt::skip]
static FLAGS: [Flag; 9] = {
    use Quota::*;
    use Unit::*;
    const fn flag(
        quota: Quota, name: &'static str, unit: Unit, title: &'static str, default: &'static str,
        used: fn(&TenantInfo) -> Option<u64>,
    ) -> Flag {
        Flag { quota, name, unit, title, default, used }
    }
    [
        flag(StoredBytes, "quota", Bytes, "stored bytes", MOST, |it| Some(it.stored_bytes)),
        flag(Extensions, "extensions", Count, "extensions", "256", |it| Some(it.extensions)),
        flag(Connections, "connections", Count, "connections", MOST, |it| Some(it.connections)),
        flag(Calls, "calls", Count, "calls in flight", HALF, |it| Some(it.calls)),
        flag(MemoryBytes, "call-memory", Bytes, "memory in flight", HALF, |it| Some(it.memory_bytes)),
        flag(CallTimeMs, "call-time", Millis, "CPU time of a call", "1s", |_| None),
        flag(CpuWeight, "weight", Count, "CPU weight", "1", |_| None),
        flag(RequestsPerSec, "rate", Count, "requests a second", "no limit", |_| None),
        flag(LogBytesPerSec, "log-rate", Bytes, "log output a second", "1MiB", |_| None),
    ]
};

impl Flag {
    /// `None` stands for the default.
    fn parse(&self, text: &str) -> Result<Option<u64>, String> {
        if text == "default" {
            return Ok(None);
        }
        let number = |examples| {
            parse_size::parse_size(text).map_err(|_| format!("write {examples}, or default"))
        };
        let value = match self.unit {
            Unit::Count => number("a number, such as 3, 500 or 10k")?,
            Unit::Bytes => number("a size, such as 512MiB or 2g")?,
            Unit::Millis => tenon_bench::parse_duration(text)?.as_millis() as u64,
        };
        self.quota.check(value).map_err(|refusal| refusal.to_string())?;
        Ok(Some(value))
    }

    fn show(&self, value: u64) -> String {
        match self.unit {
            Unit::Count => HumanCount(value).to_string(),
            Unit::Bytes => HumanBytes(value).to_string(),
            Unit::Millis => humantime::format_duration(Duration::from_millis(value)).to_string(),
        }
    }

    fn arg(&'static self) -> Arg {
        let value_name = match self.unit {
            Unit::Count => "N",
            Unit::Bytes => "SIZE",
            Unit::Millis => "TIME",
        };
        let (initial, rest) = self.title.split_at(1);
        (Arg::new(self.name).long(self.name).value_name(value_name))
            .help(format!("{}{rest} [default: {}]", initial.to_uppercase(), self.default))
            .help_heading("Quotas (the value `default` puts one back)")
            .value_parser(|text: &str| self.parse(text))
    }
}

/// The quota flags that were given.
pub struct QuotaFlags(pub QuotaChanges);

impl QuotaFlags {
    /// The group that makes a command need one of them.
    pub fn at_least_one() -> ArgGroup {
        let names = FLAGS.iter().map(|flag| flag.name);
        ArgGroup::new("quotas").args(names).multiple(true).required(true)
    }
}

impl clap::Args for QuotaFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(FLAGS.iter().map(Flag::arg))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for QuotaFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: &Flag| Some((flag.quota, *matches.get_one(flag.name)?));
        Ok(Self(FLAGS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| self.0.extend(given.0))
    }
}

pub const TITLES: [&str; 4] = ["WHAT", "USED", "LIMIT", "SET BY"];

/// Each of a tenant's limits, beside what it uses and the flag that has set it.
pub fn rows(tenant: &TenantInfo) -> impl Iterator<Item = [String; 4]> {
    FLAGS.iter().map(|flag| {
        let used = (flag.used)(tenant).map_or("-".into(), |used| flag.show(used));
        let limit = tenant.limits.get(&flag.quota).map_or("none".into(), |it| flag.show(*it));
        let is_set = tenant.quotas.contains_key(&flag.quota);
        let source = if is_set { format!("--{}", flag.name) } else { "default".into() };
        [flag.title.into(), used, limit, source]
    })
}
