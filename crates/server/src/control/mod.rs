//! Carries out control commands.
//!
//! A worker puts one in `queue.rs`, and one of `threads.rs` brings it here. In a cluster it goes by way
//! of [`relay`], which picks the nodes.

mod backup;
mod queue;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_dispatch::{Account, Buffer, Stats};
use tenon_protocol::control::{Command, Party, Pushed, ServerInfo, WorkerInfo};
use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::Runtime;
use tenon_store::Store;

use self::backup::Backups;
pub use self::threads::{Chore, ControlThreads, Order, Queues, check_command_size};
use crate::calls;
use crate::cluster::{Cluster, remote};
use crate::lifecycle::Certificates;
use crate::monitor::Monitor;
use crate::rack::Rack;
use crate::relay::{self, Relay};
use crate::tenants::{Grant, Identity, Tenants};

/// What commands act on.
pub struct Control {
    pub tenants: Arc<Tenants>,
    pub runtime: Runtime,
    pub store: Store,
    pub stats: Stats,
    pub monitor: Monitor,
    pub certificates: Option<Arc<Certificates>>,
    pub cluster: Option<Arc<Cluster>>,
    pub relay: Option<Relay>,
    pub rack: Option<Rack>,
}

/// What a command answers, as postcard.
#[derive(Serialize, serde::Deserialize)]
pub struct Answer(pub Vec<u8>);

impl Answer {
    pub fn with(answer: impl Serialize) -> Self {
        Self(remote::encode(&answer))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(remote::decode(&self.0)?)
    }
}

impl Control {
    pub fn carry_out(
        &self,
        identity: &Identity,
        command: Command,
        backups: &mut Backups,
    ) -> Result<Answer, Error> {
        if let Identity::Tenant(grant) = identity.check()?
            && !grant.account.has_room(Buffer::Replies, 0)
        {
            return Err(too_many_replies());
        }
        if !relay::is_for_repair(&command) {
            self.tenants.check_not_behind()?;
        }
        Ok(match command {
            _ if identity.grant().is_ok() => self.route(identity, command)?,
            Command::BeginBackup => {
                Answer::with(backups.begin(&self.store, self.cluster.as_ref().map(|it| &it.node))?)
            }
            Command::ReadBackup { backup, object } => Answer::with(backups.read(backup, &object)?),
            Command::EndBackup { backup } => {
                backups.end(backup);
                Answer::with(())
            }
            _ => self.route(identity, command)?,
        })
    }

    /// Carries out a command here or, in a cluster, on the nodes that it concerns.
    pub fn route(&self, identity: &Identity, command: Command) -> Result<Answer, Error> {
        match &self.relay {
            Some(relay) => relay.route(self, identity, command),
            None => self.carry_out_here(identity, command),
        }
    }

    pub fn carry_out_here(&self, identity: &Identity, command: Command) -> Result<Answer, Error> {
        let extensions = || identity.grant().map(|grant| &grant.extensions);
        let party = match identity {
            Identity::Operator(_) => Party::Operator,
            Identity::Tenant(_) => Party::Tenant,
        };
        let tenants = &self.tenants;
        let call_ids = calls::Ids::of(self.cluster.as_deref());
        Ok(match command {
            Command::SignIn { .. } | Command::Cancel { .. } | Command::OpenChannel => {
                unreachable!("the worker takes these itself")
            }
            Command::ShowTenant { name } => {
                Answer::with(tenants.info(&*self.one_subject(identity, Some(name))?)?)
            }
            Command::Push { name, file_name, source } => {
                Answer::with(self.push(identity.grant()?, &name, &file_name, &source, || Ok(()))?)
            }
            Command::ListExtensions { tenant } => {
                Answer::with(self.one_subject(identity, tenant)?.extensions.list()?)
            }
            Command::ExtensionLogs { name, from } => Answer::with(extensions()?.logs(&name, from)?),
            Command::RollBackExtension { name, version } => {
                Answer::with(extensions()?.roll_back(&name, version)?)
            }
            Command::RemoveExtension { name } => {
                Answer::with(self.remove_extension(identity.grant()?, &name)?)
            }
            Command::SetDisabled { tenant, name, is_disabled } => {
                let grant = self.one_subject(identity, tenant)?;
                Answer::with(tenants.set_disabled((&grant, &name), is_disabled, party)?)
            }
            Command::ListCalls { tenant } => {
                Answer::with(calls::list(&self.subjects(identity, tenant)?, call_ids))
            }
            Command::KillCall { id } => {
                Answer::with(calls::kill(&self.subjects(identity, None)?, (id, call_ids), party)?)
            }
            Command::SlowCalls { tenant } => {
                Answer::with(match self.subject(identity, tenant)? {
                    Some(grant) => grant.account.roster.slow_calls(),
                    None => tenants.resources.slow.list(None),
                })
            }

            Command::ShowRoutes => Answer::with(relay::routes(self.cluster.as_deref(), identity)),
            Command::ShowRack => Answer::with(
                self.rack.as_ref().map(|it| it.shares_for(identity)).unwrap_or_default(),
            ),
            // Every command below is the operator's alone.
            _ if party != Party::Operator => return Err(not_the_operator()),

            Command::CreateTenant { name, quotas, is_spread } => {
                Answer::with(tenants.create(&name, quotas, is_spread)?)
            }
            Command::UpdateTenant { name, changes } => {
                Answer::with(tenants.update(&name, changes)?)
            }
            Command::ListTenants => Answer::with(tenants.list()),
            Command::RotateToken { name, grace_ms } => {
                Answer::with(tenants.rotate(&name, Duration::from_millis(grace_ms))?)
            }
            Command::DeleteTenant { name } => Answer::with(tenants.delete(&name)?),
            Command::ShowServer => Answer::with(self.server_info()),
            Command::BeginBackup | Command::ReadBackup { .. } | Command::EndBackup { .. } => {
                unreachable!("the operator's are carried out before they are routed")
            }
            Command::SetTokenHash { name, hash } => {
                Answer::with(tenants.set_token_hash(&name, hash)?)
            }
            Command::SetSuspended { name, is_suspended } => {
                Answer::with(tenants.set_suspended(&name, is_suspended)?)
            }
            Command::SetStanding { name, standing } => {
                Answer::with(tenants.set_standing(&name, standing)?)
            }
            Command::RotateOperatorToken => Answer::with(tenants.rotate_operator()?),
            Command::ReloadCertificates => Answer::with(self.reload_certificates()?),
            Command::TakeSample { functions_of } => Answer::with(self.sample(&functions_of)),
            Command::ListSources { after } => Answer::with(tenants.sources(&after)),
            Command::ReadSource { tenant, digest } => {
                Answer::with(tenants.grant(&tenant)?.extensions.source(&digest)?)
            }
            Command::ShowCluster { .. }
            | Command::Migrate { .. }
            | Command::CancelMoves { .. }
            | Command::SetDraining { .. }
            | Command::ForgetNode { .. }
            | Command::MeasureLoad { .. } => return Err(not_a_cluster()),
        })
    }

