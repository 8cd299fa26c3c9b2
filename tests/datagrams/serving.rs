//! Turning datagrams on, and what goes which way.

use std::net::Ipv4Addr;

use tenon_client::{Client, ErrorKind, Url};
use tenon_server::{Bound, StartError, TlsFiles};
use tokio::task::JoinSet;

use crate::host::Network;
use crate::shell::Shell;
use crate::{by_datagram, config, connect, counts, serve, start, total, until};

/// Goes on until replies have come as datagrams, which a stalled machine may put off.
async fn use_datagrams(server: &tenon_server::Server, client: &Client) {
    let goal = total(server, |it| it.sent).await + 100;
    until(async || {
        for _ in 0..50 {
            client.get("key").await.unwrap();
        }
        total(server, |it| it.sent).await >= goal
    })
    .await;
}

#[tokio::test]
async fn each_tenants_datagrams_reach_the_worker_that_is_its_home() {
    let (_folder, server) = serve();
    let operator = connect(&by_datagram(server.admin_url())).await;
    let mut homes = Vec::new();
    for name in ["a", "b"] {
        let url = operator.create_tenant(name).await.unwrap();
        assert!(url.to_string().starts_with("tenon+udp://"));
        let (before, mut clients) = (counts(&server).await, Vec::new());
        // By hash, some of so many source ports would go to each socket.
        for _ in 0..12 {
            clients.push(connect(&url).await);
            use_datagrams(&server, clients.last().unwrap()).await;
        }
        let after = counts(&server).await;
        let grown = [0, 1].map(|at| after[at].received - before[at].received);
        // The other tenant's last receipt may come late.
        assert!(grown[0].min(grown[1]) < 10, "{grown:?}");
        homes.push(grown[0] > grown[1]);
    }
    assert_ne!(homes[0], homes[1]);
}

#[tokio::test]
async fn values_of_every_size_and_bursts_beyond_any_window_go_unseen_by_the_caller() {
    let (_folder, server) = serve();
    let client = connect(&by_datagram(server.default_url())).await;
    use_datagrams(&server, &client).await;
    let mut tasks = JoinSet::new();
    for sizes in [Vec::from_iter(1300..1460), Vec::from_iter(0..1000), vec![1 << 16, 1, 4 << 20]] {
        for size in sizes {
            let (client, key, value) = (client.clone(), size.to_string(), vec![size as u8; size]);
            let check = async move {
                client.put(&key, &value).await.unwrap();
                assert_eq!(client.get(&key).await.unwrap().as_deref(), Some(&value[..]));
            };
            if size < 1300 { drop(tasks.spawn(check)) } else { check.await }
        }
    }
    tasks.join_all().await;
}

#[tokio::test]
async fn tenants_share_a_channel_and_a_replaced_token_ends_its_use() {
    let (_folder, server) = serve();
    let operator = connect(server.admin_url()).await;
    let first = connect(&by_datagram(server.default_url())).await;
    let second = first.sign_in(&operator.create_tenant("second").await.unwrap()).await.unwrap();
    use_datagrams(&server, &second).await;
    second.put("key", "second's").await.unwrap();
    assert_eq!(first.get("key").await, Ok(None));
    operator.rotate_token("second").await.unwrap();
    use_datagrams(&server, &first).await;
    assert_eq!(second.get("key").await.unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[test]
#[ignore = "needs network namespaces"]
fn a_server_on_all_addresses_answers_from_the_one_that_was_asked() {
    Network::around(|_| {
        // A client takes datagrams only from where it sends them, and the kernel would choose 127.0.0.1.
        for (listen, udp) in
            [("127.0.0.3:0", "0.0.0.0:0"), ("127.0.0.3:0", "[::]:0"), ("[::1]:0", "[::]:0")]
        {
            let folder = tempfile::tempdir().unwrap();
            let mut config = config(&folder);
            (config.listen, config.udp) = (listen.parse().unwrap(), udp.parse().ok());
            config.allow_plaintext = true;
            let server = start(&config);
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                use_datagrams(&server, &connect(&by_datagram(server.default_url())).await).await;
            });
        }
    });
}

#[tokio::test]
async fn a_client_is_told_when_the_server_takes_no_datagrams_and_why_a_sign_in_has_failed() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = config(&folder);
    config.udp = None;
    let server = start(&config);
    let url = by_datagram(server.default_url());
    let error = Client::connect(&url.to_string()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.message().contains("--udp"), "{error}");
    let stranger = Url { name: "nobody".into(), ..url.clone() };
    let error = Client::connect(&stranger.to_string()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unauthorized && error.message().contains("token"),
        "{error}"
    );
    let error = url.to_string().replace("tenon+", "tenons+").parse::<Url>().unwrap_err();
    assert!(error.message().contains("not encrypted"), "{error}");
}

#[test]
fn datagrams_are_refused_with_tls_beyond_loopback_and_on_another_servers_port() {
    let ((_first, server), folder) = (serve(), tempfile::tempdir().unwrap());
    let mut config = config(&folder);
    config.udp = server.udp_address();
    assert!(matches!(Bound::new(config.clone()), Err(StartError::Udp(..))));
    for (listen, udp) in
        [("0.0.0.0:1", "127.0.0.1:1"), ("[::1]:1", "0.0.0.0:1"), ("127.0.0.1:1", "224.0.0.1:1")]
    {
        let mut config = config.clone();
        (config.listen, config.udp) = (listen.parse().unwrap(), udp.parse().ok());
        assert!(matches!(Bound::check(&config), Err(StartError::UdpUnreachable(..))), "{udp}");
    }
    config.udp = Some((Ipv4Addr::UNSPECIFIED, 0).into());
    assert!(matches!(Bound::check(&config), Err(StartError::Plaintext(_))));
    config.tls = Some(TlsFiles { certificates: "cert.pem".into(), key: "key.pem".into() });
    assert!(matches!(Bound::check(&config), Err(StartError::UdpWithTls)));
}

#[test]
fn the_command_line_and_the_load_generator_speak_datagrams() {
    let mut shell = Shell::new();
    let ready = shell.serve("--udp 127.0.0.1:0");
    assert!(ready.contains(", udp on 127.0.0.1:"), "{ready}");
    let [tenant, operator] = ["default", "admin"].map(|name| by_datagram(&shell.url(name)));
    shell.ok(&format!("--url {tenant} put greeting hello"));
    assert_eq!(shell.ok(&format!("--url {tenant} get greeting")).trim(), "hello");

    let witness = tenon_client::blocking::Client::connect(&operator.to_string()).unwrap();
    let received = || -> u64 {
        witness.server_info().unwrap().workers.iter().map(|it| it.datagrams.received).sum()
    };
    let run = "bench --quiet --records 500 --warmup 0s --duration 300ms --stall-timeout 2m";
    for flags in ["--depth 1", "--workload a --tenants 3", "--value-size 4KiB", "--client"] {
        // More than a client sends before it gives up. A busy machine may spoil a run.
        let uses_datagrams = |_| {
            let before = received();
            shell.ok(&format!("--url {operator} {run} --connections 2 {flags}"));
            received() > before + 200
        };
        assert!((0..20).any(uses_datagrams), "{flags}");
    }
}
