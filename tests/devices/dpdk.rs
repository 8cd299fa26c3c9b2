//! The `tenon` binary, serving through DPDK on one end of a veth pair.

use std::collections::BTreeSet;
use std::fs;
use std::net::UdpSocket;

use procfs::process::Process;
use tenon_client::blocking::Client;

use crate::dpdk_rig::*;
use crate::support::cluster::Cluster;
use crate::support::host::{Network, eventually};
use crate::support::shell::Shell;

const COUNT: &str = "
    use tenon_sdk::prelude::*;

    pub async fn up(db: &Db, key: &[u8]) -> Result<u64> {
        let count = match db.get(Table::DEFAULT, key).await {
            Some(record) => u64::from_le_bytes(record[..].try_into()?) + 1,
            None => 1,
        };
        db.set(Table::DEFAULT, key, &count.to_le_bytes());
        Ok(count)
    }";

fn start() -> Shell {
    veth();
    let mut shell = Shell::new();
    let ready = shell.start(&mut serve(&shell, &arguments(AF_PACKET), ""));
    assert!(ready.contains(DEVICE), "{ready}");
    shell
}

fn with_count(shell: &Shell) -> Client {
    let client = by_datagram(&shell.url("default"));
    client.push("count", "count.rs", COUNT).unwrap();
    client
}

/// Adds `calls` to the count, which is `before`, with many in flight.
fn count_up(client: &Client, before: u64, calls: u64) -> u64 {
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                (0..calls / 10).for_each(|_| _ = client.call::<u64>("count.up", ("n",)).unwrap());
            });
        }
    });
    assert_eq!(client.get("n").unwrap().unwrap(), (before + calls).to_le_bytes());
    before + calls
}

