//! The `tenon` binary is killed 200 times under concurrent transfers, and keeps each one that it
//! acknowledged: once, and whole.

mod support {
    pub mod ledger;
    #[expect(dead_code, reason = "other tests use the rest")]
    pub mod shell;
}

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use support::ledger::{BALANCES, LEDGER, RECEIPTS, numbers};
use support::shell::Shell;
use tenon_client::{Client, ErrorKind, Url};
use tokio::sync::Notify;
use tokio::task::JoinSet;

const KILLS: usize = 200;
const ACCOUNTS: usize = 64;
const TASKS: usize = 32;

/// A kill comes after at most this many acknowledgements.
const MOST_A_ROUND: usize = 400;

#[derive(Clone, Copy, Debug)]
struct Transfer {
    id: usize,
    from: usize,
    to: usize,
    amount: i64,
    is_acknowledged: bool,
}

/// The transfers that were sent between one start and the next kill.
struct Round {
    first_id: usize,
    sent: Mutex<Vec<Transfer>>,
    acknowledged: Notify,
}

impl Round {
    async fn send_transfers(self: Arc<Self>, client: Client) {
        loop {
            let Transfer { id, from, to, amount, .. } = self.next_transfer();
            match client.call("ledger.transfer", (id, from, to, amount)).await {
                Ok(()) => self.sent.lock().unwrap()[id - self.first_id].is_acknowledged = true,
                Err(error) => {
                    let kinds = [ErrorKind::OutcomeUnknown, ErrorKind::Unavailable];
                    return assert!(kinds.contains(&error.kind()), "{error}");
                }
            }
            self.acknowledged.notify_one();
        }
    }

    fn next_transfer(&self) -> Transfer {
        let mut sent = self.sent.lock().unwrap();
        let [from, to] = [(); 2].map(|()| fastrand::usize(..ACCOUNTS));
        let (id, amount) = (self.first_id + sent.len(), fastrand::i64(1..1_000_000));
        let transfer = Transfer { id, from, to, amount, is_acknowledged: false };
        sent.push(transfer);
        transfer
    }

    async fn wait_for(&self, count: usize) {
        while self.sent.lock().unwrap().iter().filter(|it| it.is_acknowledged).count() < count {
            self.acknowledged.notified().await;
        }
    }
}

/// What the server has shown that it keeps, and so must keep for good.
struct Model {
    balances: [i64; ACCOUNTS],
    receipts: BTreeSet<usize>,
}

impl Model {
    /// Takes in the transfers that survived a kill, and holds every balance to them.
    async fn check(&mut self, client: &Client, sent: &[Transfer]) {
        let receipts = numbers(client, RECEIPTS, sent.iter().map(|it| it.id)).await.unwrap();
        for (transfer, times) in sent.iter().zip(receipts) {
            let allowed = i64::from(transfer.is_acknowledged)..=1;
            assert!(allowed.contains(&times), "{transfer:?} took effect {times} times");
            self.balances[transfer.from] -= times * transfer.amount;
            self.balances[transfer.to] += times * transfer.amount;
            self.receipts.extend((times == 1).then_some(transfer.id));
        }
        assert_eq!(numbers(client, BALANCES, 0..ACCOUNTS).await.unwrap(), self.balances);
    }
}

/// With no `rustc` to be found, a kill leaves no child behind.
fn serve(shell: &Shell) -> Command {
    let mut command = shell.command("serve --listen 127.0.0.1:0 --workers 2 --memory 128MiB");
    command.env("PATH", shell.path("nothing"));
    command
}

/// Connects as `default` through `first`, whose home worker then has the connection.
async fn connect(shell: &Shell, first: &Url) -> Client {
    let default = shell.url("default");
    let first = Url { address: default.address.clone(), ..first.clone() };
    Client::connect(&first.to_string()).await.unwrap().sign_in(&default).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_acknowledged_transfer_survives_200_kills_once_and_whole() {
    let mut shell = Shell::serving();
    shell.write("ledger.rs", LEDGER);
    shell.ok("ext push ledger.rs");
    let homes: [Url; 2] = [shell.url("default"), shell.ok("tenant create other").parse().unwrap()];
    let mut model = Model { balances: [0; ACCOUNTS], receipts: BTreeSet::new() };
    let (mut next_id, mut unanswered) = (0, 0);
    shell.stop("TERM");
    shell.start(&mut serve(&shell));

    for kill in 0..KILLS {
        let (sent, acknowledged) = Default::default();
        let round = Arc::new(Round { first_id: next_id, sent, acknowledged });
        let mut tasks = JoinSet::new();
        for home in &homes {
            let client = connect(&shell, home).await;
            for _ in 0..TASKS / homes.len() {
                tasks.spawn(round.clone().send_transfers(client.clone()));
            }
        }
        tokio::select! {
            () = round.wait_for(fastrand::usize(1..=MOST_A_ROUND)) => {}
            ended = tasks.join_next() => panic!("a transfer failed before kill {kill}: {ended:?}"),
        }
        let (status, log) = shell.stop("KILL");
        assert_eq!(status, None, "the server ended by itself: {log}");
        tasks.abort_all();
        while let Some(ended) = tasks.join_next().await {
            assert!(!ended.is_err_and(|cause| cause.is_panic()));
        }

        if kill % 5 == 0 {
            kill_while_starting(&shell);
        }
        shell.start(&mut serve(&shell));
        let sent = std::mem::take(&mut *round.sent.lock().unwrap());
        model.check(&connect(&shell, &homes[0]).await, &sent).await;
        next_id += sent.len();
        unanswered += sent.iter().filter(|it| !it.is_acknowledged).count();
    }

    let client = connect(&shell, &homes[0]).await;
    for first in (0..next_id).step_by(10_000) {
        let ids = first..next_id.min(first + 10_000);
        for (id, times) in ids.clone().zip(numbers(&client, RECEIPTS, ids).await.unwrap()) {
            assert_eq!(times, i64::from(model.receipts.contains(&id)), "transfer {id}");
        }
    }
    assert!(unanswered >= KILLS, "the kills did not fall among transfers");
}

/// The delay only varies where in recovery the kill falls; any is right.
fn kill_while_starting(shell: &Shell) {
    let mut server = serve(shell).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(Duration::from_micros(fastrand::u64(..50_000)));
    server.kill().unwrap();
    server.wait().unwrap();
}
