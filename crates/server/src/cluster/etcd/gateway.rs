//! Reaches etcd through its JSON gateway, at whichever of its endpoints answers.

use std::error::Error as _;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, iter};

use reqwest::{Certificate, Client, Identity, Response, Url, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::JoinError;
use crate::lifecycle::tls;
use crate::{ClusterConfig, StartError};

const DEFAULT_PREFIX: &str = "/tenon/";

/// A call fails after this long, so that a lease can still be renewed at another endpoint.
pub const CALL_TIME: Duration = Duration::from_secs(1);
const CONNECT_TIME: Duration = Duration::from_millis(500);

pub struct Gateway {
    /// What all keys of the cluster start with. It ends with a slash.
    pub prefix: String,
    endpoints: Vec<Url>,
    /// Counts the endpoints that have failed, and so says which is next.
    turn: AtomicUsize,
    client: Client,
}

impl Gateway {
    /// Reads the files that `config` names. It starts no thread, and contacts nobody.
    pub fn new(config: &ClusterConfig, allow_plaintext: bool) -> Result<Self, StartError> {
        let (endpoints, prefix) = parse(&config.etcd)?;
        let is_plain = |url: &&Url| url.scheme() == "http";
        if let Some(plain) = endpoints.iter().find(is_plain)
            && (config.etcd_ca.is_some() || config.etcd_identity.is_some())
        {
            return Err(JoinError::EtcdNotTls(origin(plain)).into());
        }
        if let Some(open) = endpoints.iter().filter(is_plain).find(|url| !is_loopback(url))
            && !allow_plaintext
        {
            return Err(JoinError::EtcdPlaintext(origin(open)).into());
        }

        // It fails only if the program has chosen a provider already, which serves as well.
        _ = tls::provider().install_default();
        let mut client = (Client::builder().no_proxy().http1_only())
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIME);
        if let Some(path) = &config.etcd_ca {
            let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|it| !it.is_empty());
            client = client.tls_certs_only(roots.ok_or_else(|| tls::not_pem(path))?);
        } else if endpoints.iter().all(|url| is_plain(&url)) {
            // The machine need have no roots then.
            client = client.tls_certs_only([]);
        }
        if let Some(files) = &config.etcd_identity {
            files.read()?;
            let pem = [read(&files.certificates)?, read(&files.key)?].join(&b'\n');
            client =
                client.identity(Identity::from_pem(&pem).map_err(|_| tls::not_pem(&files.key))?);
        }
        let client = client.build().map_err(|cause| JoinError::EtcdClient(root_cause(&cause)))?;
        Ok(Self { prefix, endpoints, turn: AtomicUsize::new(0), client })
    }

    /// Sends `request` once.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, request: Value) -> io::Result<T> {
        let (turn, response) = self.open(method, &request, CALL_TIME).await?;
        let body = response.bytes().await.map_err(|cause| self.fail(turn, &root_cause(&cause)))?;
        // The parser's own errors may quote the map.
        serde_json::from_slice(&body).map_err(|_| self.fail(turn, &complaint(&body)))
    }

    /// The response, whose body must end within `time`, and the turn of the endpoint that gave it.
    pub async fn open(
        &self,
        method: &str,
        request: &Value,
        time: Duration,
    ) -> io::Result<(usize, Response)> {
        let (deadline, mut tries) = (tokio::time::Instant::now() + time, self.endpoints.len());
        loop {
            let (turn, left) = (self.turn(), deadline - tokio::time::Instant::now());
            let url = format!("{}/v3/{method}", self.origin_at(turn));
            // A member that is cut off from the others then says so, and ends its watches.
            let post = self.client.post(url).header("Grpc-Metadata-Hasleader", "true");
            tries -= 1;
            match post.body(request.to_string()).timeout(left).send().await {
                Ok(response) if response.status().is_success() => return Ok((turn, response)),
                Ok(response) => {
                    let (status, body) = (response.status(), response.bytes().await);
                    let complaint = complaint(&body.unwrap_or_default());
                    return Err(self.fail(turn, &format!("{complaint} ({status})")));
                }
                Err(cause) => {
                    let error = self.fail(turn, &root_cause(&cause));
                    // Only what has not been sent may be sent elsewhere.
                    if !cause.is_connect() || tries == 0 || left <= CONNECT_TIME {
                        return Err(error);
                    }
                }
            }
        }
    }

    pub fn turn(&self) -> usize {
        self.turn.load(Relaxed)
    }

    /// Moves on to the next endpoint, unless another call has.
    fn fail(&self, turn: usize, cause: &str) -> io::Error {
        _ = self.turn.compare_exchange(turn, turn.wrapping_add(1), Relaxed, Relaxed);
        io::Error::other(format!("{}: {cause}", self.origin_at(turn)))
    }

    fn origin_at(&self, turn: usize) -> String {
        origin(&self.endpoints[turn % self.endpoints.len()])
    }
}

/// Returns the endpoints and the prefix. No error quotes `text`, which may hold a password.
fn parse(text: &str) -> Result<(Vec<Url>, String), JoinError> {
    let (mut endpoints, mut prefix) = (Vec::new(), None);
    for part in text.split(',').map(str::trim) {
        let whole = if part.contains("://") { part.to_owned() } else { format!("http://{part}") };
        let url = Url::parse(&whole).map_err(|_| JoinError::EtcdUrl("is malformed"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(JoinError::EtcdUrl("is neither http nor https"));
        }
        if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some()
        {
            return Err(JoinError::EtcdUrl("holds credentials or options"));
        }
        if let path @ [_, ..] = url.path().trim_end_matches('/').as_bytes() {
            let own = format!("{}/", String::from_utf8_lossy(path));
            if *prefix.get_or_insert_with(|| own.clone()) != own {
                return Err(JoinError::EtcdUrl("has two different paths"));
            }
        }
        endpoints.push(url);
    }
    Ok((endpoints, prefix.unwrap_or_else(|| DEFAULT_PREFIX.to_owned())))
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

fn read(path: &Path) -> Result<Vec<u8>, StartError> {
    tls::parse(path, |pem| Ok(pem.to_vec()))
}

fn root_cause(error: &reqwest::Error) -> String {
    let root = iter::successors(error.source(), |&it| it.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// What etcd says is wrong, in a unary answer or in a stream.
fn complaint(body: &[u8]) -> String {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let message = answer["message"].as_str().or(answer["error"]["message"].as_str());
    message.unwrap_or("the answer is not that of etcd 3.4 or later").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_any_endpoint_is_the_prefix() {
        let prefix = |text| parse(text).map(|it| it.1).ok();
        assert_eq!(prefix("http://127.0.0.1:2379/").as_deref(), Some("/tenon/"));
        assert_eq!(prefix("localhost:1, https://[::1]:2/shop/eu").as_deref(), Some("/shop/eu/"));
        assert_eq!(prefix("localhost:1/a,localhost:2/a/").as_deref(), Some("/a/"));
        assert_eq!(prefix("localhost:1/a,localhost:2/b"), None);
        assert_eq!(prefix("localhost:1,"), None);
    }

    #[test]
    fn a_password_is_refused_and_not_quoted() {
        let refusal = parse("http://root:hunter2@localhost:1").unwrap_err().to_string();
        assert!(refusal.contains("credentials") && !refusal.contains("hunter2"), "{refusal}");
    }
}
