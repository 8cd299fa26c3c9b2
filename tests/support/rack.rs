//! Gets that are sent to one certain node of a rack, and a load whose every read is checked. It needs
//! `cluster.rs`, `host.rs` and `raw.rs` beside it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use tenon_client::Url;
use tenon_client::blocking::Client;
use tenon_client::cluster::RackUse;
use tenon_protocol::frame::View;
use tenon_protocol::{ErrorKind, Operation, Table, Value};

use super::cluster::Cluster;
use super::host::eventually;
use super::raw::{Raw, batch};

/// A value or its absence, or nothing if the node has declined.
pub type Got = Option<Option<Vec<u8>>>;

impl Raw {
    /// Gives nothing if the connection ends.
    pub fn rack_gets(&mut self, keys: &[String]) -> Option<Vec<Got>> {
        let gets =
            keys.iter().map(|it| Operation::Get { table: Table::DEFAULT, key: it.as_bytes() });
        std::io::Write::write_all(&mut self.0, &batch(View::RACK, &Vec::from_iter(gets))).ok()?;
        let (mut all, mut unanswered) = (vec![None; keys.len()], keys.len());
        while unanswered > 0 {
            for (id, result) in self.next_frame()? {
                // Any other id is that of the server's last word.
                let got = all.get_mut(id as usize - 1)?;
                *got = match result {
                    Ok(Value::Bytes(value)) => Some(Some(value)),
                    Ok(Value::None) => Some(None),
                    Err(ErrorKind::StaleView) => None,
                    other => panic!("{other:?}"),
                };
                unanswered -= 1;
            }
        }
        Some(all)
    }

    pub fn rack_get(&mut self, key: &str) -> Got {
        self.rack_gets(&[key.to_owned()]).unwrap().remove(0)
    }

    /// The first answer from now on that is not declined.
    pub fn await_rack_get(&mut self, key: &str) -> Option<Vec<u8>> {
        eventually("a get to be answered", || self.rack_get(key))
    }
}

impl Cluster {
    pub fn raw(&self, node: usize, url: &Url) -> Raw {
        Raw::signed_in(&Url { address: self.nodes[node].address.to_string(), ..url.clone() })
    }

    pub fn rack_use(&self, node: usize) -> RackUse {
        let url = Url { address: self.nodes[node].address.to_string(), ..self.url("admin") };
        let sample = Client::connect(&url.to_string()).unwrap().sample(&[]).unwrap();
        sample.cluster.unwrap().rack.unwrap()
    }

    /// Returns when a node has answered this many more gets from its peers' memory.
    #[track_caller]
    pub fn await_peer_gets(&self, node: usize, count: u64) {
        let enough = self.rack_use(node).peer_gets + count;
        eventually("gets from a peer's memory", || {
            (self.rack_use(node).peer_gets >= enough).then_some(())
        });
    }
}

const KEYS: usize = 48;

/// Each write of this many is a delete.
const DELETES: u64 = 7;

/// Keys that one writer each counts up. Such a history is linearizable if no read gives a write that
/// had not begun when it ended, or one before any that was acknowledged or read when it began.
pub struct Registers {
    url: Url,
    keys: Vec<String>,
    begun: [AtomicU64; KEYS],
    known: [AtomicU64; KEYS],
    is_over: AtomicBool,
}

impl Registers {
    /// Runs `events` while the keys are written, and read through the client and at each of `nodes`.
    pub fn stress(url: &Url, nodes: &[std::net::SocketAddr], events: impl FnOnce()) {
        let keys = (0..KEYS).map(|number| format!("register{number}")).collect();
        let [begun, known] = [(); 2].map(|()| [const { AtomicU64::new(0) }; KEYS]);
        let all = &Self { url: url.clone(), keys, begun, known, is_over: false.into() };
        thread::scope(|scope| {
            (0..2).for_each(|writer| _ = scope.spawn(move || all.write(writer)));
            scope.spawn(|| all.read_through_client());
            for node in nodes {
                scope.spawn(|| all.read_at(&Url { address: node.to_string(), ..url.clone() }));
            }
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(events));
            all.is_over.store(true, SeqCst);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    /// Every word of it says whose it is, and its length follows from that too.
    fn value(key: usize, count: u64) -> Option<Vec<u8>> {
        let word = (count << 8 | key as u64).to_le_bytes();
        (!count.is_multiple_of(DELETES)).then(|| word.repeat(1 + (count * 331 % 1500) as usize))
    }

    fn write(&self, writer: usize) {
        let client = Client::connect(&self.url.to_string()).unwrap();
        let own = || (writer..KEYS).step_by(2);
        for count in (1..).take_while(|_| !self.is_over.load(SeqCst)) {
            own().for_each(|key| self.begun[key].store(count, SeqCst));
            // It may be repeated, since nobody else writes these keys.
            let round = || {
                let mut pipeline = client.pipeline();
                for key in own() {
                    match Self::value(key, count) {
                        Some(value) => _ = pipeline.put(&self.keys[key], value),
                        None => _ = pipeline.delete(&self.keys[key]),
                    }
                    // So that the index grows.
                    _ = pipeline.put(format!("{}.{count}", self.keys[key]), "");
                }
                pipeline.run().ok()?.check().ok()
            };
            eventually("the registers to be written", round);
            own().for_each(|key| _ = self.known[key].fetch_max(count, SeqCst));
        }
    }

    fn read_through_client(&self) {
        let client = Client::connect(&self.url.to_string()).unwrap();
        for key in (0..KEYS).cycle().take_while(|_| !self.is_over.load(SeqCst)) {
            let least = self.known[key].load(SeqCst);
            if let Ok(value) = client.get(&self.keys[key]) {
                self.check(key, least, value.map(|value| value.to_vec()));
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn read_at(&self, url: &Url) {
        let mut raw = None;
        while !self.is_over.load(SeqCst) {
            let least = self.known.each_ref().map(|known| known.load(SeqCst));
            raw = raw.or_else(|| Raw::try_signed_in(url));
            let all = raw.as_mut().and_then(|raw| raw.rack_gets(&self.keys));
            raw = raw.filter(|_| all.is_some());
            for (key, got) in all.into_iter().flatten().enumerate() {
                got.into_iter().for_each(|value| self.check(key, least[key], value));
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn check(&self, key: usize, least: u64, value: Option<Vec<u8>>) {
        let count = match &value {
            Some(value) => u64::from_le_bytes(*value.first_chunk().unwrap()) >> 8,
            None => least.next_multiple_of(DELETES),
        };
        assert!(value == Self::value(key, count), "register {key} is torn at write {count}");
        let possible = least..=self.begun[key].load(SeqCst);
        assert!(possible.contains(&count), "register {key} gave write {count}, not {possible:?}");
        self.known[key].fetch_max(count, SeqCst);
    }
}
