//! What callers see when datagrams go astray: nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tenon_client::{Client, ErrorKind};
use tokio::task::{JoinSet, block_in_place};

use crate::relay::{Faults, Relay};
use crate::{TALLY, config, connect, serve, start, total, until};

const LOSSY: Faults = Faults { share: 0.05, is_blocked: [false; 2] };

/// Has each client count in a shared record and in its own, in every way, until `is_done`.
struct Counting {
    tasks: JoinSet<i64>,
    is_done: Arc<AtomicBool>,
}

impl Counting {
    fn begin(clients: impl IntoIterator<Item = Client>) -> Self {
        let (mut tasks, is_done) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        for (number, client) in clients.into_iter().enumerate() {
            let (own, is_done) = (number.to_string(), is_done.clone());
            tasks.spawn(async move {
                let mut rounds = 0;
                while !is_done.load(SeqCst) {
                    client.increment("all", 1).await.unwrap();
                    assert_eq!(client.call("tally.add", (&own,)).await, Ok(3 * rounds + 1));
                    let mut pipeline = client.pipeline();
                    let sums = [(); 2].map(|()| pipeline.increment(&own, 1));
                    let replies = pipeline.run().await.unwrap();
                    assert_eq!(sums.map(|it| replies.get(it)), [2, 3].map(|n| Ok(3 * rounds + n)));
                    rounds += 1;
                }
                rounds
            });
        }
        Self { tasks, is_done }
    }

    async fn go_on(&mut self, witness: &Client, rounds: i64) {
        let goal = witness.increment("all", 0).await.unwrap() + rounds;
        until(async || {
            assert!(self.tasks.try_join_next().is_none());
            witness.increment("all", 0).await.unwrap() >= goal
        })
        .await;
    }

    async fn assert_exact(self, witness: &Client) {
        self.is_done.store(true, SeqCst);
        let rounds = self.tasks.join_all().await.into_iter().sum();
        assert_eq!(witness.increment("all", 0).await, Ok(rounds));
    }
}

/// Pushes the extension, and returns a client that stays on TCP.
async fn witness(server: &tenon_server::Server) -> Client {
    let client = connect(server.default_url()).await;
    client.push("tally", "tally.rs", TALLY).await.unwrap();
    client
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn counters_stay_exact_when_a_twentieth_of_datagrams_is_lost_repeated_and_reordered() {
    let (_folder, server) = serve();
    let (witness, relay) = (witness(&server).await, Relay::before(&server, LOSSY).await);
    let url = relay.url(server.default_url());
    let (shared, lone) = (connect(&url).await, connect(&url).await);
    let mut counting = Counting::begin(std::iter::repeat_n(shared, 16).chain([lone]));
    while relay.state.lock().unwrap().counts.iter().any(|count| *count < 300) {
        counting.go_on(&witness, 200).await;
    }
    counting.assert_exact(&witness).await;
    assert!(total(&server, |it| it.resent).await > 0, "lost replies are sent again");
    assert!(total(&server, |it| it.rejected).await > 0, "repeats are seen for what they are");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn requests_run_once_over_the_connection_when_either_direction_is_blocked() {
    let (_folder, server) = serve();
    let (witness, relay) = (witness(&server).await, Relay::before(&server, LOSSY).await);
    for is_blocked in [[true, false], [false, true], [true, true]] {
        witness.delete("all").await.unwrap();
        for own in 0..4 {
            witness.delete(own.to_string()).await.unwrap();
        }
        relay.state.lock().unwrap().faults = Faults::default();
        let client = connect(&relay.url(server.default_url())).await;
        let mut counting = Counting::begin(std::iter::repeat_n(client, 4));
        counting.go_on(&witness, 20).await;
        let lost = {
            let mut state = relay.state.lock().unwrap();
            state.faults.is_blocked = is_blocked;
            state.counts[0]
        };
        while relay.state.lock().unwrap().counts[0] == lost {
            counting.go_on(&witness, 20).await;
        }
        counting.go_on(&witness, 100).await;
        counting.assert_exact(&witness).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stopping_server_delivers_the_replies_that_were_lost_before_it_says_that_no_more_has_run()
{
    let (folder, mut server) = serve();
    let faults = Faults { share: 0.2, ..LOSSY };
    let (witness, relay) = (witness(&server).await, Relay::before(&server, faults).await);
    let mut config = config(&folder);
    (config.listen, config.udp) = (server.address(), server.udp_address());
    let mut clients = Vec::new();
    for _ in 0..8 {
        clients.extend(std::iter::repeat_n(connect(&relay.url(server.default_url())).await, 2));
    }
    let mut counting = Counting::begin(clients);
    for _ in 0..5 {
        counting.go_on(&witness, 60).await;
        server = block_in_place(|| {
            server.stop().unwrap();
            start(&config)
        });
    }
    counting.assert_exact(&witness).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cancel_ends_its_own_call_and_no_later_one_with_the_same_id() {
    let (_folder, server) = serve();
    let (witness, relay) = (witness(&server).await, Relay::before(&server, LOSSY).await);
    let client = connect(&relay.url(server.default_url())).await;
    for round in 0..20 {
        let key = format!("key{round}");
        let hasty = client.with_timeout(Duration::from_millis(2));
        let error = hasty.call::<()>("tally.await_record", ("never",)).await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown));
        let waiting = async || witness.list_calls(None).await.unwrap().calls.len();
        until(async || waiting().await == 0).await;
        let release = async {
            until(async || waiting().await > 0).await;
            witness.put(&key, "").await
        };
        tokio::try_join!(client.call::<()>("tally.await_record", (&key,)), release).unwrap();
    }
}
