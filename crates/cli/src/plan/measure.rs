//! Measures service times: the workers' busy time for each request of a short benchmark.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use tenon_bench::{Bench, Options, Report, WorkloadName};
use tenon_client::Url;
use tenon_client::blocking::Client;

use crate::output;
use crate::target::Target;

/// How long each kind of request is sent.
const RUN: Duration = Duration::from_secs(1);
const RECORDS: u32 = 100_000;
/// The share of a run's requests that may be others' before the user is told.
const OTHERS: f64 = 0.1;

/// What could be measured. Times are in microseconds.
#[derive(Default)]
pub struct Measured {
    pub local_read: Option<f64>,
    pub remote_read: Option<f64>,
    pub write: Option<f64>,
    pub workers: Option<usize>,
}

pub fn run(target: &Target) -> Result<Measured> {
    let operator = target.operator_url()?;
    // The benchmark's deep batches stay: busy time leaves out the socket's, which they make small.
    let options = Options {
        records: RECORDS,
        duration: RUN,
        warmup: Duration::ZERO,
        quiet: true,
        tls_ca: target.tls_ca.clone(),
        ..Options::parse_from(["bench"])
    };
    let mut bench = Bench::load(&options, Some(&operator))?;
    output::note("measuring service times, with a tenant that is removed afterwards");
    let nodes = nodes(target, &operator)?;
    let (local_read, workers) = service_time(&mut bench, WorkloadName::C, &nodes)?;
    let remote_read = remote_read(&mut bench, &nodes)?;
    let (write, _) = service_time(&mut bench, WorkloadName::Overwrite, &nodes)?;
    bench.clean_up()?;
    // The benchmark caught these in order to clean up. From here on they may end the process again.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
    Ok(Measured {
        local_read: Some(local_read),
        remote_read,
        write: Some(write),
        workers: Some(workers),
    })
}

/// Only a rack can tell.
fn remote_read(bench: &mut Bench, nodes: &[Client]) -> Result<Option<f64>> {
    let routes = nodes.first().map(Client::routes).transpose()?;
    if routes.iter().flat_map(|it| &it.nodes).all(|node| node.rack.is_none()) {
        return Ok(None);
    }
    bench.change(|options| options.peer = true);
    let measured = service_time(bench, WorkloadName::C, nodes);
    bench.change(|options| options.peer = false);
    let unmeasured =
        |cause: &_| output::note(format!("warning: no remote read was measured: {cause:#}"));
    Ok(measured.inspect_err(unmeasured).ok().map(|(time, _)| time))
}

/// The one server, or each node that answers, since a cluster may put the tenant on any.
fn nodes(target: &Target, operator: &Url) -> Result<Vec<Client>> {
    let first = target.connect(operator)?;
    let routes = first.routes()?.nodes;
    if routes.is_empty() {
        return Ok(vec![first]);
    }
    let urls = routes.into_iter().map(|node| Url { address: node.address, ..operator.clone() });
    Ok(urls.filter_map(|url| target.connect(&url).ok()).collect())
}

/// Runs a workload. Returns the time a request of the node that served it, and that node's workers.
fn service_time(
    bench: &mut Bench,
    workload: WorkloadName,
    nodes: &[Client],
) -> Result<(f64, usize)> {
    bench.change(|options| options.workload = workload);
    let before = nodes.iter().map(Work::so_far).collect::<Result<Vec<_>>>()?;
    let Report { operations: sent, settings, .. } = bench.measure()?;
    let mut most = Work::default();
    for (node, before) in nodes.iter().zip(before) {
        let during = Work::so_far(node)?.since(before);
        if during.requests > most.requests {
            most = during;
        }
    }
    ensure!(
        sent > 0 && most.requests >= sent && most.busy_us > 0,
        "no one node served the measurement in time; try again when the cluster is calm, \
         or give --local-read and --write"
    );
    // Those that were in flight at the end are the benchmark's too.
    let others =
        most.requests.saturating_sub(sent + u64::from(settings.connections * settings.depth));
    if others as f64 > OTHERS * most.requests as f64 {
        output::note("warning: the node was serving others, whose requests are in the measurement");
    }
    Ok((most.busy_us as f64 / most.requests as f64, most.workers))
}

/// What a node's workers have done.
#[derive(Default)]
struct Work {
    requests: u64,
    busy_us: u64,
    workers: usize,
}

impl Work {
    fn so_far(node: &Client) -> Result<Self> {
        let sample = node.sample(&[])?;
        Ok(Self {
            requests: sample.latencies.iter().sum(),
            busy_us: sample.workers.iter().map(|worker| worker.busy_us).sum(),
            workers: sample.workers.len(),
        })
    }

    fn since(self, before: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(before.requests),
            busy_us: self.busy_us.saturating_sub(before.busy_us),
            ..self
        }
    }
}
