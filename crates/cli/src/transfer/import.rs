//! `tenon import`: stores records from JSON Lines.
//!
//! One thread reads the next batch while another commits the last. A batch is a transaction, so
//! whatever stops an import, what it has stored is all the records up to some line. A spread tenant has
//! no transactions across slots, so there a part of one more batch may be stored.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use tenon_bench::Interrupt;
use tenon_client::blocking::Client;
use tenon_client::{Entry, ErrorKind};

use super::reader::Reader;
use super::{records, store};
use crate::bulk::BatchSize;
use crate::output::{self, progress};
use crate::target::Target;

/// When no batch fills in this time, Ctrl-C is looked for, and what has come of a stream is stored.
const SLOW_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Import {
    /// An export, or lines such as {"key":"a","value":"b"}; - is standard input
    file: PathBuf,
    /// Only read the input and say whether it is right, with no server
    #[arg(long)]
    check: bool,
}

impl Import {
    pub fn run(self, target: &Target) -> Result<()> {
        if self.check {
            let (reader, _) = self.open(false)?;
            let count = count(reader, progress::counter("checking"))?;
            return output::print(format_args!("{} can be imported", records(count)));
        }
        let client = target.bulk_tenant()?;
        let (reader, total) = self.open(true).map_err(|it| stopped(it, Tally::NOTHING))?;
        let bar = match total {
            Some(total) => progress::records("importing", total),
            None => progress::counter("importing"),
        };
        let routes = client.routes().map_err(|it| stopped(it.into(), Tally::NOTHING))?;
        let mut tally = Tally { is_spread: routes.is_spread, ..Tally::default() };
        let interrupt = Interrupt::watch()?;
        let (sender, batches) = mpsc::sync_channel(0);
        let gathering = Gathering::default();
        let of_stream = total.is_none().then(|| gathering.clone());
        // It is not joined, since it may wait on its input for ever.
        thread::Builder::new().spawn(move || send_batches(reader, &gathering, &sender))?;
        let outcome = tally.store_all(&client, (&batches, of_stream), &interrupt, bar);
        outcome.map_err(|cause| stopped(cause, &tally.after_failure()))?;
        output::note(format_args!("imported {}", tally.counts()));
        Ok(())
    }

    /// With `check_first`, a file that can be read twice is read through, and its records counted.
    fn open(&self, check_first: bool) -> Result<(Reader, Option<u64>)> {
        if self.file.as_os_str() == "-" {
            return Ok((Reader::new(io::stdin(), "standard input"), None));
        }
        let name = self.file.display().to_string();
        let mut file = File::open(&self.file).with_context(|| format!("cannot read {name}"))?;
        let (metadata, mut total) = (file.metadata()?, None);
        if check_first && metadata.is_file() {
            let bar = progress::bytes("checking", metadata.len());
            let reader = Reader::new(bar.wrap_read(file.try_clone()?), &name);
            total = Some(count(reader, ProgressBar::hidden())?);
            file.rewind()?;
        }
        Ok((Reader::new(file, &name), total))
    }
}

/// Notes what was imported, ahead of the error that says why no more was.
fn stopped(cause: anyhow::Error, state: &str) -> anyhow::Error {
    output::note(state);
    cause
}

fn count(mut reader: Reader, bar: ProgressBar) -> Result<u64> {
    while reader.next()?.is_some() {
        bar.inc(1);
    }
    Ok(bar.position())
}

/// Records with their lines' numbers.
type Batch = Vec<(u64, Entry)>;

enum Message {
    Batch(Batch),
    /// All records before the end, or before the fault, have been sent.
    End(Result<()>),
}

/// The batch that is not full yet. Either thread may take it: the reader adds nothing while it hands a
/// full one over, so batches stay in order.
#[derive(Clone, Default)]
struct Gathering(Arc<Mutex<(Batch, BatchSize)>>);

impl Gathering {
    /// Returns whether it is now full.
    fn add(&self, line: u64, entry: Entry) -> bool {
        let (batch, size) = &mut *self.0.lock().expect("nothing panics with the lock");
        let is_full = size.add(&entry.key, &entry.value);
        batch.push((line, entry));
        is_full
    }

