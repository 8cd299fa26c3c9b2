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

use super::backup::Backups;
use super::queue::{Queue, Taken};
use crate::control::Control;
use crate::relay::Relay;
use crate::service::Tenon;
use crate::tenants::{Grant, Identity};

/// How many pushes, and other commands, one tenant may have waiting; and the operator.
const TENANT_PUSHES: usize = 32;
const TENANT_COMMANDS: usize = 256;
const OPERATOR_COMMANDS: usize = 2048;

/// When a node fails, all of a tenant's clients ask for its routes at once.
const TENANT_ROUTES: usize = 4096;

/// How many more threads take commands in a cluster, where they wait for other nodes.
const RELAY_THREADS: usize = 6;

/// How often a thread with no command looks for snapshots that nobody uses.
const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// The reaper looks for work this often. When it has some, it works for this long in between.
const REAPER_REST: Duration = Duration::from_millis(200);
const REAPER_WORK: Duration = Duration::from_millis(50);

/// A duty waits by itself until it is due. This keeps one that cannot from spinning.
const DUTY_REST: Duration = Duration::from_millis(1);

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

/// Each kind of command that takes long has a queue of its own, so that it holds up nothing else.
#[derive(Default)]
pub struct Queues {
    builds: Queue<Job>,
    backups: Queue<Job>,
    others: Queue<Job>,
    /// These wait for no other node, so that clients find their way while one is down.
    routes: Queue<Job>,
    /// These do not wait for the catalog's owner, so that the operator can see to it.
    cluster: Queue<Job>,
    /// Pushes that other nodes have passed on. Behind this node's own, which may be waiting for
    /// those nodes, they might never be taken.
    guest_builds: Queue<Job>,
    /// It never has a job, and only tells the threads that go by the clock when to stop.
    reaper: Queue<()>,
}

impl Queues {
    pub fn submit(&self, order: Order) -> Result<(), Error> {
        let (queue, most) = match order.command {
            Command::BeginBackup | Command::ReadBackup { .. } | Command::EndBackup { .. } => {
                (&self.backups, TENANT_COMMANDS)
            }
            Command::ShowRoutes | Command::ShowRack => (&self.routes, TENANT_ROUTES),
            Command::ShowCluster { .. }
            | Command::Migrate { .. }
            | Command::CancelMoves { .. }
            | Command::SetDraining { .. }
            | Command::ForgetNode { .. } => (&self.cluster, TENANT_COMMANDS),
            Command::Push { .. } | Command::MeasureLoad { .. } => self.choose(true),
            _ => self.choose(false),
        };
        match &order.identity {
            Identity::Tenant(grant) => queue.submit(grant.account.id(), most, Job::Order(order)),
            Identity::Operator(_) => queue.submit(0, OPERATOR_COMMANDS, Job::Order(order)),
        }
    }

    pub fn submit_guest_build(&self, grant: &Grant, build: Chore) -> Result<(), Error> {
        self.guest_builds.submit(grant.account.id(), TENANT_PUSHES, Job::Chore(build))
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
                if control.tenants.take_wish_for_token() {
                    let wish = Job::Chore(Box::new(Control::grant_wish_for_token));
                    _ = queues.others.submit(0, usize::MAX, wish);
                }
            }
        })?;
        threads.spawn("backup", |control, queues| serve(control, &queues.backups))?;
        threads.spawn("routes", |control, queues| serve(control, &queues.routes))?;
        threads.spawn("cluster", |control, queues| serve(control, &queues.cluster))?;
        // With two of each, no one tenant's command holds up the others'.
        for _ in 0..2 {
            threads.spawn("control", |control, queues| serve(control, &queues.others))?;
        }
        let builders = workers.get().div_ceil(2).max(2);
        for builder in 0..builders {
            threads.spawn("builder", move |control, queues| {
                if builder == 0
                    && let Err(cause) = control.runtime.prepare()
                {
                    tracing::warn!(%cause, "records are served, but extensions cannot be built");
                }
                serve(control, &queues.builds);
            })?;
        }
        if let Some(relay) = &control.relay {
            for _ in 0..RELAY_THREADS {
                threads.spawn("control", |control, queues| serve(control, &queues.others))?;
            }
            for _ in 0..builders {
                threads.spawn("builder", |control, queues| serve(control, &queues.guest_builds))?;
            }
            for (name, duty) in Relay::DUTIES {
                threads.spawn(name, move |control, queues| {
                    let relay = control.relay.as_ref().expect("it was there before");
                    while let Taken::Nothing = queues.reaper.take(DUTY_REST) {
                        duty(relay, control);
                    }
                })?;
            }
            relay.serve(control, &threads.queues);
        }
        if let Some(rack) = &control.rack {
            rack.answer_roll_calls(control);
            threads.spawn("rack", |control, queues| {
                while let Taken::Nothing = queues.reaper.take(DUTY_REST) {
                    control.rack.iter().for_each(|rack| rack.call_roll(control));
                }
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
        let Queues { builds, backups, others, routes, cluster, guest_builds, reaper } =
            &*self.queues;
        [builds, backups, others, routes, cluster, guest_builds].into_iter().for_each(Queue::close);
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
            Job::Order(Order { id, identity, command, claim }) => {
                claim.answer(|out| match control.carry_out(&identity, command, &mut backups) {
                    Ok(answer) => reply::encode_bytes(out, id, Some(&answer.0)),
                    Err(error) => reply::encode_error(out, id, &error),
                })
            }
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
