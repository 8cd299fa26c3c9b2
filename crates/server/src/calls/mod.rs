//! The calls that are under way: listing, killing and cancelling them, and noting the slow ones.

mod cancels;
mod roster;
mod slow;

use std::cmp::Reverse;
use std::sync::Arc;

use tenon_protocol::control::Party;
use tenon_protocol::monitor::{CallInfo, CallList, CallState};
use tenon_protocol::{Error, ErrorKind};

pub use self::cancels::Cancels;
pub use self::roster::{Arrival, Listed, Roster};
pub use self::slow::SlowLog;
use crate::cluster::Cluster;
use crate::tenants::{Grant, log_deed};

const MOST_LISTED: usize = 1000;

/// Nodes' offsets are below this. It is far more than the calls that a tenant has at once.
const OFFSETS: u64 = 1_000_000_000;

/// What a node adds to the ids of its calls, so that they are hardly ever those of another's.
#[derive(Clone, Copy)]
pub struct Ids(u64);

impl Ids {
    pub fn of(cluster: Option<&Cluster>) -> Self {
        Self(cluster.map_or(0, |cluster| cluster.node.id().0 % OFFSETS))
    }

    fn show(self, call: CallInfo) -> CallInfo {
        CallInfo { id: call.id.wrapping_add(self.0), ..call }
    }
}

pub fn list(tenants: &[Arc<Grant>], ids: Ids) -> CallList {
    let mut list = CallList::default();
    for grant in tenants {
        for entry in grant.account.roster.walk() {
            list.total += 1;
            list.calls.push(ids.show(entry.info(&grant.name)));
            if list.calls.len() == 2 * MOST_LISTED {
                keep_first(&mut list.calls);
            }
        }
    }
    keep_first(&mut list.calls);
    list
}

/// Puts them in the order of a list, and drops those that it has no room for.
pub fn keep_first(calls: &mut Vec<CallInfo>) {
    calls.sort_by_key(|call| (call.state == CallState::Waiting, Reverse(call.age_us)));
    calls.truncate(MOST_LISTED);
}

/// After success the call is sure to change nothing.
pub fn kill(
    tenants: &[Arc<Grant>],
    (id, ids): (u64, Ids),
    party: Party,
) -> Result<CallInfo, Error> {
    let message =
        format!("{party} killed the call with `tenon calls kill`; it has changed nothing");
    let killed = (tenants.iter())
        .find_map(|grant| Some((grant.account.roster.find(id.wrapping_sub(ids.0))?, &grant.name)))
        .filter(|(entry, _)| entry.kill(Error::new(ErrorKind::Killed, message)));
    let Some((entry, tenant)) = killed else {
        let message =
            format!("there is no call {id}, or it has ended; `tenon calls list` shows the others");
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    log_deed!(party, tenant, function = &*entry.function, id, "killed a call");
    Ok(ids.show(entry.info(tenant)))
}
