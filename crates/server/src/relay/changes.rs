//! Passes a command that changes the catalog to its owner, and carries it out there.

use std::sync::{Weak, mpsc};
use std::time::Duration;

use tenon_protocol::control::{Command, OPERATOR};
use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::check_name;

use super::{Relay, Request};
use crate::cluster::Topic;
use crate::cluster::remote::{Failure, PROMPTLY, stopping};
use crate::control::{Answer, Control, Queues};
use crate::tenants::{Credential, Identity};

/// How long a push may take on the owner, with its wait for a builder.
const PUSH_TIME: Duration = Duration::from_secs(170);

/// The name under which `command` changes the catalog, unless it changes nothing or is sure to be refused.
pub fn subject<'a>(asker: &'a Identity, command: &'a Command) -> Option<&'a str> {
    let name = match (asker, command) {
        (
            Identity::Tenant(grant),
            Command::Push { .. }
            | Command::RollBackExtension { .. }
            | Command::RemoveExtension { .. }
            | Command::SetDisabled { .. },
        ) => &grant.name,
        (Identity::Operator(_), Command::RotateOperatorToken) => OPERATOR,
        (
            Identity::Operator(_),
            Command::CreateTenant { name, .. }
            | Command::UpdateTenant { name, .. }
            | Command::RotateToken { name, .. }
            | Command::DeleteTenant { name }
            | Command::SetTokenHash { name, .. }
            | Command::SetSuspended { name, .. }
            | Command::SetStanding { name, .. }
            | Command::SetDisabled { tenant: Some(name), .. },
        ) => name,
        _ => return None,
    };
    check_name("a tenant", name).is_ok().then_some(name)
}

impl Relay {
    /// Takes no more changes, and lets those under way be confirmed. It is brief, so that a node
    /// can restart within its lease.
    pub fn finish_changes(&self) {
        if let Some(mut is_closed) = self.is_closed.try_write_for(self.cluster.lease() / 4) {
            *is_closed = true;
        }
    }

    /// Waits for an owner, if there is none that can take it now.
    pub(super) fn pass_to_owner(
        &self,
        control: &Control,
        asker: &Identity,
        command: Command,
    ) -> Result<Answer, Error> {
        let cluster = &self.cluster;
        let timeout = match command {
            Command::Push { .. } => PUSH_TIME,
            _ => 2 * cluster.patience(),
        };
        let request = Request::Change(control.tenants.credential(asker)?, command.clone());
        let outcome = cluster.persist(|| {
            let map = cluster.node.map();
            if map.catalog.owner == cluster.node.id() {
                return self.change(control, asker.check()?, command.clone());
            }
            let owner = (&map.members[&map.catalog.owner], Topic::Commands);
            // Were the command the first to find that the owner is gone, its outcome would be unknown.
            cluster.ask::<()>(owner, &Request::Probe, PROMPTLY).map_err(Failure::for_now)?;
            cluster.ask(owner, &request, timeout)
        });
        outcome.map_err(|failure| match failure {
            Failure::NotNow(cause) => Error::new(
                ErrorKind::Unavailable,
                format!(
                    "tenants and extensions cannot be changed now ({cause}); \
                     `tenon cluster status` shows the owner of the catalog"
                ),
            ),
            Failure::Silence(cause) => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("the owner of the catalog has not answered ({cause}), and may have made the change"),
            ),
            refusal => refusal.into(),
        })
    }

    /// Carries out what another node has passed on. A push takes its turn for a builder.
    pub(super) fn take_change(
        &self,
        control: &Control,
        queues: &Weak<Queues>,
        asker: &Credential,
        command: Command,
    ) -> Result<Answer, Failure> {
        // Only the owner can tell whose token holds.
        drop(self.catalog.tenure()?);
        let asker = control.tenants.admit(asker)?;
        let (Identity::Tenant(grant), Command::Push { .. }) = (asker.clone(), &command) else {
            return self.change(control, &asker, command);
        };
        let (sender, receiver) = mpsc::sync_channel(1);
        let build = move |control: &Control| {
            let relay = control.relay.as_ref().expect("it serves");
            _ = sender.send(relay.change(control, &asker, command));
        };
        queues.upgrade().ok_or_else(stopping)?.submit_guest_build(&grant, Box::new(build))?;
        receiver.recv_timeout(PUSH_TIME).map_err(|cause| match cause {
            mpsc::RecvTimeoutError::Disconnected => stopping(),
            mpsc::RecvTimeoutError::Timeout => Failure::Silence("its builders are busy".into()),
        })?
    }

    fn change(
        &self,
        control: &Control,
        asker: &Identity,
        command: Command,
    ) -> Result<Answer, Failure> {
        let unexpected = || Error::new(ErrorKind::Invalid, "the command changes no tenant");
        let name = subject(asker, &command).ok_or_else(unexpected)?.to_owned();
        let is_deletion = matches!(command, Command::DeleteTenant { .. });
        let begin = || {
            let open = self.is_closed.try_read().filter(|is_closed| !**is_closed);
            Ok::<_, Failure>((open.ok_or_else(stopping)?, self.catalog.tenure()?))
        };
        let mut tenure = Some(begin()?);
        let outcome = match command {
            Command::Push { name, file_name, source } => {
                // A build may take a minute, and must not keep the catalog from changing hands.
                let mut lost = None;
                tenure = None;
                let pushed = control.push(asker.grant()?, &name, &file_name, &source, || {
                    begin().map(|it| tenure = Some(it)).map_err(|cause| {
                        lost = Some(cause);
                        Error::new(ErrorKind::Unavailable, "the catalog is changing hands")
                    })
                });
                lost.map_or(Ok(()), Err)?;
                pushed.map(Answer::with)
            }
            _ => control.carry_out_here(asker, command),
        };
        // One that has failed may have got halfway.
        let (_open, edition) = tenure.map(|(open, tenure)| (open, tenure.end(&name))).unzip();
        let answer = outcome?;
        edition.map_or(Ok(()), |edition| self.catalog.confirm(edition))?;
        if is_deletion {
            // After a failure, the next poll removes the records.
            _ = self.catalog.sweep();
        }
        Ok(answer)
    }
}
