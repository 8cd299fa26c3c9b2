//! The threads that carry out control commands and housekeeping, so that no worker waits for either.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tenon_dispatch::{Account as _, Claim};
use tenon_protocol::control::Command;
use tenon_protocol::{Error, ErrorKind, RequestId, reply};
use tenon_sandbox_compiler::SOURCE_LIMIT_BYTES;
use tenon_store::Reaper;

use crate::backup::Backups;
use crate::control::{Answer, Control};
use crate::grant::{Grant, Identity};
use crate::queue::{Queue, Taken};
use crate::service::Tenon;

/// How many pushes, and other commands, one tenant may have waiting; and the operator.
const TENANT_PUSHES: usize = 32;
const TENANT_COMMANDS: usize = 256;
const OPERATOR_COMMANDS: usize = 2048;

/// How often a thread with no command looks for snapshots that nobody uses.
const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// The reaper looks for work this often. When it has some, it works for this long in between.
const REAPER_REST: Duration = Duration::from_millis(200);
const REAPER_WORK: Duration = Duration::from_millis(50);

/// The largest command that is queued: a push of the longest source, with its names.
const COMMAND_BYTES: usize = SOURCE_LIMIT_BYTES + (4 << 10);

pub fn check_command_size(bytes: usize) -> Result<(), Error> {
    if bytes <= COMMAND_BYTES {
        return Ok(());
    }
    let message = format!(
        "a command of {bytes} bytes is too large; an extension's source may have {SOURCE_LIMIT_BYTES}"
    );
    Err(Error::new(ErrorKind::Limit, message))
}

enum Job {
    Order(Order),
    Chore(Chore),
}

/// Work that has come through the Redis door, and answers in its own way.
pub type Chore = Box<dyn FnOnce(&Control) + Send>;

/// A command of Tenon's own protocol.
pub struct Order {
    pub id: RequestId,
    pub identity: Identity,
    pub command: Command,
    pub claim: Claim<Tenon>,
}

/// Pushes and backups have queues of their own, so that builds and copying hold up nothing else.
#[derive(Default)]
pub struct Queues {
    builds: Queue<Job>,
    backups: Queue<Job>,
    others: Queue<Job>,
    /// It never has a job, and only tells the reaper and the clock when to stop.
    reaper: Queue<()>,
}

impl Queues {
    pub fn submit(&self, order: Order) -> Result<(), Error> {
        let (queue, most) = match order.command {
            Command::BeginBackup | Command::ReadBackup { .. } | Command::EndBackup { .. } => {
                (&self.backups, TENANT_COMMANDS)
            }
            _ => self.choose(matches!(order.command, Command::Push { .. })),
        };
        match &order.identity {
            Identity::Tenant(grant) => queue.submit(grant.account.id(), most, Job::Order(order)),
            Identity::Operator(_) => queue.submit(0, OPERATOR_COMMANDS, Job::Order(order)),
        }
    }

    pub fn submit_chore(&self, grant: &Grant, builds: bool, chore: Chore) -> Result<(), Error> {
        let (queue, most) = self.choose(builds);
        queue.submit(grant.account.id(), most, Job::Chore(chore))
    }

    fn choose(&self, builds: bool) -> (&Queue<Job>, usize) {
        if builds { (&self.builds, TENANT_PUSHES) } else { (&self.others, TENANT_COMMANDS) }
    }
}

/// Dropping it waits for the commands that have begun.
pub struct ControlThreads {
    threads: Vec<JoinHandle<()>>,
    control: Arc<Control>,
    pub queues: Arc<Queues>,
}

impl ControlThreads {
    pub fn start(control: &Arc<Control>, workers: NonZeroUsize) -> io::Result<Self> {
        let mut threads =
            Self { threads: Vec::new(), control: control.clone(), queues: Arc::default() };
        threads.spawn("reaper", reap)?;
        threads.spawn("clock", |control, queues| {
            while let Taken::Nothing = queues.reaper.take(REAPER_REST) {
                control.tend();
            }
        })?;
        threads.spawn("backup", |control, queues| serve(control, &queues.backups))?;
        // With two of each, no one tenant's command holds up the others'.
        for _ in 0..2 {
            threads.spawn("control", |control, queues| serve(control, &queues.others))?;
        }
        for builder in 0..workers.get().div_ceil(2).max(2) {
            threads.spawn("builder", move |control, queues| {
                if builder == 0
                    && let Err(cause) = control.runtime.prepare()
                {
                    tracing::warn!(%cause, "records are served, but extensions cannot be built");
                }
                serve(control, &queues.builds);
            })?;
        }
        Ok(threads)
    }

    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&Control, &Queues) + Send + 'static,
    ) -> io::Result<()> {
        let (control, queues) = (self.control.clone(), self.queues.clone());
        let thread = thread::Builder::new().name(name.to_owned());
        self.threads.push(thread.spawn(move || work(&control, &queues))?);
        Ok(())
    }
}

impl Drop for ControlThreads {
    fn drop(&mut self) {
        let Queues { builds, backups, others, reaper } = &*self.queues;
        [builds, backups, others].into_iter().for_each(Queue::close);
        reaper.close();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

fn serve(control: &Control, queue: &Queue<Job>) {
    // Only the one thread that takes backups' commands ever has any.
    let mut backups = Backups::default();
    loop {
        backups.release_unused(Instant::now());
        let (tenant, job) = match queue.take(TIDY_INTERVAL) {
            Taken::Job(tenant, job) => (tenant, job),
            Taken::Nothing => continue,
            Taken::Stop => return,
        };
        match job {
            Job::Chore(chore) => chore(control),
            Job::Order(order) if order.claim.is_abandoned() => {}
            Job::Order(Order { id, identity, command, claim }) => claim.answer(|out| {
                let outcome =
                    control.carry_out(&identity, command, &mut backups, Answer { out, id });
                outcome.unwrap_or_else(|error| reply::encode_error(out, id, &error));
            }),
        }
        queue.finish(tenant);
    }
}

fn reap(control: &Control, queues: &Queues) {
    let mut reaper = Reaper::new(&control.store);
    while let Taken::Nothing = queues.reaper.take(REAPER_REST) {
        let began = Instant::now();
        reaper.look_around();
        while reaper.step() && began.elapsed() < REAPER_WORK {}
    }
}
