//! A real etcd of one member. It keeps its keys and its port when it is stopped and started.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tenon_cluster::Map;

use super::host::{Host, Process, eventually};

pub struct Etcd {
    server: Option<Process>,
    pub host: Host,
    address: SocketAddr,
    /// A second address, which speaks TLS, and the flags for that.
    secure: Option<(SocketAddr, String)>,
    peer_port: u16,
    home: TempDir,
}

impl Etcd {
    /// One that does not run yet.
    pub fn on(host: Host) -> Self {
        let (address, peer_port) = (host.free_address(), host.free_address().port());
        let home = tempfile::tempdir().unwrap();
        Self { server: None, host, address, secure: None, peer_port, home }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Has it speak TLS too from its next start, with these flags, and returns the URL for that.
    pub fn add_tls(&mut self, flags: String) -> String {
        format!("https://{}", self.secure.insert((self.host.free_address(), flags)).0)
    }

    pub fn start(&mut self) {
        let (mut urls, mut command) = (self.url(), self.host.command("etcd"));
        if let Some((address, flags)) = &self.secure {
            urls += &format!(",https://{address}");
            command.args(flags.split(' '));
        }
        let peer = format!("http://127.0.0.1:{}", self.peer_port);
        command.args(["--listen-client-urls", &urls, "--advertise-client-urls", &urls]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}"), "--data-dir", "data"]);
        // A member that is alone need not wait long to elect itself.
        command.args(["--heartbeat-interval", "20", "--election-timeout", "200"]);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&self.home);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        self.server = Some(Process::spawn(&mut command));
        eventually("etcd", || {
            let exited = self.server.as_mut().unwrap().0.try_wait().unwrap();
            assert_eq!(exited, None, "etcd has exited");
            self.keys()
        });
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    /// The map under the default prefix, unless there is none or etcd does not answer.
    pub fn map(&self) -> Option<Map> {
        let keys = self.keys()?;
        let pages = keys.iter().filter(|(key, _)| key.starts_with(b"/tenon/map/page/"));
        let mut map = Map::from_pages(&pages.map(|(_, page)| page).collect::<Vec<_>>()).ok()?;
        for member in map.members.values_mut() {
            let lease = format!("/tenon/map/lease/{:016x}", member.lease.0);
            member.is_lapsed = keys.iter().all(|(key, _)| key != lease.as_bytes());
        }
        Some(map)
    }

    /// All its keys in order, with their values.
    pub fn keys(&self) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
        let request = json!({ "key": "AA==", "range_end": "AA==" }).to_string();
        let (mut socket, mut reply) = (TcpStream::connect(self.address).ok()?, String::new());
        socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let head = format!("Host: {}\r\nContent-Length: {}", self.address, request.len());
        socket
            .write_all(format!("POST /v3/kv/range HTTP/1.0\r\n{head}\r\n\r\n{request}").as_bytes())
            .ok()?;
        socket.read_to_string(&mut reply).ok()?;
        let answer: Value = serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()?;
        answer.get("header")?;
        let bytes = |text: &Value| BASE64_STANDARD.decode(text.as_str().unwrap_or("")).unwrap();
        let pairs = answer["kvs"].as_array().into_iter().flatten();
        Some(pairs.map(|pair| (bytes(&pair["key"]), bytes(&pair["value"]))).collect())
    }
}