    /// `check` runs after the build, as a part of the change.
    pub fn push(
        &self,
        grant: &Grant,
        name: &str,
        file_name: &str,
        source: &str,
        check: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Pushed, Error> {
        // The tenant may be suspended, or its token replaced, during the build.
        let check = || grant.check().and_then(|()| check());
        self.monitor.count_build(|| grant.extensions.push_if(name, file_name, source, check))
    }

    fn remove_extension(&self, grant: &Grant, name: &str) -> Result<(), Error> {
        grant.extensions.remove(name)?;
        self.tenants.forget_disabled(grant, name)
    }

    /// Does what is due by the clock. It is called a few times a second.
    pub fn tend(&self) {
        self.tenants.tend_tokens();
        self.tenants.resources.slow.report();
    }

    /// Replaces the operator's token for whoever can write to the data folder.
    pub fn grant_wish_for_token(&self) {
        let operator = self.tenants.admit(&self.tenants.operator_credential());
        if let Err(cause) = operator.and_then(|it| self.route(&it, Command::RotateOperatorToken)) {
            tracing::error!(%cause, "cannot replace the operator's token");
        }
    }

    /// The tenant that a command is about: the one that asks, or any that the operator names.
    fn subject(
        &self,
        asker: &Identity,
        named: Option<String>,
    ) -> Result<Option<Arc<Grant>>, Error> {
        match asker {
            Identity::Operator(_) => named.map(|name| self.tenants.grant(&name)).transpose(),
            Identity::Tenant(own) if named.is_none_or(|it| it == own.name) => Ok(Some(own.clone())),
            Identity::Tenant(_) => Err(not_the_operator()),
        }
    }

    /// The same, where the operator must name one.
    fn one_subject(&self, asker: &Identity, named: Option<String>) -> Result<Arc<Grant>, Error> {
        let message = "the operator has no extensions; name the tenant with --tenant";
        self.subject(asker, named)?.ok_or_else(|| Error::new(ErrorKind::Invalid, message))
    }

    /// The same, or all if the operator names none.
    fn subjects(&self, asker: &Identity, named: Option<String>) -> Result<Vec<Arc<Grant>>, Error> {
        Ok(self.subject(asker, named)?.map_or_else(|| self.tenants.grants(), |one| vec![one]))
    }

    pub fn reload_certificates(&self) -> Result<(), Error> {
        Certificates::reload_any(self.certificates.as_deref())
    }

    fn server_info(&self) -> ServerInfo {
        ServerInfo { store_bytes: self.store.used_bytes(), workers: self.workers() }
    }

    pub fn workers(&self) -> Vec<WorkerInfo> {
        let workers = self.stats.read().map(|it| WorkerInfo {
            slices: it.slices,
            stolen: it.stolen,
            busy_us: it.busy.as_micros() as u64,
            datagrams: it.datagrams,
        });
        workers.collect()
    }
}

pub fn too_many_replies() -> Error {
    let message = "the tenant's connections have too many replies unread; read them, and try again";
    Error::new(ErrorKind::Unavailable, message)
}

fn not_a_cluster() -> Error {
    let message =
        "the server is not a node of a cluster; start it with --etcd and --node to make it one";
    Error::new(ErrorKind::Invalid, message)
}

fn not_the_operator() -> Error {
    Error::new(ErrorKind::Unauthorized, "only the operator may do this; use the URL in admin.url")
}
