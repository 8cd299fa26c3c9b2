//! Suspends tenants and disables extensions. Both are kept in the tenant's own record, which no push,
//! rollback or removal of an extension touches.

use tenon_protocol::control::{Party, Standing};
use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::check_name;

use super::Tenants;
use crate::grant::suspended;

impl Tenants {
    pub fn set_suspended(&self, name: &str, is_suspended: bool) -> Result<(), Error> {
        self.change_standing(name, |standing| {
            standing.is_suspended = is_suspended;
            Ok(())
        })
    }

    pub fn set_disabled(
        &self,
        (name, extension): (&str, &str),
        is_disabled: bool,
        party: Party,
    ) -> Result<(), Error> {
        let extensions = self.grant(name)?.extensions.clone();
        self.change_standing(name, |Standing { disabled, .. }| {
            match disabled.get(extension) {
                Some(Party::Operator) if party == Party::Tenant && is_disabled => return Ok(()),
                Some(Party::Operator) if party == Party::Tenant => {
                    let message = format!(
                        "the operator has disabled extension {extension:?}, and only the operator can enable it"
                    );
                    return Err(Error::new(ErrorKind::Unauthorized, message));
                }
                Some(_) => {}
                None => extensions.check_exists(extension)?,
            }
            match is_disabled {
                true => disabled.insert(extension.to_owned(), party),
                false => disabled.remove(extension),
            };
            Ok(())
        })
    }

    /// Forgets that the tenant itself has disabled an extension that is now removed.
    pub fn forget_disabled(&self, name: &str, extension: &str) -> Result<(), Error> {
        self.change_standing(name, |Standing { disabled, .. }| {
            disabled.retain(|other, party| other != extension || *party == Party::Operator);
            Ok(())
        })
    }

    pub fn set_standing(&self, name: &str, new: Standing) -> Result<(), Error> {
        new.disabled.keys().try_for_each(|extension| check_name("an extension", extension))?;
        self.change_standing(name, |standing| {
            *standing = new;
            Ok(())
        })
    }

    /// Saves what `change` makes of a tenant's standing, and ends the calls that this forbids.
    fn change_standing(
        &self,
        name: &str,
        change: impl FnOnce(&mut Standing) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _changing = self.changing.lock();
        let mut member = self.find(name)?;
        let (before, grant) = (member.record.standing.clone(), member.grant.clone());
        change(&mut member.record.standing)?;
        let Standing { is_suspended, disabled } = member.record.standing.clone();
        if member.record.standing == before {
            return Ok(());
        }
        self.commit(member)?;
        tracing::info!(tenant = name, is_suspended, ?disabled, "changed a tenant's standing");
        for call in grant.account.roster.walk() {
            let extension = call.function.split('.').next().unwrap_or_default();
            match disabled.get(extension) {
                _ if is_suspended => call.end(suspended()),
                Some(party) => call.end(party.refusal(extension)),
                None => {}
            }
        }
        if is_suspended {
            self.review_connections();
        }
        Ok(())
    }
}
