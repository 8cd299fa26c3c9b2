//! A real S3 server, MinIO, on loopback with one bucket. It keeps its objects and its port when it
//! is stopped and started.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use tempfile::TempDir;

const BUCKET: &str = "bucket";
const USER: &str = "tenon-test";

pub struct S3 {
    server: Option<Child>,
    address: SocketAddr,
    home: TempDir,
}

impl S3 {
    pub const SECRET: &str = "tenon-test-secret";

    pub fn new() -> Self {
        Self::on(Ipv4Addr::LOCALHOST)
    }

    /// On another address of the test's own.
    pub fn on(ip: Ipv4Addr) -> Self {
        // Below the ports that the system hands out, so that it stays free during a stop.
        let ports = iter::repeat_with(|| fastrand::u16(20_000..30_000));
        let mut free = ports.filter_map(|port| TcpListener::bind((ip, port)).ok());
        let address = free.next().unwrap().local_addr().unwrap();
        let s3 = Self { server: None, address, home: tempfile::tempdir().unwrap() };
        fs::create_dir_all(s3.folder("")).unwrap();
        s3
    }

    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{BUCKET}/{prefix}")
    }

    /// Where the server keeps the objects under `prefix`.
    pub fn folder(&self, prefix: &str) -> PathBuf {
        self.home.path().join("data").join(BUCKET).join(prefix)
    }

    /// What a client needs. Without the keys, it would ask the cloud's metadata address for some.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT", format!("http://{}", self.address)),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", USER.into()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET.into()),
            ("NO_PROXY", self.address.ip().to_string()),
        ]
    }

    pub fn start(&mut self) {
        let mut command = Command::new("minio");
        command.args(["server", "data", "--quiet", "--address", &self.address.to_string()]);
        command.current_dir(&self.home).stdin(Stdio::null()).stdout(Stdio::null());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.home.path());
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", Self::SECRET)]);
        command
            .envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|it| (it, "off")));
        self.server = Some(command.spawn().expect("minio is on the PATH"));

        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.health().is_ok_and(|reply| reply.starts_with("HTTP/1.0 200")) {
            assert_eq!(self.server.as_mut().unwrap().try_wait().unwrap(), None, "minio has exited");
            assert!(Instant::now() < deadline, "minio is not ready: {:?}", self.health());
            thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            _ = server.kill();
            _ = server.wait();
        }
    }

    fn health(&self) -> io::Result<String> {
        let (mut socket, mut reply) = (TcpStream::connect(self.address)?, String::new());
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        write!(socket, "GET /minio/health/cluster HTTP/1.0\r\nHost: {}\r\n\r\n", self.address)?;
        socket.read_to_string(&mut reply).map(|_| reply)
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
    }
}