#[test]
#[ignore = "needs DPDK and network namespaces"]
fn an_extension_is_called_through_the_device() {
    Network::around(|_| {
        let mut shell = start();
        let (client, mut count) = (with_count(&shell), 0);
        until_through_device(100, || {
            count += 1;
            assert_eq!(client.call::<u64>("count.up", ("n",)).unwrap(), count);
        });
        count_up(&client, count, 1000);

        // The sizes on both sides of what fits a frame.
        for len in (1300..1500).chain([100_000]) {
            let value = vec![len as u8; len];
            client.put("long", &value).unwrap();
            assert_eq!(client.get("long").unwrap(), Some(value));
        }

        drop(client);
        let metrics = eventually("each datagram and buffer to be accounted for", || {
            let it = Metrics::now();
            let is_even = it.sum("dpdk_received_datagrams") == it.sum("worker_received_datagrams")
                && it.sum("dpdk_sent_datagrams") == it.sum("worker_sent_datagrams");
            (is_even && it.sum("dpdk_buffers") == 0).then_some(it)
        });
        assert!(metrics.sum("dpdk_arp_requests") > 0);
        assert_eq!(metrics.sum("dpdk_dropped_frames") + metrics.sum("dpdk_unsent_datagrams"), 0);
        assert_eq!(metrics.sum(r#"dpdk_steering{by="driver"}"#), 1);

        let (status, log) = shell.stop("TERM");
        assert!(status == Some(0) && log.contains(r#"steering="driver""#), "{log}");
    });
}

#[test]
#[ignore = "needs DPDK and network namespaces"]
fn frames_of_no_use_are_counted_and_reach_no_worker() {
    Network::around(|_| {
        let shell = start();
        let socket = UdpSocket::bind("10.79.0.1:0").unwrap();
        let send = |times, to| (0..times).for_each(|_| _ = socket.send_to(&[7; 99], to).unwrap());
        let await_sum = |name, sum| {
            eventually(name, || Some(Metrics::now()).filter(|metrics| metrics.sum(name) == sum))
        };
        send(1, DEVICE);
        await_sum("worker_rejected_datagrams", 1);
        send(2, "10.79.0.2:7502");
        run("ethtool -K near tx on");
        send(3, DEVICE);
        run("ethtool -K near tx off");

        let metrics = await_sum("dpdk_dropped_frames", 5);
        assert_eq!(metrics.sum(r#"dpdk_dropped_frames_total{reason="foreign"}"#), 2);
        assert_eq!(metrics.sum(r#"dpdk_dropped_frames_total{reason="checksum"}"#), 3);
        let names = ["dpdk_received_datagrams", "worker_received_datagrams", "dpdk_sent_datagrams"];
        assert_eq!(names.map(|name| metrics.sum(name)), [1, 1, 0]);

        let client = by_datagram(&shell.url("default"));
        until_through_device(10, || _ = client.put("still", "serving").unwrap());
    });
}

#[test]
#[ignore = "needs DPDK and network namespaces"]
fn an_idle_worker_takes_datagrams_from_its_neighbours_queue_and_each_runs_once() {
    Network::around(|_| {
        let shell = start();
        let (client, mut count) = (with_count(&shell), 0);
        // The kernel hashes one client's datagrams to one queue, so the other's worker can only steal.
        eventually("both workers to take from one queue", || {
            count = count_up(&client, count, 500);
            let metrics = Metrics::now();
            let idle = metrics.each("dpdk_received_datagrams").iter().position(|&it| it == 0);
            let stolen = metrics.each("worker_stolen_datagrams")[idle.unwrap()];
            (stolen >= 10).then_some(())
        });
    });
}

#[test]
#[ignore = "needs DPDK and network namespaces"]
fn dpdk_leaves_no_privilege_no_pinned_thread_and_no_descriptor_for_a_child() {
    Network::around(|_| {
        let _shell = start();
        let us = Process::myself().unwrap();
        let child = us.tasks().unwrap().flat_map(|it| it.unwrap().children().unwrap()).next();
        let server = Process::new(child.unwrap() as i32).unwrap();

        let threads = Vec::from_iter(server.tasks().unwrap().flatten().flat_map(|it| it.status()));
        let is_dpdks = |name: &str| name.starts_with("eal-") || name.starts_with("dpdk-");
        assert_eq!(threads.iter().filter(|it| is_dpdks(&it.name)).count(), 1, "{threads:?}");
        for it in threads {
            assert_eq!([it.capeff, it.capprm, it.capinh], [0; 3], "{}", it.name);
            assert_eq!((it.nonewprivs, it.seccomp), (Some(1), Some(2)), "{}", it.name);
            if !is_dpdks(&it.name) && !it.name.starts_with("worker-") {
                assert_eq!(it.cpus_allowed_list, us.status().unwrap().cpus_allowed_list);
            }
        }
        assert_eq!(inheritable_descriptors(&server), inheritable_descriptors(&us));
    });
}

fn inheritable_descriptors(process: &Process) -> BTreeSet<i32> {
    const CLOSE_ON_EXEC: u32 = 0o2000000;
    let is_inheritable = |descriptor: &i32| {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", process.pid));
        let flags = info.iter().flat_map(|it| it.lines()).find_map(|it| it.strip_prefix("flags:"));
        flags.is_some_and(|it| u32::from_str_radix(it.trim(), 8).unwrap() & CLOSE_ON_EXEC == 0)
    };
    process.fd().unwrap().flatten().map(|it| it.fd).filter(is_inheritable).collect()
}

#[test]
#[ignore = "needs DPDK, etcd and network namespaces"]
fn a_node_that_was_taken_over_serves_on_the_same_device_again() {
    Network::around(|_| {
        veth();
        let mut cluster = Cluster::on_loopback(2, "--lease 2s");
        cluster.env.push(("TENON_DPDK_ARGS", arguments(AF_PACKET)));
        cluster.nodes[0].flags += &format!(" {}", flags());
        cluster.nodes[1].flags += " --workers 1 --memory 256MiB";
        cluster.nodes[1].launcher = "env -u TENON_DPDK_ARGS".into();
        cluster.start_all();
        let url = cluster.url("default");
        by_datagram(&url).put("word", "kept").unwrap();

        cluster.signal(0, "STOP");
        cluster.await_map("the takeover", |map| map.node("a").is_none());
        cluster.signal(0, "CONT");
        cluster.settle();
        cluster.ok("cluster migrate default --to a");
        let client = by_datagram(&url);
        until_through_device(20, || assert_eq!(client.get("word").unwrap().unwrap(), b"kept"));
        cluster.stop(0);
    });
}

#[test]
#[ignore = "needs DPDK and network namespaces"]
fn a_server_that_cannot_use_its_device_says_what_to_change() {
    Network::around(|_| {
        veth();
        let shell = Shell::new();
        let with = |device: &str, more| serve(&shell, &arguments(device), more);
        let (few, many) = (AF_PACKET.replace("=2", "=1"), AF_PACKET.replace("=2", "=3"));
        assert_refused(with("", ""), 1, "finds no network device");
        assert_refused(with("--vdev=net_null0 --vdev=net_null1", ""), 1, "finds 2 network");
        assert_refused(with(&few, ""), 1, "has 1 for 2; give --workers 1");
        assert_refused(with(&many, ""), 1, "has 3 for 2; give --workers 3");
        assert_refused(with(&format!("{AF_PACKET} -m 8"), ""), 1, "raise -m in --dpdk-args");
        assert_refused(with("-l 0-1", ""), 2, "leave -l out of --dpdk-args");
        assert_refused(with(AF_PACKET, "--udp 127.0.0.1:0"), 2, "leave out --udp or --dpdk");
        let plain = shell.command(&format!("serve --listen 127.0.0.1:0 --dpdk {DEVICE}"));
        assert_refused(plain, 2, "to 10.79.0.2:7500 unencrypted");
    });
}
