//! Flow rules, on the one virtual device that takes them: a TAP, whose rules are the kernel's filters.

use tenon_client::Url;
use tenon_client::blocking::Client;

use crate::dpdk_rig::*;
use crate::support::guest::Guest;
use crate::support::shell::Shell;

const TAP: &str = "--vdev=net_tap0,iface=near";

/// Each has a source port of its own, so a hash would send all to one queue once in 2,048 times.
const CLIENTS: usize = 12;

/// How much each of a metric's series grows during `work`.
fn growth(name: &str, work: impl FnOnce()) -> Vec<u64> {
    let before = Metrics::now().each(name);
    work();
    Metrics::now().each(name).iter().zip(before).map(|(after, before)| after - before).collect()
}

fn start(more: &str) -> Shell {
    let mut shell = Shell::new();
    shell.start(&mut serve(&shell, &arguments(TAP), &format!("--durability off {more}")));
    address_near();
    shell
}

/// The worker that runs the tenant's requests when they come over TCP.
fn home_of(tenant: &Url) -> usize {
    let client = Client::connect_with(tenant, Default::default()).unwrap();
    let slices =
        growth("worker_slices", || (0..20).for_each(|_| _ = client.put("k", "v").unwrap()));
    slices.iter().position(|&count| count >= 10).unwrap()
}

/// How many of the datagrams of many clients of the tenant arrive on each queue.
fn arrivals(tenant: &Url) -> Vec<u64> {
    growth("dpdk_received_datagrams", || {
        for _ in 0..CLIENTS {
            let client = by_datagram(tenant);
            until_through_device(3, || _ = client.put("k", "v").unwrap());
        }
    })
}

#[test]
#[ignore = "needs QEMU"]
fn rules_bring_each_tenants_datagrams_to_its_home_and_rss_serves_without_them() {
    Guest::new().dpdk_tap().program(env!("CARGO_BIN_EXE_tenon")).run(|| {
        let mut shell = start("--no-stealing");
        assert_eq!(Metrics::now().sum(r#"dpdk_steering{by="rules"}"#), 1);
        let operator = Client::connect_with(&shell.url("admin"), Default::default()).unwrap();
        let mut homes = ["one", "two"].map(|name| {
            let tenant = operator.create_tenant(name).unwrap();
            let (home, arrivals) = (home_of(&tenant), arrivals(&tenant));
            assert!(arrivals[home] >= CLIENTS as u64 && arrivals[1 - home] == 0, "{arrivals:?}");
            home
        });
        homes.sort_unstable();
        assert_eq!(homes, [0, 1]);
        let (status, log) = shell.stop("TERM");
        assert!(status == Some(0) && log.contains(r#"steering="rules""#), "{log}");

        let shell = start("--no-steering");
        assert_eq!(Metrics::now().sum(r#"dpdk_steering{by="rss"}"#), 1);
        assert!(arrivals(&shell.url("default")).iter().sum::<u64>() >= CLIENTS as u64);
    });
}

#[test]
#[ignore = "needs QEMU"]
fn the_remedy_for_missing_huge_pages_works() {
    Guest::new().dpdk_tap().program(env!("CARGO_BIN_EXE_tenon")).run(|| {
        let shell = Shell::new();
        assert_refused(serve(&shell, &format!("--no-pci {TAP}"), ""), 1, "vm.nr_hugepages");

        run("sysctl -w vm.nr_hugepages=32");
        let mut shell = Shell::new();
        shell.start(&mut serve(&shell, &format!("--no-pci {TAP}"), "--durability off"));
        address_near();
        let client = by_datagram(&shell.url("default"));
        // More than any window, so the client has had the server's datagrams.
        until_through_device(80, || _ = client.put("k", "v").unwrap());
        assert_eq!(shell.stop("TERM").0, Some(0));
    });
}
