//! Owners to read from, in this process or another, and ways to read.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{self, Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tenon_fabric::{Backend, Failure, Host, Queue, Read, Ticket, attach, new_region};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const LANDING_BYTES: u32 = 1 << 18;
/// The size of region 0, which is written all over.
pub const SMALL: u64 = 1 << 16;
/// The size of region 1, which is written only within `SMALL` bytes of `SEAM`.
pub const HUGE: u64 = 512 << 30;
/// A boundary between chunks, whatever their size.
pub const SEAM: u64 = 300 << 30;

/// Set in the process that only hosts.
const IS_OWNER: &str = "FABRIC_OWNER";

/// What is written at that place: each word tells where it is.
pub fn pattern(region: u8, offset: u64, len: u64) -> Vec<u8> {
    let word = |at: u64| (!at ^ u64::from(region) << 56).to_le_bytes();
    (offset..offset + len).step_by(8).flat_map(word).collect()
}

pub struct Owner {
    pub host: Host,
    pub regions: [File; 2],
}

impl Owner {
    pub fn new(backend: &Backend) -> Self {
        let regions = [SMALL, HUGE].map(|bytes| new_region("contract", bytes).unwrap());
        regions[0].write_all_at(&pattern(0, 0, SMALL), 0).unwrap();
        regions[1].write_all_at(&pattern(1, SEAM - SMALL, 2 * SMALL), SEAM - SMALL).unwrap();
        let offered = regions.iter().map(|region| region.try_clone().unwrap()).collect();
        Self { host: Host::open(backend, offered).unwrap(), regions }
    }

    pub fn queue(&self) -> Queue {
        queue(&self.host.ticket())
    }
}

/// An [`Owner`] in a process of its own, which is the running test again.
pub struct OwnerProcess {
    child: Child,
    pub ticket: Ticket,
}

/// Each test calls this first. It never returns in an [`OwnerProcess`].
pub fn be_the_owner_if_asked(backend: &Backend) {
    if env::var_os(IS_OWNER).is_some() {
        let owner = Owner::new(backend);
        println!("\n{}", serde_json::to_string(&owner.host.ticket()).unwrap());
        io::stdin().lines().count();
        process::exit(0);
    }
}

impl OwnerProcess {
    pub fn start() -> Self {
        let mut again = Command::new(env::current_exe().unwrap());
        again.args(["--include-ignored", "--nocapture", "--exact"]);
        again.arg(thread::current().name().unwrap()).env(IS_OWNER, "1");
        let mut child = again.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let ticket = said.find_map(|line| serde_json::from_str(&line.unwrap()).ok());
        Self { child, ticket: ticket.expect("the owner has ended") }
    }

    pub fn stop(&self) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).unwrap();
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }
}

impl Drop for OwnerProcess {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub fn queue(ticket: &Ticket) -> Queue {
    attach(ticket, 1, LANDING_BYTES as usize, PATIENCE).unwrap().remove(0)
}

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::yield_now();
    }
}

/// Posts all, tagged by position, and gives their outcomes in that order.
pub fn complete(queue: &mut Queue, reads: &[Read]) -> Vec<Result<(), Failure>> {
    reads.iter().zip(0..).for_each(|(read, tag)| queue.post(Read { tag, ..*read }));
    assert_eq!(queue.in_flight(), reads.len());
    let mut outcomes = vec![None; reads.len()];
    until("the reads complete", || {
        queue.poll(|done| assert_eq!(outcomes[done.tag as usize].replace(done.outcome), None));
        queue.in_flight() == 0
    });
    outcomes.into_iter().map(Option::unwrap).collect()
}

pub fn read(region: u8, offset: u64, len: u32) -> Read {
    Read { region, offset, len, into: 0, tag: 0 }
}

pub fn fetch(queue: &mut Queue, read: Read) -> Result<Vec<u8>, Failure> {
    complete(queue, &[read])[0].map(|()| landed(queue, &read).to_vec())
}

pub fn landed<'a>(queue: &'a Queue, read: &Read) -> &'a [u8] {
    &queue.landed()[read.into as usize..][..read.len as usize]
}

/// Checks that all succeed, and bring the pattern.
#[track_caller]
pub fn expect_pattern(queue: &mut Queue, reads: &[Read]) {
    for (outcome, read) in complete(queue, reads).into_iter().zip(reads) {
        assert_eq!(outcome, Ok(()), "{read:?}");
        let written = pattern(read.region, read.offset, read.len.into());
        assert!(landed(queue, read) == written, "{read:?} brought other bytes");
    }
}