    fn take(&self) -> Batch {
        mem::take(&mut *self.0.lock().expect("nothing panics with the lock")).0
    }
}

/// Fails only when nobody listens any more.
fn send_batches(
    mut reader: Reader,
    gathering: &Gathering,
    sender: &SyncSender<Message>,
) -> Option<()> {
    let send = || sender.send(Message::Batch(gathering.take())).ok();
    let end = loop {
        let (line, entry) = match reader.next() {
            Ok(Some(next)) => next,
            end => break end.map(drop),
        };
        if gathering.add(line, entry) {
            send()?;
        }
    };
    send().and_then(|()| sender.send(Message::End(end)).ok())
}

/// How far an import has come.
#[derive(Default)]
struct Tally {
    stored: u64,
    expired: u64,
    /// The line of the last record that was counted.
    line: u64,
    /// The last line of a batch that was sent and not answered, or of which a part may be stored.
    unknown_to: Option<u64>,
    is_spread: bool,
}

impl Tally {
    const NOTHING: &str = "nothing was imported";

    fn store_all(
        &mut self,
        client: &Client,
        (batches, of_stream): (&Receiver<Message>, Option<Gathering>),
        interrupt: &Interrupt,
        bar: ProgressBar,
    ) -> Result<()> {
        loop {
            interrupt.check()?;
            match batches.recv_timeout(SLOW_PERIOD) {
                Ok(Message::Batch(batch)) => self.store(client, batch, interrupt)?,
                Ok(Message::End(end)) => return end,
                Err(RecvTimeoutError::Timeout) => {
                    let batch = of_stream.as_ref().map(Gathering::take).unwrap_or_default();
                    self.store(client, batch, interrupt)?
                }
                Err(RecvTimeoutError::Disconnected) => bail!("the thread that reads has failed"),
            }
            bar.set_position(self.stored + self.expired);
        }
    }

    fn store(&mut self, client: &Client, mut batch: Batch, interrupt: &Interrupt) -> Result<()> {
        let Some(&(last_line, _)) = batch.last() else { return Ok(()) };
        // To put a record that has expired would delete a live one of the same key.
        let (read, now_ms) = (batch.len(), SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64);
        batch.retain(|(_, entry)| entry.expires_at_ms.is_none_or(|at_ms| at_ms > now_ms));
        let entries = batch.iter().map(|(_, entry)| entry);
        let outcome = match self.is_spread {
            true => store::one_by_one(client, entries, interrupt),
            false => store::together(client, entries).map_err(Into::into),
        };
        let is_unknown = |cause: &anyhow::Error| {
            let kind = cause.downcast_ref().map(tenon_client::Error::kind);
            self.is_spread || kind == Some(ErrorKind::OutcomeUnknown)
        };
        self.unknown_to = outcome.as_ref().is_err_and(is_unknown).then_some(last_line);
        outcome?;
        self.stored += batch.len() as u64;
        self.expired += (read - batch.len()) as u64;
        self.line = last_line;
        Ok(())
    }

    fn counts(&self) -> String {
        match self.expired {
            0 => records(self.stored),
            expired => format!("{}, leaving out {expired} that had expired", records(self.stored)),
        }
    }

    fn after_failure(&self) -> String {
        let (line, next) = (self.line, self.line + 1);
        let done = format!("lines 1 to {line} were imported ({})", self.counts());
        let some = if self.is_spread { "any" } else { "either all or none" };
        let were = if self.is_spread { "may have been" } else { "were" };
        let unknown = |to| format!("{some} of lines {next} to {to} {were}");
        let state = match (line, self.unknown_to) {
            (0, None) => return Self::NOTHING.to_owned(),
            (0, Some(to)) => format!("{} imported", unknown(to)),
            (_, None) => done,
            (_, Some(to)) => format!("{done}, {}", unknown(to)),
        };
        format!("{state}, and no later line; it is safe to import the same lines again")
    }
}
