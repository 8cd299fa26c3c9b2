//! Carries out control commands.

use serde::Serialize;
use tenon_dispatch::{Account, Buffer, Stats};
use tenon_protocol::control::{self, Command, ServerInfo, WorkerInfo};
use tenon_protocol::{Error, ErrorKind, RequestId};
use tenon_runtime::Runtime;
use tenon_store::Store;

use crate::backup::Backups;
use crate::grant::Identity;
use crate::tenants::Tenants;

/// What commands act on.
pub struct Control {
    pub tenants: Tenants,
    pub runtime: Runtime,
    pub store: Store,
    pub stats: Stats,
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
            let message =
                "the tenant's connections have too many replies unread; read them, and try again";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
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
            Command::CreateTenant { name, quotas } => {
                answer.with(tenants()?.create(&name, quotas)?)
            }
            Command::UpdateTenant { name, changes } => {
                answer.with(tenants()?.update(&name, changes)?)
            }
            Command::ListTenants => answer.with(tenants()?.list()),
            Command::ShowTenant { name } => match identity {
                Identity::Tenant(own) if own.name == name => {
                    answer.with(self.tenants.info_of(own)?)
                }
                _ => answer.with(tenants()?.info(&name)?),
            },
            Command::RotateToken { name } => answer.with(tenants()?.rotate(&name)?),
            Command::DeleteTenant { name } => answer.with(tenants()?.delete(&name)?),
            Command::Push { name, file_name, source } => {
                answer.with(extensions()?.push(&name, &file_name, &source)?);
            }
            Command::ListExtensions => answer.with(extensions()?.list()?),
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
            busy_us: it.busy.as_micros() as u64,
        });
        ServerInfo { store_bytes: self.store.used_bytes(), workers: workers.collect() }
    }
}
