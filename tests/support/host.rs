//! Where a test's program runs: on loopback, or in a network namespace that can be cut off.
//!
//! ```text
//! 10.77.1.2 --+
//! 10.77.2.2 --+-- the test, 10.77.0.1, which routes between them and always reaches each
//! ```

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, iter, thread};

/// Set in the process that has namespaces of its own.
const INSIDE: &str = "IN_OWN_NETWORK";

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A program that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}")))
    }

    pub fn signal(&self, signal: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.0.id())]));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Host {
    pub ip: Ipv4Addr,
    /// Keeps its namespace there while no other program runs in it.
    holder: Option<Process>,
}

impl Host {
    pub fn loopback() -> Self {
        Self { ip: Ipv4Addr::LOCALHOST, holder: None }
    }

    /// The process that it starts is `program` itself.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(holder) = &self.holder else { return Command::new(program) };
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", holder.0.id())).arg(program);
        command
    }

    /// Below the ports that the system hands out, so that it stays free while its program is down.
    pub fn free_address(&self) -> SocketAddr {
        static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
        let mut given = GIVEN.lock().unwrap();
        let is_free = |port: &u16| {
            !given.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()
        };
        let port = iter::repeat_with(|| fastrand::u16(10_000..20_000)).find(is_free).unwrap();
        given.push(port);
        (self.ip, port).into()
    }
}

/// A network that has no way out.
pub struct Network {
    hosts: u8,
    cuts: Vec<String>,
}

impl Network {
    /// The test's own address.
    pub const HUB: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

    /// Runs the ignored test that calls this again, in new user and network namespaces, and `test`,
    /// which is a closure of its, only there. It needs no privileges.
    pub fn around<F: FnOnce(Self)>(test: F) {
        if Self::is_inside() {
            return test(Self::set_up());
        }
        let (_, name) = std::any::type_name::<F>().split_once("::").unwrap();
        let mut again = Self::again_inside();
        again.args(["--ignored", "--nocapture", "--exact", name.trim_end_matches("::{{closure}}")]);
        let output = again.stderr(Stdio::inherit()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
    }

    /// This program, in new user and network namespaces.
    pub fn again_inside() -> Command {
        let mut again = Command::new("unshare");
        again.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
        again.env(INSIDE, "1");
        again
    }

    pub fn is_inside() -> bool {
        env::var_os(INSIDE).is_some()
    }

    pub fn set_up() -> Self {
        assert!(Self::is_inside(), "this is the machine's own network");
        ip(&Host::loopback(), "link set lo up");
        ip(&Host::loopback(), &format!("address add {} dev lo", Self::HUB));
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        Self { hosts: 0, cuts: Vec::new() }
    }

    pub fn add_host(&mut self) -> Host {
        self.hosts += 1;
        let mut hold = Command::new("unshare");
        hold.args(["--net", "sh", "-c", "echo; exec cat"]);
        let mut holder = Process::spawn(hold.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let said = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "cannot make a network namespace");

        let (number, pid, hub) = (self.hosts, holder.0.id(), Host::loopback());
        let host = Host { ip: Ipv4Addr::new(10, 77, number, 2), holder: Some(holder) };
        ip(&hub, &format!("link add name to{number} up type veth peer name out netns {pid}"));
        ip(&hub, &format!("address add 10.77.{number}.1/24 dev to{number}"));
        ip(&host, &format!("address add {}/24 dev out", host.ip));
        ip(&host, "link set dev lo up");
        ip(&host, "link set dev out up");
        ip(&host, &format!("route add default via 10.77.{number}.1"));
        host
    }

    /// Drops all packets between the two, and tells neither.
    pub fn cut(&mut self, one: &Host, other: &Host) {
        for (from, to) in [(one.ip, other.ip), (other.ip, one.ip)] {
            let rule = format!("from {from} to {to} blackhole");
            ip(&Host::loopback(), &format!("rule add {rule}"));
            self.cuts.push(rule);
        }
    }

    pub fn heal(&mut self) {
        self.cuts.drain(..).for_each(|rule| ip(&Host::loopback(), &format!("rule delete {rule}")));
    }
}

fn ip(host: &Host, line: &str) {
    run(host.command("ip").args(line.split(' ')));
}

pub fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} has failed");
}
