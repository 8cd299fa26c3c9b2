//! The time from sending an extension's source to the reply of its first call.

use std::time::Instant;

use anyhow::{Result, ensure};
use tenon_client::blocking::Client;

use crate::lab::{Kind, Lab, Server};
use crate::table::{Goal, median, print_row};

const BANK: &str = include_str!("../../extensions/bank.rs");
const ROUNDS: usize = 5;

/// A new server's first push also builds the SDK, so it has a row of its own.
pub fn pushes(lab: &Lab) -> Result<()> {
    let (mut first, mut later) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let server = lab.start(Kind::Tenon)?;
        first.push(push(&server)?);
        later.push(push(&server)?);
    }
    for (name, secs) in
        [("a push, from source to callable", later), ("  the first on a new server", first)]
    {
        let secs = median(secs, |secs| *secs);
        print_row(name, &[format!("{secs:.2} s")], Goal::Under(secs, 1.0, "s"));
    }
    Ok(())
}

/// Pushes `bank` with one more function, which no cache can have seen, and calls that.
fn push(server: &Server) -> Result<f64> {
    let client = Client::connect_with(&server.url("default")?, Default::default())?;
    let mark = fastrand::u64(..);
    let source = format!("{BANK}\npub async fn mark(_db: &Db) -> u64 {{ {mark} }}\n");
    let start = Instant::now();
    client.push("bank", "bank.rs", &source)?;
    ensure!(client.call::<u64>("bank.mark", ())? == mark, "an earlier push answered the call");
    Ok(start.elapsed().as_secs_f64())
}
