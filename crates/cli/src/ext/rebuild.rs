//! `tenon ext rebuild`: builds a running server's extensions with this binary, to find those that an
//! upgrade would disable. It changes nothing on the server.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, SourceInfo};
use tenon_sandbox_compiler::{Compiler, Error, default_cache_dir};

use crate::output::{self, Format, escape, progress};
use crate::target::Target;

/// An extension that this binary does not build.
#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Refusal {
    tenant: String,
    extension: String,
    version: u64,
    reason: String,
}

pub fn run(target: &Target, format: &Format) -> Result<()> {
    let client = target.operator()?;
    let sources = client.list_sources()?;
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    sources.iter().for_each(|source| alike.entry(source.digest).or_default().push(source));

    let compiler = Compiler::new(default_cache_dir()?);
    let bar = progress::sources("rebuilding", alike.len() as u64);
    let left = Mutex::new(alike.into_values());
    let build_some = || -> Result<Vec<Refusal>> {
        let next = || left.lock().expect("nothing panics with the lock").next();
        let mut refusals = Vec::new();
        while let Some(holders) = next() {
            refusals.extend(rebuild(&client, &compiler, &holders)?);
            bar.inc(1);
        }
        Ok(refusals)
    };
    // The other half of the cores is for the server, which is often on this machine.
    let builders = thread::available_parallelism().map_or(1, NonZeroUsize::get).div_ceil(2);
    let found = thread::scope(|scope| {
        let threads: Vec<_> = (0..builders).map(|_| scope.spawn(build_some)).collect();
        let found = threads.into_iter().map(|it| it.join().expect("a builder does not panic"));
        found.collect::<Result<Vec<_>>>()
    });
    drop(bar);
    let mut refusals: Vec<_> = found?.into_iter().flatten().collect();
    refusals.sort_unstable();

    // A reader that closes the pipe early must not turn a refusal into success.
    let printed = if format.json { output::print_json(&refusals) } else { print(&refusals) };
    let (refused, all) = (refusals.len(), sources.len());
    ensure!(
        refused == 0,
        "{refused} of {all} extensions would be disabled by this version of Tenon"
    );
    output::note(format_args!("{all} of {all} extensions build with this version of Tenon"));
    printed
}

/// Builds the one source that `holders` have.
fn rebuild(client: &Client, compiler: &Compiler, holders: &[&SourceInfo]) -> Result<Vec<Refusal>> {
    for SourceInfo { tenant, name, digest, .. } in holders {
        let source = match client.read_source(tenant, *digest) {
            // It has been removed or replaced since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            source => source?,
        };
        let reason = match compiler.build(&source.file_name, &source.text) {
            Ok(_) => break,
            Err(refusal @ (Error::Refused(_) | Error::Limit(_))) => refusal.to_string(),
            Err(cause) => Err(cause).with_context(|| format!("cannot try {tenant}/{name}"))?,
        };
        let refusals = holders.iter().map(|it| Refusal {
            tenant: it.tenant.clone(),
            extension: it.name.clone(),
            version: it.version,
            reason: reason.clone(),
        });
        return Ok(refusals.collect());
    }
    Ok(Vec::new())
}

fn print(refusals: &[Refusal]) -> Result<()> {
    refusals.iter().try_for_each(|Refusal { tenant, extension, version, reason }| {
        let name = escape::line(&format!("{tenant}/{extension}"));
        output::print(format_args!("{name}, version {version}\n{}", escape::block(reason)))
    })
}
