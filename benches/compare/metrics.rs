//! What it costs the native protocol that metrics are kept and scraped.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::lab::Lab;
use crate::process::free_address;
use crate::speed::{Unit, take_turns};
use crate::table::{Goal, print_columns, print_row};

/// Far more often than Prometheus would, so that every run has a scrape in it.
const SCRAPE_EVERY: Duration = Duration::from_secs(1);

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn cost(lab: &Lab) -> Result<()> {
    let (address, flags) = (free_address()?, [lab.records(1_000_000), lab.run_for(1)].join(" "));
    let load = |serve_flags: &str| {
        let server = lab.start_one_worker(serve_flags)?;
        anyhow::Ok((server.load(&flags)?, server))
    };
    let sides = [load(&format!("--metrics {address}"))?, load("")?];
    let [on, off] = thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let scraper = scope.spawn(move || {
            while ended.recv_timeout(SCRAPE_EVERY) == Err(RecvTimeoutError::Timeout) {
                scrape(address)?;
            }
            anyhow::Ok(())
        });
        let measured = take_turns(&sides, Unit::Throughput);
        drop(running);
        scraper.join().expect("the scraper does not panic").and(measured)
    })?;
    let goal = Goal::RatioAtLeast(on.figure / off.figure, 0.97);
    print_columns(&["`--metrics`, scraped", "Without"]);
    print_row("native plain requests", &[on.cell, off.cell], goal);
    Ok(())
}

fn scrape(address: SocketAddr) -> Result<()> {
    let (mut stream, mut page) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(SCRAPE_TIMEOUT))?;
    let request = format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut page)?;
    ensure!(page.contains("\n# TYPE "), "the server gives no metrics, but {page:.200}");
    Ok(())
}
