//! TLS to the nodes that the routes name.

use std::sync::Arc;
use std::time::Duration;

use rcgen::CertifiedKey;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tenon_client::{Client, Options, Url};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::cluster::{Cluster, key_in};

/// Puts TLS in front of a node. Returns its port, and its certificate, which names `host`.
async fn secure(node: &Url, host: &str) -> (u16, String) {
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the client uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![cert.der().clone()], key).unwrap();
    let (acceptor, address) = (TlsAcceptor::from(Arc::new(config)), node.address.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            if let Ok(mut client) = acceptor.accept(listener.accept().await.unwrap().0).await {
                let mut node = TcpStream::connect(&address).await.unwrap();
                _ = tokio::io::copy_bidirectional(&mut client, &mut node).await;
            }
        }
    });
    (port, cert.pem())
}

#[tokio::test]
async fn each_node_must_prove_the_host_that_it_advertises() {
    let cluster = Cluster::start(&["0", "1", "2-16383"]).await;
    let (mut trusted, ip) = (String::new(), "127.0.0.1");
    for (node, (proves, advertises)) in
        [(ip, ip), ("localhost", "localhost"), (ip, "localhost")].into_iter().enumerate()
    {
        let (port, certificate) = secure(cluster.url(node), proves).await;
        cluster.change(|it| it.routes.nodes[node].address = format!("{advertises}:{port}"));
        trusted += &certificate;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trusted).unwrap();
    let address = cluster.state().routes.nodes[0].address.clone();
    let url = Url { address, is_tls: true, ..cluster.url(0).clone() };
    let options = Options { tls_ca: Some(file.path().into()), ..Options::default() };
    let client = Client::connect_with(&url, options).await.unwrap();

    client.put(key_in(1, "a"), "").await.unwrap();
    let hasty = client.with_timeout(Duration::from_millis(100));
    while !hasty.put(key_in(2, "b"), "").await.unwrap_err().message().contains("certificate") {}
    assert_eq!(cluster.state().connections, [0, 1]);
}
