//! The flags of `tenon bench`, and the checks on their values.

mod check;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use serde::{Serialize, Serializer};
use tenon_protocol::limits;

/// With as many lists again, every record's number still fits in 32 bits.
const MOST_RECORDS: u32 = 2_000_000_000;

/// Times are kept as 64 bits of nanoseconds, and summed.
const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// What to run, against what, and how hard.
#[derive(Clone, Debug, Parser, Serialize)]
pub struct Options {
    /// The operations to run
    #[arg(long, value_enum, ignore_case = true, default_value = "b")]
    pub workload: WorkloadName,

    /// Whether an operation is made of gets and puts, or is one call
    #[arg(long, value_enum, default_value = "plain")]
    pub via: Via,

    /// How keys are chosen
    #[arg(long, value_enum, default_value = "zipf")]
    pub distribution: Distribution,

    /// Records to load, split evenly among the tenants: 1M, 10k
    #[arg(long, value_name = "N", default_value = "1M", value_parser = within(1..=MOST_RECORDS))]
    pub records: u32,

    /// Tenants to make; they share the connections
    #[arg(long, value_name = "N", default_value = "1", value_parser = within(1..=60_000))]
    pub tenants: u32,

    /// Give each batch to one tenant, in place of mixing a connection's tenants in it
    #[arg(long, conflicts_with = "client")]
    pub tenant_per_batch: bool,

    /// The size of a key
    #[arg(long, value_name = "SIZE", default_value = "30")]
    #[arg(value_parser = within(1..=limits::KEY_BYTES as u32))]
    pub key_size: u32,

    /// The size of a value: 100, 4KiB
    #[arg(long, value_name = "SIZE", default_value = "100")]
    #[arg(value_parser = within(8..=limits::VALUE_BYTES as u32))]
    pub value_size: u32,

    /// Keys in each list that the aggregate and mixed workloads sum, or that mget reads
    #[arg(long, value_name = "N", default_value = "4", value_parser = within(1..=4096))]
    pub list_keys: u32,

    /// The order of the polynomial that the aggregate workload takes of a sum: its multiplications
    #[arg(long, value_name = "N", default_value = "1", value_parser = within(1..=1_000_000))]
    pub order: u32,

    /// Levels in each tree of the tree workload
    #[arg(long, value_name = "N", default_value = "8", value_parser = within(1..=30))]
    pub tree_depth: u32,

    /// The percentage of the mixed workload's calls that sum a list
    #[arg(long, value_name = "N", default_value = "15", value_parser = within(0..=99))]
    pub long_percent: u32,

    /// How long a record of the expire workload lives
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_period)]
    #[serde(rename = "ttl_secs", serialize_with = "as_secs")]
    pub ttl: Duration,

    /// Connections to open
    #[arg(long, value_name = "N", default_value = "4", value_parser = within(1..=10_000))]
    pub connections: u32,

    /// Operations in flight on each connection
    #[arg(long, value_name = "N", default_value = "256", value_parser = within(1..=65_536))]
    pub depth: u32,

    /// Open loop: start this many operations a second, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = within(1..=1_000_000_000))]
    pub rate: Option<u32>,

    /// Threads that share the connections; each keeps a core busy
    #[arg(long, value_name = "N", default_value = "1", value_parser = within(1..=1024))]
    pub threads: u32,

    /// How long to measure: 10s, 250ms
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_period)]
    #[serde(rename = "duration_secs", serialize_with = "as_secs")]
    pub duration: Duration,

    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_duration)]
    #[serde(rename = "warmup_secs", serialize_with = "as_secs")]
    pub warmup: Duration,

    /// Fail if a connection waits this long for a reply
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_period)]
    #[serde(skip)]
    pub stall_timeout: Duration,

    /// Go through the async client library, from connections x depth tasks
    #[arg(long, conflicts_with_all = ["rate", "resp", "echo"])]
    pub client: bool,

    /// On a cluster: follow slots as they move, and give the replies of each 10 ms in the JSON
    #[arg(long, conflicts_with_all = ["client", "door", "resp", "echo", "tenant_per_batch"])]
    pub follow: bool,

    /// In a rack: send all gets to another node than their owner; with --workload c
    #[arg(long, conflicts_with_all = ["client", "follow", "door", "resp", "echo"])]
    pub peer: bool,

    /// Use a store in this process, in memory, in place of a server
    #[arg(long, conflicts_with_all = ["client", "follow", "peer", "door", "resp", "echo", "rate"])]
    pub embedded: bool,

    /// Measure through the server's Redis door, at this address
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["client", "resp", "echo"])]
    pub door: Option<String>,

    /// Drive a Redis-protocol server instead, with Lua scripts for calls
    #[arg(long, value_name = "HOST:PORT")]
    pub resp: Option<String>,

    /// Sign in to the Redis-protocol server
    #[arg(long, value_name = "[USER:]PASSWORD", env = "TENON_RESP_AUTH", hide_env_values = true)]
    #[serde(skip)]
    pub resp_auth: Option<Password>,

    /// Bounce keys off a TCP echo server instead: the most that this network and generator allow
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["resp", "workload", "via"])]
    pub echo: Option<String>,

    /// Show no progress
    #[arg(long)]
    #[serde(skip)]
    pub quiet: bool,

    /// The certificates to trust for a `tenons://` URL, in place of the platform's roots.
    #[arg(skip)]
    #[serde(skip)]
    pub tls_ca: Option<PathBuf>,

    /// Whether nobody else uses the Redis-protocol server, so that keys need not name the run.
    #[arg(skip)]
    #[serde(skip)]
    pub owns_server: bool,
}

