//! Carries out control commands.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tenon_dispatch::{Account, Buffer, Stats};
use tenon_protocol::control::{self, Command, Party, Pushed, ServerInfo, WorkerInfo};
use tenon_protocol::{Error, ErrorKind, RequestId};
use tenon_runtime::Runtime;
use tenon_store::Store;

use crate::backup::Backups;
use crate::calls;
use crate::cluster::Cluster;
use crate::grant::{Grant, Identity};
use crate::monitor::Monitor;
use crate::tenants::Tenants;
use crate::tls::Certificates;

/// What commands act on.
pub struct Control {
    pub tenants: Tenants,
    pub runtime: Runtime,
    pub store: Store,
    pub stats: Stats,
    pub monitor: Monitor,
    pub certificates: Option<Arc<Certificates>>,
    pub cluster: Option<Arc<Cluster>>,
}

pub struct Answer<'a> {
    pub out: &'a mut Vec<u8>,
    pub id: RequestId,
}

impl Answer<'_> {
    fn with(self, answer: impl Serialize) {
        control::encode_answer(self.out, self.id, &answer);
    }
}

impl Control {
    pub fn carry_out(
        &self,
        identity: &Identity,
        command: Command,
        backups: &mut Backups,
        answer: Answer,
    ) -> Result<(), Error> {
        if let Identity::Tenant(grant) = identity.check()?
            && !grant.account.has_room(Buffer::Replies, 0)
        {
            return Err(too_many_replies());
        }
        let extensions = || identity.grant().map(|grant| &grant.extensions);
        let party = match identity {
            Identity::Operator(_) => Party::Operator,
            Identity::Tenant(_) => Party::Tenant,
        };
        let tenants = &self.tenants;
        match command {
            Command::SignIn { .. } | Command::Cancel { .. } => {
                unreachable!("the worker takes these itself")
            }
            Command::ShowTenant { name } => {
                answer.with(tenants.info(&*self.one_subject(identity, Some(name))?)?)
            }
            Command::Push { name, file_name, source } => {
                answer.with(self.push(identity.grant()?, &name, &file_name, &source)?)
            }
            Command::ListExtensions { tenant } => {
                answer.with(self.one_subject(identity, tenant)?.extensions.list()?)
            }
            Command::ExtensionLogs { name, from } => answer.with(extensions()?.logs(&name, from)?),
            Command::RollBackExtension { name, version } => {
                answer.with(extensions()?.roll_back(&name, version)?)
            }
            Command::RemoveExtension { name } => {
                answer.with(self.remove_extension(identity.grant()?, &name)?)
            }
            Command::SetDisabled { tenant, name, is_disabled } => {
                let grant = self.one_subject(identity, tenant)?;
                answer.with(tenants.set_disabled((&grant, &name), is_disabled, party)?)
            }
            Command::ListCalls { tenant } => {
                answer.with(calls::list(&self.subjects(identity, tenant)?))
            }
            Command::KillCall { id } => {
                answer.with(calls::kill(&self.subjects(identity, None)?, id, party)?)
            }
            Command::SlowCalls { tenant } => answer.with(match self.subject(identity, tenant)? {
                Some(grant) => grant.account.roster.slow_calls(),
                None => tenants.resources.slow.list(None),
            }),

            Command::ShowRoutes => answer.with(tenon_protocol::Routes::default()),
            // Every command below is the operator's alone.
            _ if party != Party::Operator => return Err(not_the_operator()),

            Command::CreateTenant { name, quotas } => answer.with(tenants.create(&name, quotas)?),
            Command::UpdateTenant { name, changes } => answer.with(tenants.update(&name, changes)?),
            Command::ListTenants => answer.with(tenants.list()),
            Command::RotateToken { name, grace_ms } => {
                answer.with(tenants.rotate(&name, Duration::from_millis(grace_ms))?)
            }
            Command::DeleteTenant { name } => answer.with(tenants.delete(&name)?),
            Command::ShowServer => answer.with(self.server_info()),
            Command::BeginBackup => {
                answer.with(backups.begin(&self.store, self.cluster.as_ref().map(|it| &it.node))?)
            }
            Command::ReadBackup { backup, object } => answer.with(backups.read(backup, &object)?),
            Command::EndBackup { backup } => {
                backups.end(backup);
                answer.with(())
            }
            Command::SetTokenHash { name, hash } => {
                answer.with(tenants.set_token_hash(&name, hash)?)
            }
            Command::SetSuspended { name, is_suspended } => {
                answer.with(tenants.set_suspended(&name, is_suspended)?)
            }
            Command::SetStanding { name, standing } => {
                answer.with(tenants.set_standing(&name, standing)?)
            }
            Command::RotateOperatorToken => answer.with(tenants.rotate_operator()?),
            Command::ReloadCertificates => answer.with(self.reload_certificates()?),
            Command::TakeSample { functions_of } => answer.with(self.sample(&functions_of)),
            Command::ListSources { after } => answer.with(tenants.sources(&after)),
            Command::ReadSource { tenant, digest } => {
                answer.with(tenants.grant(&tenant)?.extensions.source(&digest)?)
            }
        }
        Ok(())
    }

    pub fn push(
        &self,
        grant: &Grant,
        name: &str,
        file_name: &str,
        source: &str,
    ) -> Result<Pushed, Error> {
        // The tenant may be suspended, or its token replaced, during the build.
        let push = || grant.extensions.push_if(name, file_name, source, || grant.check());
        self.monitor.count_build(push)
    }

    pub fn remove_extension(&self, grant: &Grant, name: &str) -> Result<(), Error> {
        grant.extensions.remove(name)?;
        self.tenants.forget_disabled(grant, name)
    }

    /// Does what is due by the clock. It is called a few times a second.
    pub fn tend(&self) {
        self.tenants.tend_tokens();
        self.tenants.resources.slow.report();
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
        });
        workers.collect()
    }
}

pub fn too_many_replies() -> Error {
    let message = "the tenant's connections have too many replies unread; read them, and try again";
    Error::new(ErrorKind::Unavailable, message)
}

fn not_the_operator() -> Error {
    Error::new(ErrorKind::Unauthorized, "only the operator may do this; use the URL in admin.url")
}
