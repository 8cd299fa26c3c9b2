//! One session of a primary with a backup. It is of no use after an error.

use std::time::Duration;

use tenon_store::engine::{Inventory, Parcel, Resync};

use crate::error::Result;
use crate::message::{Request, Session};
use crate::{Node, Priority};

pub struct Link {
    node: Node,
    backup: String,
    session: Session,
    count: u64,
    inventory: Inventory,
}

impl Link {
    pub async fn open(node: &Node, backup: &str) -> Result<Self> {
        let map = node.latest.get();
        let request = Request::Greet { primary: node.id, revision: map.revision };
        let asked =
            node.ask((map.find(backup)?, Priority::Urgent), (request, Vec::new()), node.patience());
        let ((session, inventory), _) = asked.await?;
        Ok(Self { node: node.clone(), backup: backup.to_owned(), session, count: 0, inventory })
    }

    /// Whether the backup had a copy to take over with, whatever the map says.
    pub fn has_copy(&self) -> bool {
        !self.inventory.is_empty()
    }

    /// What the backup must be sent before all else.
    pub fn resync(&self) -> Result<Resync> {
        Ok(Resync::new(&self.node.store, &self.inventory)?)
    }

    /// Returns when it was sent. The backup has promised not to take over for a lease from then.
    pub async fn deliver(&mut self, Parcel { waybill, bytes }: Parcel) -> Result<Duration> {
        self.count += 1;
        let (node, asked_at) = (&self.node, self.node.world.now());
        let request = Request::Deliver {
            primary: node.id,
            session: self.session,
            count: self.count,
            waybill,
        };
        let backup = node.latest.get().find(&self.backup)?;
        node.ask::<()>((backup, Priority::Urgent), (request, bytes), node.patience())
            .await
            .map(|_| asked_at)
    }
}
