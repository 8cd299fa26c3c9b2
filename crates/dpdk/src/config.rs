//! What to open, and what that makes of EAL's command line.

use std::net::SocketAddrV4;
use std::num::NonZeroUsize;

use crate::Error;
use crate::packet::is_host;

/// These would start threads that spin beside the workers, or let other processes in.
const RESERVED: [&str; 8] =
    ["-c", "-l", "-s", "-S", "--lcores", "--main-lcore", "--proc-type", "--telemetry"];

/// What to open.
#[derive(Clone, Debug)]
pub struct Config {
    /// The device's IP address, which the kernel must not have, and the first worker's port.
    pub address: SocketAddrV4,
    /// The arguments for DPDK's environment layer (EAL), which must leave it with one device.
    pub arguments: Vec<String>,
    /// Each gets a port, a receive queue and a transmit queue.
    pub workers: NonZeroUsize,
    /// Whether to ask the device for flow rules.
    pub steers: bool,
}

impl Config {
    /// Finds what is wrong without touching a device.
    pub fn check(&self) -> Result<(), Error> {
        if cfg!(feature = "dpdk") { self.check_values() } else { Err(Error::NotBuilt) }
    }

    fn check_values(&self) -> Result<(), Error> {
        let (ip, first) = (*self.address.ip(), usize::from(self.address.port()));
        if !is_host(ip) || first == 0 || first.saturating_add(self.workers.get()) > 1 << 16 {
            return Err(Error::Address(self.address));
        }
        match RESERVED.into_iter().find(|option| self.has(option)) {
            Some(option) => Err(Error::Argument(option.to_owned())),
            None => Ok(()),
        }
    }

    fn has(&self, option: &str) -> bool {
        // A short option's value may follow it directly, and a long option may be cut short.
        let is_it = |argument: &String| match argument.split('=').next() {
            Some(name) if option.len() > 2 => name.len() > 2 && option.starts_with(name),
            _ => argument.starts_with(option),
        };
        self.arguments.iter().any(is_it)
    }
}

#[cfg(any(feature = "dpdk", test))]
impl Config {
    pub(crate) fn uses_huge_pages(&self) -> bool {
        !self.has("--no-huge")
    }

    /// With these EAL starts no worker, opens no socket, and shares no file with other processes.
    pub(crate) fn eal_command_line(&self, core: usize) -> Vec<String> {
        let is_legacy = !self.uses_huge_pages() || self.has("--legacy-mem");
        let private = if is_legacy { "--no-shconf" } else { "--in-memory" };
        let ours = ["tenon", &format!("--lcores=0@{core}"), "--no-telemetry", private];
        ours.into_iter().map(str::to_owned).chain(self.arguments.clone()).collect()
    }

    /// How many pairs of queues to set up on a device that has at most `queues`.
    pub(crate) fn queues_on(&self, driver: &str, queues: u16) -> Result<u16, Error> {
        let workers = self.workers.get();
        // The kernel spreads frames over all of that driver's queues, whether or not they are set up.
        let loses_frames = driver == "net_af_packet" && workers < queues.into();
        let fitting = u16::try_from(workers).ok().filter(|&it| it <= queues && !loses_frames);
        fitting.ok_or_else(|| Error::Queues { driver: driver.to_owned(), queues, workers })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(address: &str, arguments: &str) -> Config {
        Config {
            address: address.parse().unwrap(),
            arguments: arguments.split_whitespace().map(str::to_owned).collect(),
            workers: NonZeroUsize::new(2).unwrap(),
            steers: true,
        }
    }

    #[test]
    #[cfg(not(feature = "dpdk"))]
    fn a_build_without_dpdk_says_how_to_make_one_with_it() {
        let refusal = crate::open(&config("10.0.0.2:1", "")).unwrap_err();
        assert!(refusal.to_string().contains("cargo build --release --features dpdk"));
    }

    #[test]
    fn an_address_must_be_one_hosts_and_leave_a_port_for_each_worker() {
        assert!(config("10.0.0.2:65534", "").check_values().is_ok());
        for address in ["10.0.0.2:65535", "10.0.0.2:0", "0.0.0.0:1", "127.0.0.1:1", "224.0.0.1:1"] {
            assert!(
                matches!(config(address, "").check_values(), Err(Error::Address(_))),
                "{address}"
            );
        }
    }

    #[test]
    fn arguments_that_start_threads_or_let_processes_in_are_refused() {
        let check = |arguments| config("10.0.0.2:1", arguments).check_values();
        assert!(check("-a 0000:01:00.0 --log-level=debug --socket-mem 64 --no-telemetry").is_ok());
        for arguments in ["-l 0-3", "-l0-3", "--lcore=0,1", "--proc auto", "--telemetry"] {
            assert!(matches!(check(arguments), Err(Error::Argument(_))), "{arguments}");
        }
    }

    #[test]
    fn eal_shares_nothing_in_the_way_that_its_kind_of_memory_allows() {
        let line = |arguments| config("10.0.0.2:1", arguments).eal_command_line(3).join(" ");
        assert_eq!(line("-a 1:0.0"), "tenon --lcores=0@3 --no-telemetry --in-memory -a 1:0.0");
        assert_eq!(line("--no-huge"), "tenon --lcores=0@3 --no-telemetry --no-shconf --no-huge");
    }

    #[test]
    fn a_device_needs_queues_for_all_workers_and_none_that_would_fill_unread() {
        let queues = |driver, most| config("10.0.0.2:1", "").queues_on(driver, most).ok();
        assert_eq!([1, 2, 3].map(|most| queues("net_ice", most)), [None, Some(2), Some(2)]);
        assert_eq!([1, 2, 3].map(|most| queues("net_af_packet", most)), [None, Some(2), None]);
    }
}
