//! What clients see of a server that stops in good order, and starts again.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use tenon_client::{Client, Options};
use tenon_server::{Config, Server, StartError};
use tokio::task::{JoinSet, block_in_place, yield_now};

const GATE: &str = r#"use tenon_sdk::prelude::*;

pub async fn pass(db: &Db) {
    if db.get(Table::DEFAULT, "open").await.is_none() {
        db.wait();
    }
}
"#;

fn start(folder: &TempDir, address: std::net::SocketAddr) -> Server {
    let mut config = Config::new(folder.path().join("data"));
    (config.listen, config.resp) = (address, Some(([127, 0, 0, 1], 0).into()));
    config.workers = NonZeroUsize::new(2);
    loop {
        match Server::start(config.clone()) {
            // Another test's compiler shares the folder's lock between its fork and its exec.
            Err(StartError::FolderInUse(_)) => thread::yield_now(),
            started => return started.unwrap(),
        }
    }
}

fn first_start() -> (TempDir, Server) {
    let folder = tempfile::tempdir().unwrap();
    let server = start(&folder, ([127, 0, 0, 1], 0).into());
    (folder, server)
}

fn restart(folder: &TempDir, server: Server) -> Server {
    let address = server.address();
    server.stop().unwrap();
    start(folder, address)
}

async fn connect(server: &Server) -> Client {
    let options = Options { timeout: Duration::from_secs(120), ..Options::default() };
    Client::connect_with(server.default_url(), options).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn restarts_under_a_stream_of_increments_give_no_error_and_the_exact_count() {
    let (folder, mut server) = first_start();
    let (client, is_done) = (connect(&server).await, Arc::new(AtomicBool::new(false)));
    let mut tasks = JoinSet::new();
    for task in 0..64 {
        let (client, is_done) = (client.clone(), is_done.clone());
        tasks.spawn(async move {
            let mut count = 0;
            while !is_done.load(SeqCst) {
                client.increment("all", 1).await.unwrap();
                let mut pipeline = client.pipeline();
                let own = [(); 3].map(|()| pipeline.increment(task.to_string(), 1));
                let replies = pipeline.run().await.unwrap();
                assert_eq!(own.map(|it| replies.get(it)), [1, 2, 3].map(|n| Ok(3 * count + n)));
                count += 1;
            }
            count
        });
    }
    for _ in 0..5 {
        let goal = client.increment("all", 0).await.unwrap() + 500;
        while client.increment("all", 0).await.unwrap() < goal {
            assert!(tasks.try_join_next().is_none());
        }
        server = block_in_place(|| restart(&folder, server));
    }
    is_done.store(true, SeqCst);
    let count: i64 = tasks.join_all().await.into_iter().sum();
    assert_eq!(client.increment("all", 0).await, Ok(count));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_goes_on_waiting_across_a_restart_and_so_does_the_pipeline_behind_it() {
    let (folder, server) = first_start();
    let client = connect(&server).await;
    client.push("gate", "gate.rs", GATE).await.unwrap();
    let mut pipeline = client.pipeline();
    pipeline.increment("before", 1);
    pipeline.call::<()>("gate.pass", ());
    pipeline.increment("behind", 1);
    let all_wait = async || {
        while client.list_calls(None).await.unwrap().calls.len() < 2 {
            yield_now().await;
        }
    };
    let (caller, run) = (client.clone(), tokio::spawn(pipeline.run()));
    let call = tokio::spawn(async move { caller.call::<()>("gate.pass", ()).await });
    all_wait().await;

    let _server = block_in_place(|| restart(&folder, server));
    assert_eq!(client.get("behind").await, Ok(None));
    client.put("open", "").await.unwrap();
    call.await.unwrap().unwrap();
    run.await.unwrap().unwrap().check().unwrap();
    assert_eq!(client.get_many(["before", "behind"]).await, Ok(vec![Some(b"1".into()); 2]));
}

#[test]
fn a_redis_client_that_is_still_sending_gets_a_reply_for_each_command_that_ran() {
    let (folder, server) = first_start();
    let (url, stream) = (server.default_url().clone(), server.resp_address().unwrap());
    let stream = TcpStream::connect(stream).unwrap();
    let client = tenon_client::blocking::Client::connect(&url.to_string()).unwrap();
    client.put("large", [b'x'; 16 << 10]).unwrap();
    write!(&stream, "AUTH {} {}\r\n", url.name, url.token.0).unwrap();
    // The replies to these fill the socket, so the server is still sending when it stops.
    (&stream).write_all("INCR count\r\nGET large\r\n".repeat(1000).as_bytes()).unwrap();
    while client.get("count").unwrap().is_none() {}

    let mut replies = String::new();
    let _server = thread::scope(|scope| {
        let address = server.resp_address().unwrap();
        let restarted = scope.spawn(|| restart(&folder, server));
        while TcpStream::connect(address).is_ok() {
            thread::yield_now();
        }
        // Like many clients, it reads only when it has written all, which is more than sockets hold.
        (&stream).write_all("INCR count\r\n".repeat(2 << 20).as_bytes()).unwrap();
        (&stream).read_to_string(&mut replies).unwrap();
        restarted.join().unwrap()
    });
    let answered = replies.lines().filter(|line| line.starts_with(':')).count();
    assert_eq!(client.increment("count", 0), Ok(answered as i64));
}
