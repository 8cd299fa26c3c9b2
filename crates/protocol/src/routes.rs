//! Where a tenant's records are.

use serde::{Deserialize, Serialize};
use tenon_slot::Slots;

use crate::frame::View;

/// A tenant's part of the cluster's map, as one node has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    /// Rises with each change of the map. Of two answers, the higher is the later.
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
}
