//! Lists and kills the calls that are under way.

use std::cmp::Reverse;
use std::sync::Arc;

use tenon_protocol::control::Party;
use tenon_protocol::monitor::{CallInfo, CallList, CallState};
use tenon_protocol::{Error, ErrorKind};

use crate::deeds::log_deed;
use crate::grant::Grant;

const MOST_LISTED: usize = 1000;

pub fn list(tenants: &[Arc<Grant>]) -> CallList {
    let mut list = CallList::default();
    let keep_first = |calls: &mut Vec<CallInfo>| {
        calls.sort_by_key(|call| (call.state == CallState::Waiting, Reverse(call.age_us)));
        calls.truncate(MOST_LISTED);
    };
    for grant in tenants {
        for entry in grant.account.roster.walk() {
            list.total += 1;
            list.calls.push(entry.info(&grant.name));
            if list.calls.len() == 2 * MOST_LISTED {
                keep_first(&mut list.calls);
            }
        }
    }
    keep_first(&mut list.calls);
    list
}

/// After success the call is sure to change nothing.
pub fn kill(tenants: &[Arc<Grant>], id: u64, party: Party) -> Result<CallInfo, Error> {
    let message =
        format!("{party} killed the call with `tenon calls kill`; it has changed nothing");
    let killed = (tenants.iter())
        .find_map(|grant| Some((grant.account.roster.find(id)?, &grant.name)))
        .filter(|(entry, _)| entry.kill(Error::new(ErrorKind::Killed, message)));
    let Some((entry, tenant)) = killed else {
        let message =
            format!("there is no call {id}, or it has ended; `tenon calls list` shows the others");
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    log_deed!(party, tenant, function = &*entry.function, id, "killed a call");
    Ok(entry.info(tenant))
}
