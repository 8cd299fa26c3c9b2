//! A Valkey and a Tenon with one password, and a script played to both.

use std::net::SocketAddr;

use tenon_server::{Config, Durability, Server};

use crate::judge::Judge;
use crate::process::Process;
use crate::script::Step;
use crate::valkey;
use crate::wire::{Connection, Reply};

pub struct Pair {
    pub password: String,
    /// Valkey's, then Tenon's.
    addresses: [SocketAddr; 2],
    _servers: (Process, Server, tempfile::TempDir),
}

/// The step whose replies differ, and Valkey's and Tenon's.
type Difference = (usize, [Reply; 2]);

impl Pair {
    pub fn start(durability: Durability) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::new(folder.path());
        config.listen = "127.0.0.1:0".parse().unwrap();
        (config.resp, config.workers) = (Some(config.listen), 2.try_into().ok());
        config.durability = durability;
        let tenon = Server::start(config).unwrap();
        let password = tenon.default_url().token.0.clone();
        let (valkey, address) = valkey::start(&format!("--requirepass {password}")).unwrap();
        let addresses = [address.parse().unwrap(), tenon.resp_address().unwrap()];
        Self { password, addresses, _servers: (valkey, tenon, folder) }
    }

    pub fn connect(&self) -> [Connection; 2] {
        self.addresses.map(|address| Connection::sign_in(address, &self.password))
    }

    /// Connects to servers that hold nothing.
    pub fn connect_afresh(&self) -> [Connection; 2] {
        self.connect().map(|mut connection| {
            assert!(connection.ask(&["FLUSHALL"]).is("+OK\r\n"));
            connection
        })
    }

    /// Plays `steps`, and describes their first difference by as few of them as still lead to it.
    pub fn difference(&self, mut steps: Vec<Step>) -> Option<String> {
        let (last, replies) = self.play(&steps)?;
        steps.truncate(last + 1);
        // Twice, since a step may be needed only for the sake of an earlier one that is not.
        for spared in (0..last).rev().chain((0..last).rev()) {
            if spared + 1 >= steps.len() {
                continue;
            }
            let fewer = [&steps[..spared], &steps[spared + 1..]].concat();
            let is_alike = |(at, again): Difference| {
                at + 1 == fewer.len()
                    && (0..2).all(|side| again[side].head[0] == replies[side].head[0])
            };
            if self.play(&fewer).is_some_and(is_alike) {
                steps = fewer;
            }
        }
        let [valkey, tenon] = self.play(&steps).map_or(replies, |(_, replies)| replies);
        let steps: String = steps.iter().map(|step| format!("  {step}\n")).collect();
        Some(format!("{steps}  Valkey: {valkey}\n  Tenon:  {tenon}"))
    }

    fn play(&self, steps: &[Step]) -> Option<Difference> {
        let mut senders = [self.connect_afresh(), self.connect()].map(|both| (both, Judge::new()));
        let mut at = 0;
        for batch in steps.chunk_by(|step, next| step.is_pipelined && step.sender == next.sender) {
            let (connections, judge) = &mut senders[batch[0].sender];
            let bytes: Vec<_> = batch.iter().flat_map(Step::bytes).collect();
            // They go in two pieces, so that a command often arrives cut at some odd place.
            let cut = bytes.iter().map(|byte| usize::from(*byte)).sum::<usize>() % bytes.len();
            for piece in [&bytes[..cut], &bytes[cut..]] {
                connections.iter_mut().for_each(|connection| connection.send(piece));
            }
            // All are read first, so that nothing of this script still runs when the next starts.
            let replies: Vec<_> =
                batch.iter().map(|_| connections.each_mut().map(Connection::reply)).collect();
            for (step, replies) in batch.iter().zip(replies) {
                if !judge.agree(&step.words, &replies[0], &replies[1]) {
                    return Some((at, replies));
                }
                at += 1;
            }
        }
        None
    }
}