/// A secret, which `Debug` does not show.
#[derive(Clone)]
pub struct Password(pub String);

impl From<String> for Password {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// The workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum WorkloadName {
    /// YCSB-A: 50% reads, 50% writes
    A,
    /// YCSB-B: 95% reads, 5% writes
    B,
    /// YCSB-C: only reads
    C,
    /// YCSB-F: 50% reads, 50% read-modify-writes
    F,
    /// Add one to a counter
    Incr,
    /// Read --list-keys records in one request
    Mget,
    /// Read a list of keys and sum their values
    Aggregate,
    /// Short calls that read a record, among long ones that sum a list; only the short are timed
    Mixed,
    /// Only writes, to records that exist
    Overwrite,
    /// Only writes, of new records
    Insert,
    /// Delete a record, and store it again
    Churn,
    /// Only writes, of new records that expire
    Expire,
    /// A social graph: 60% gets of an object, 40% ranges of 10 edges
    Tao,
    /// Search a binary tree of linked records, down to a leaf
    Tree,
    /// Take one from a key's rate limit
    Ratelimit,
    /// Put a job, take one and acknowledge it, behind a backlog of --records jobs
    Queue,
    /// Set a score and read the top 10, on a board of --records players
    Leaderboard,
}

/// Where an operation's logic runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    /// In the client, with gets and puts
    Plain,
    /// In the server, as one call
    Call,
    /// For the tao workload: objects by gets, and ranges by calls
    Combined,
}

/// How often each of a tenant's records is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// Zipf 0.99, with the popular records scattered
    Zipf,
    /// All alike
    Uniform,
}

impl Options {
    /// Whether the run is against a Tenon server, and so needs the operator's URL.
    pub fn needs_url(&self) -> bool {
        self.resp.is_none() && self.echo.is_none() && !self.embedded
    }

    pub(crate) fn for_client(&self) -> tenon_client::Options {
        let (timeout, tls_ca) = (self.stall_timeout, self.tls_ca.clone());
        tenon_client::Options { timeout, connect_timeout: timeout, tls_ca, ..Default::default() }
    }

    pub(crate) fn tree_nodes(&self) -> u32 {
        (1 << self.tree_depth) - 1
    }

    pub(crate) fn records_per_tenant(&self) -> u32 {
        self.records / self.tenants
    }
}

/// Reads a time as people type it: `250ms`, `10s`, `1.5m`, `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time > LONGEST_TIME => Err("it must be at most a year".to_owned()),
        Ok(time) => Ok(time),
        Err(_) => Err("write a number and a unit, such as 250ms, 10s or 2m".to_owned()),
    }
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text)?;
    if time < Duration::from_millis(1) {
        Err("it must be at least 1ms".to_owned())
    } else {
        Ok(time)
    }
}

/// A parser of counts and sizes, such as `10k` and `4KiB`, that lie in `range`.
fn within(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let number = parse_size::parse_size(text)
            .map_err(|_| "write a number, such as 500, 10k, 1M or 4KiB".to_owned())?;
        (u32::try_from(number).ok().filter(|number| range.contains(number)))
            .ok_or_else(|| format!("it must be from {} to {}", range.start(), range.end()))
    }
}

fn as_secs<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(flags: &str) -> anyhow::Result<Options> {
        let options = Options::try_parse_from(["bench"].into_iter().chain(flags.split(' ')))?;
        options.check()?;
        Ok(options)
    }

    #[test]
    fn counts_sizes_and_times_are_read_as_people_type_them() {
        let options = parse("--records 1.5M --rate 10k --value-size 4KiB --duration 1.5s").unwrap();
        assert_eq!((options.records, options.rate), (1_500_000, Some(10_000)));
        assert_eq!((options.value_size, options.duration), (4096, Duration::from_millis(1500)));
    }

    #[test]
    fn debug_output_shows_no_password() {
        let options = parse("--resp localhost:1 --resp-auth shop:secret").unwrap();
        assert!(!format!("{options:?}").contains("secret"));
    }

    #[test]
    fn a_bad_flag_is_refused_with_its_remedy() {
        for (flags, remedy) in [
            ("--records lots", "write a number"),
            ("--records 0", "from 1 to"),
            ("--records 5G", "from 1 to"),
            ("--value-size 7", "from 8 to"),
            ("--duration 5", "a number and a unit"),
            ("--duration 0s", "at least 1ms"),
            ("--warmup 900years", "at most a year"),
            ("--records 3 --tenants 4", "raise --records"),
            ("--threads 5", "raise --connections"),
            ("--resp localhost:1 --key-size 15", "at least 16"),
            ("--key-size 2 --records 257", "lower --records"),
            ("--key-size 7 --workload mget", "at least 8"),
            ("--embedded --via call", "--via plain"),
            ("--workload expire --via call", "--via plain"),
            ("--workload aggregate --value-size 32MiB", "lower --list-keys"),
            ("--workload mixed", "--via call"),
            ("--workload queue", "--via call"),
            ("--via combined", "only the tao workload"),
            ("--order 2", "--workload aggregate"),
            ("--workload tao --resp localhost:1", "leave out --resp"),
            ("--workload tree --door localhost:1", "leave out --resp and --door"),
            ("--tenants 5 --door localhost:1", "raise --connections"),
            ("--workload incr --via call", "--via plain"),
            ("--workload tree --records 254", "raise --records"),
            ("--client --rate 5", "cannot be used with"),
        ] {
            let error = parse(flags).unwrap_err().to_string();
            assert!(error.contains(remedy), "{flags}: {error}");
        }
    }
}
