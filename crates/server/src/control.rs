//! Carries out control commands, on threads of their own so that no worker waits for one.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde::Serialize;
use tenon_dispatch::{Claim, Stats};
use tenon_protocol::control::{self, Command, ServerInfo, WorkerInfo};
use tenon_protocol::{Error, ErrorKind, RequestId, reply};
use tenon_runtime::Runtime;
use tenon_store::Store;

use crate::backup::Backups;
use crate::service::Tenon;
use crate::tenants::{Identity, Tenants};

/// How many commands may wait in each queue.
const QUEUED_COMMANDS: usize = 2048;

/// How often a thread with no command looks for snapshots that nobody uses.
const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What commands act on.
pub struct Control {
    pub tenants: Tenants,
    pub runtime: Runtime,
    pub store: Store,
    pub stats: Stats,
}

pub struct Job {
    pub id: RequestId,
    pub identity: Identity,
    pub command: Command,
    pub claim: Claim<Tenon>,
}

/// Pushes and backups have queues of their own, so that builds and copying hold up nothing else.
pub struct Queues {
    builds: Sender<Job>,
    backups: Sender<Job>,
    others: Sender<Job>,
}

impl Queues {
    pub fn submit(&self, job: Job) -> Result<(), Error> {
        let queue = match job.command {
            Command::Push { .. } => &self.builds,
            Command::BeginBackup | Command::ReadBackup { .. } | Command::EndBackup { .. } => {
                &self.backups
            }
            _ => &self.others,
        };
        queue.try_send(job).map_err(|_| {
            Error::new(
                ErrorKind::Unavailable,
                "the server has too many commands waiting; try again",
            )
        })
    }
}

/// Dropping it, after the [`Queues`], waits for the commands that have begun.
pub struct ControlThreads {
    threads: Vec<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl ControlThreads {
    pub fn start(control: &Arc<Control>, workers: NonZeroUsize) -> io::Result<(Self, Queues)> {
        let mut threads = Self { threads: Vec::new(), is_stopping: Arc::default() };
        let [(builds, queued_builds), (backups, queued_backups), (others, queued_others)] =
            [(); 3].map(|()| crossbeam_channel::bounded(QUEUED_COMMANDS));
        threads.spawn("control", control, queued_others, false)?;
        threads.spawn("backup", control, queued_backups, false)?;
        for builder in 0..workers.get().div_ceil(2) {
            threads.spawn("builder", control, queued_builds.clone(), builder == 0)?;
        }
        Ok((threads, Queues { builds, backups, others }))
    }

    fn spawn(
        &mut self,
        name: &str,
        control: &Arc<Control>,
        jobs: Receiver<Job>,
        prepares: bool,
    ) -> io::Result<()> {
        let (control, is_stopping) = (control.clone(), self.is_stopping.clone());
        let serve = move || {
            if prepares && let Err(cause) = control.runtime.prepare() {
                tracing::warn!(%cause, "records are served, but extensions cannot be built");
            }
            // Only the one thread that takes backups' commands ever has any.
            let mut backups = Backups::default();
            loop {
                backups.release_unused(Instant::now());
                let Job { id, identity, command, claim } = match jobs.recv_timeout(TIDY_INTERVAL) {
                    Ok(job) if !is_stopping.load(Ordering::Relaxed) => job,
                    Err(RecvTimeoutError::Timeout) => continue,
                    _ => return,
                };
                claim.answer(|out| {
                    let answer = Answer { out, id };
                    let outcome = control.carry_out(&identity, command, &mut backups, answer);
                    outcome.unwrap_or_else(|error| reply::encode_error(out, id, &error));
                });
            }
        };
        self.threads.push(thread::Builder::new().name(name.to_owned()).spawn(serve)?);
        Ok(())
    }
}

impl Drop for ControlThreads {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

struct Answer<'a> {
    out: &'a mut Vec<u8>,
    id: RequestId,
}

impl Answer<'_> {
    fn with(self, answer: impl Serialize) {
        control::encode_answer(self.out, self.id, &answer);
    }
}

impl Control {
    fn carry_out(
        &self,
        identity: &Identity,
        command: Command,
        backups: &mut Backups,
        answer: Answer,
    ) -> Result<(), Error> {
        identity.check()?;
        let extensions = || identity.grant().map(|grant| &grant.extensions);
        let operator = || match identity {
            Identity::Operator => Ok(()),
            Identity::Tenant(_) => Err(Error::new(
                ErrorKind::Unauthorized,
                "only the operator may do this; use the URL in admin.url",
            )),
        };
        let tenants = || operator().map(|()| &self.tenants);
        match command {
            Command::SignIn { .. } => unreachable!("the worker answers a sign-in itself"),
            Command::UpdateTenant { .. } => {
                return Err(Error::new(ErrorKind::Unavailable, "no quotas"));
            }
            Command::CreateTenant { name, .. } => answer.with(tenants()?.create(&name)?),
            Command::ListTenants => answer.with(tenants()?.list()),
            Command::ShowTenant { name } => match identity {
                Identity::Tenant(own) if own.name == name => answer.with(own.info()),
                _ => answer.with(tenants()?.find(&name)?.info()),
            },
            Command::RotateToken { name } => answer.with(tenants()?.rotate(&name)?),
            Command::DeleteTenant { name } => answer.with(tenants()?.delete(&name)?),
            Command::Push { name, file_name, source } => {
                answer.with(extensions()?.push(&name, &file_name, &source)?);
            }
            Command::ListExtensions => answer.with(extensions()?.list()),
            Command::ExtensionLogs { name } => answer.with(extensions()?.logs(&name)?),
            Command::RemoveExtension { name } => answer.with(extensions()?.remove(&name)?),
            Command::ShowServer => answer.with(operator().map(|()| self.server_info())?),
            Command::BeginBackup => {
                answer.with(operator().and_then(|()| backups.begin(&self.store))?)
            }
            Command::ReadBackup { backup, object } => {
                answer.with(operator().and_then(|()| backups.read(backup, &object))?)
            }
            Command::EndBackup { backup } => answer.with(operator().map(|()| backups.end(backup))?),
            Command::SetTokenHash { name, hash } => {
                answer.with(tenants()?.set_token_hash(&name, hash)?)
            }
        }
        Ok(())
    }

    fn server_info(&self) -> ServerInfo {
        let workers = self.stats.read().map(|it| WorkerInfo {
            slices: it.slices,
            stolen: it.stolen,
            busy_us: 0,
        });
        ServerInfo { store_bytes: self.store.used_bytes(), workers: workers.collect() }
    }
}
