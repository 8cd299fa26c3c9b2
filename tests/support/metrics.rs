//! Reads a server's metrics and health checks.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

/// Each series, without `tenon_`, with its value.
pub fn scrape(address: SocketAddr) -> BTreeMap<String, f64> {
    let (status, page) = ask(address, "GET /metrics");
    assert!(status == 200 && page.ends_with("# EOF\n"), "{page}");
    let series = page.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (name, value) = line.strip_prefix("tenon_").unwrap().split_once(' ').unwrap();
        (name.to_owned(), value.parse().unwrap())
    });
    series.collect()
}

/// Sends the first line of a request, and returns the status and the body.
pub fn ask(address: SocketAddr, line: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("{line} HTTP/1.1\r\nHost: tenon\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}
