//! Suspends tenants and disables extensions. Both are kept in the tenant's own record, which no push,
//! rollback or removal of an extension touches.

use tenon_protocol::control::{Party, Standing};
use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::check_name;

use super::Tenants;
use super::deeds::log_deed;
use super::grant::Grant;

impl Tenants {
    pub fn set_suspended(&self, name: &str, is_suspended: bool) -> Result<(), Error> {
        self.change_standing(&*self.grant(name)?, Party::Operator, |standing| {
            standing.is_suspended = is_suspended;
            Ok(())
        })
    }

    pub fn set_disabled(
        &self,
        (grant, extension): (&Grant, &str),
        is_disabled: bool,
        party: Party,
    ) -> Result<(), Error> {
        self.change_standing(grant, party, |Standing { disabled, .. }| {
            if party == Party::Tenant {
                grant.check()?;
            }
            match disabled.get(extension) {
                Some(Party::Operator) if party == Party::Tenant && is_disabled => return Ok(()),
                Some(Party::Operator) if party == Party::Tenant => {
                    let message = format!(
                        "the operator has disabled extension {extension:?}, and only the operator can enable it"
                    );
                    return Err(Error::new(ErrorKind::Unauthorized, message));
                }
                Some(_) => {}
                None => grant.extensions.check_exists(extension)?,
            }
            match is_disabled {
                true => disabled.insert(extension.to_owned(), party),
                false => disabled.remove(extension),
            };
            Ok(())
        })
    }

    /// Forgets that the tenant itself has disabled an extension that is now removed.
    pub fn forget_disabled(&self, grant: &Grant, extension: &str) -> Result<(), Error> {
        self.change_standing(grant, Party::Tenant, |Standing { disabled, .. }| {
            disabled.retain(|other, party| other != extension || *party == Party::Operator);
            Ok(())
        })
    }

    pub fn set_standing(&self, name: &str, new: Standing) -> Result<(), Error> {
        new.disabled.keys().try_for_each(|extension| check_name("an extension", extension))?;
        self.change_standing(&*self.grant(name)?, Party::Operator, |standing| {
            *standing = new;
            Ok(())
        })
    }

    /// Saves what `change` makes of a tenant's standing, and ends the calls that this forbids.
    fn change_standing(
        &self,
        grant: &Grant,
        party: Party,
        change: impl FnOnce(&mut Standing) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _changing = self.changing.lock();
        let mut member = self.member_of(grant)?;
        let before = member.record.standing.clone();
        change(&mut member.record.standing)?;
        let after = member.record.standing.clone();
        if after == before {
            return Ok(());
        }
        self.commit(member)?;
        log_changes(&grant.name, party, &before, &after);
        if after.is_suspended {
            self.review_connections();
        }
        Ok(())
    }
}

fn log_changes(tenant: &str, party: Party, before: &Standing, after: &Standing) {
    let Standing { is_suspended, disabled } = after;
    if *is_suspended != before.is_suspended {
        log_deed!(party, tenant, is_suspended, "changed a tenant's standing");
    }
    let newly_disabled = disabled.keys().filter(|it| before.disabled.get(*it) != disabled.get(*it));
    let enabled = before.disabled.keys().filter(|it| !disabled.contains_key(*it));
    for extension in newly_disabled.chain(enabled) {
        let is_disabled = disabled.contains_key(extension);
        log_deed!(party, tenant, extension, is_disabled, "changed an extension's standing");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tenon_protocol::Quotas;
    use tenon_runtime::Runtime;
    use tenon_store::{Options, Store};

    use super::*;
    use crate::lifecycle::DataFolder;
    use crate::tenants::Resources;

    #[test]
    fn a_deleted_tenants_command_does_not_reach_a_successor_of_its_name() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(scratch.path()).unwrap();
        let store = Store::open(Options::default()).unwrap();
        let resources = Resources::new(1 << 30, 1024, 1, Duration::MAX);
        let runtime = Runtime::in_folder(folder.builds());
        let tenants = Tenants::open((store, None), runtime, folder, resources).unwrap();
        tenants.create("shop", Quotas::new(), false).unwrap();
        let deleted = tenants.grant("shop").unwrap();
        tenants.delete("shop").unwrap();
        tenants.create("shop", Quotas::new(), false).unwrap();
        let disabled = [("bank".to_owned(), Party::Tenant)].into();
        let standing = Standing { is_suspended: false, disabled };
        tenants.set_standing("shop", standing.clone()).unwrap();

        assert!(tenants.set_disabled((&deleted, "bank"), false, Party::Tenant).is_err());
        assert!(tenants.forget_disabled(&deleted, "bank").is_err());
        assert_eq!(tenants.find("shop").unwrap().record.standing, standing);
    }
}
