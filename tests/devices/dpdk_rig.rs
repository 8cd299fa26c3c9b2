//! What DPDK's tests share. Each has a network to itself, so the addresses are fixed.
//!
//! ```text
//! the test, 10.79.0.1 on `near` ---- DPDK's device, 10.79.0.2, ports 7500 and 7501
//!          \---------------- loopback: sign-in and metrics
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use tenon_client::Url;
use tenon_client::blocking::Client;

use crate::support::host::eventually;
use crate::support::metrics::scrape;
use crate::support::shell::{Shell, succeed};

pub const DEVICE: &str = "10.79.0.2:7500";
const METRICS: &str = "127.0.0.1:9100";

/// A device on the end `far` of the [`veth`] pair.
pub const AF_PACKET: &str = "--vdev=net_af_packet0,iface=far,qpairs=2";

/// A server's flags, but for `--listen` and `--dpdk-args`.
pub fn flags() -> String {
    format!("--workers 2 --memory 256MiB --allow-plaintext --metrics {METRICS} --dpdk {DEVICE}")
}

pub fn arguments(device: &str) -> String {
    format!("--no-huge --no-pci {device}")
}

/// `tenon serve` with two workers, these arguments for DPDK, and more flags.
pub fn serve(shell: &Shell, arguments: &str, more: &str) -> Command {
    let mut command = shell.command(&format!("serve --listen 127.0.0.1:0 {} {more}", flags()));
    command.args(["--dpdk-args", arguments]);
    command
}

#[track_caller]
pub fn assert_refused(mut command: Command, status: i32, remedy: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && said.contains(remedy), "{said}");
}

pub fn run(line: &str) {
    let mut words = line.split(' ');
    succeed(Command::new(words.next().unwrap()).args(words));
}

/// Makes a pair on which nothing travels but what the test sends.
pub fn veth() {
    // It fails on a kernel that has no IPv6, which is as quiet.
    _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    run("ip link add name near up type veth peer name far");
    run("ip link set dev far up");
    address_near();
    // A veth leaves checksums to a device that is not there.
    run("ethtool -K near tx off");
}

pub fn address_near() {
    run("ip address add 10.79.0.1/24 dev near");
}

pub fn by_datagram(url: &Url) -> Client {
    Client::connect_with(&Url { is_udp: true, ..url.clone() }, Default::default()).unwrap()
}

/// Repeats `request` until `count` in a row have each gone in and out through the device. On a busy
/// machine the client may fall back on TCP for a while.
pub fn until_through_device(count: u64, mut request: impl FnMut()) {
    eventually("requests to go through the device", || {
        let before = Metrics::now();
        (0..count).for_each(|_| request());
        let after = Metrics::now();
        let has_grown = |name| after.sum(name) >= before.sum(name) + count;
        (has_grown("dpdk_received_datagrams") && has_grown("dpdk_sent_datagrams")).then_some(())
    });
}

#[derive(Debug)]
pub struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    pub fn now() -> Self {
        Self(scrape(METRICS.parse().unwrap()))
    }

    /// The series whose names start like this, in the order of their labels.
    #[track_caller]
    pub fn each(&self, start: &str) -> Vec<u64> {
        let series = self.0.iter().filter(|(name, _)| name.starts_with(start));
        let values: Vec<_> = series.map(|(_, value)| *value as u64).collect();
        assert!(!values.is_empty(), "there is no {start} in {self:?}");
        values
    }

    #[track_caller]
    pub fn sum(&self, start: &str) -> u64 {
        self.each(start).iter().sum()
    }
}
