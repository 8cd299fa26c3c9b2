//! The time from sending an extension's source to the reply of its first call.

use std::time::Instant;

use anyhow::{Result, ensure};
use tenon_client::blocking::Client;

use crate::lab::{Lab, Server};
use crate::table::{Goal, median, print_row};

const BANK: &str = include_str!("../../extensions/bank.rs");
const PUSHES: usize = 5;

pub fn pushes(lab: &Lab) -> Result<()> {
    let print = |name, secs: f64, has_goal| {
        let goal = if has_goal { Goal::Under(secs, 1.0, "s") } else { Goal::None };
        print_row(name, &[format!("{secs:.2} s")], goal);
    };
    // The very first push also builds the SDK, which later servers find in the cache.
    let cache = tempfile::tempdir()?;
    print("the first push on a new machine", push(&lab.start_with_cache(cache.path())?)?, false);
    let server = lab.start_with_cache(cache.path())?;
    print("the first push on a new server", push(&server)?, true);
    let later = (0..PUSHES).map(|_| push(&server)).collect::<Result<_>>()?;
    print("a push, from source to callable", median(later, |secs| *secs), true);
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
