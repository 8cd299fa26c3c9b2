//! Where a tenant's records are.

use serde::{Deserialize, Serialize};
use tenon_slot::{Slot, Slots};

use crate::frame::View;
use crate::{Error, ErrorKind, Operation, Step};

/// A tenant's part of the cluster's map, as one node has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    /// Names the cluster, and is empty on a single server.
    pub cluster: String,
    /// Rises with each change of the map. Of two answers from one cluster, the higher is the later.
    pub revision: u64,
    /// Whether the tenant is spread, so that a request may touch one slot only.
    pub is_spread: bool,
    /// Every node of the cluster. A single server lists none: it owns all, under [`View::ANY`].
    pub nodes: Vec<Route>,
}

/// One node, and what it owns of a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Its name.
    pub name: String,
    /// Where clients find it, as `HOST:PORT`.
    pub address: String,
    /// The view under which to send it batches.
    pub view: View,
    /// The tenant's slots that it owns, which may be none.
    pub slots: Slots,
    /// The nodes with the same rack answer each other's gets.
    pub rack: Option<String>,
}

/// One node's part of the gets of its rack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RackShare {
    /// Where clients find it.
    pub address: String,
    /// How many of a thousand gets it should be sent.
    pub per_mille: u32,
}

impl Operation<'_> {
    /// The one slot that it touches, as each request of a spread tenant but a scan must.
    ///
    /// A call has the slot of its first argument, and whatever names no key that of the empty key.
    #[inline]
    pub fn slot(self) -> Result<Slot, Error> {
        match self {
            Self::Get { key, .. }
            | Self::GetRecord { key, .. }
            | Self::Put { key, .. }
            | Self::Delete { key, .. }
            | Self::Increment { key, .. }
            | Self::Expire { key, .. } => Ok(Slot::of(key)),
            Self::Call { mut args, .. } => Ok(Slot::of(args.next().unwrap_or_default())),
            Self::GetMany { keys, .. } => common_slot(keys),
            Self::Commit { steps } => common_slot(steps.map(Step::key)),
            Self::Scan { .. } => Err(Error::new(
                ErrorKind::Invalid,
                "the tenant is spread, so a scan may need several nodes; make it outside a pipeline",
            )),
        }
    }
}

fn common_slot<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Result<Slot, Error> {
    let mut slots = keys.map(Slot::of);
    let first = slots.next().unwrap_or_else(|| Slot::of(b""));
    let Some(other) = slots.find(|slot| *slot != first) else { return Ok(first) };
    let message = format!(
        "the tenant is spread, so a request may touch one slot, and these keys are in {first} and \
         {other}; put keys that are used together in one slot with {{tags}}, as in {{ada}}.cart"
    );
    Err(Error::new(ErrorKind::Invalid, message))
}
