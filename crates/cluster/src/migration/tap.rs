//! A target's line to one source.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_store::TenantId;
use tenon_store::engine::{SegmentNumber, Stamp};

use super::job::Job;
use crate::error::Result;
use crate::message::{Pull, Request, Session};
use crate::{Node, Priority, StoreId};

/// A pull may have to wait for the shared tier, and each that fails gets twice as long, up to this.
const LONGEST_PULL: Duration = Duration::from_secs(600);

/// A source's word that it serves the slots no more, and that all it has of them is durable. Its hot
/// records go with it.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub session: Session,
    pub stamp: Stamp,
    /// About how many records of each tenant it has to send.
    pub records: BTreeMap<TenantId, u64>,
}

#[derive(Clone)]
pub struct Tap {
    node: Node,
    source: StoreId,
    session: Session,
    pub records: BTreeMap<TenantId, u64>,
    /// The cold segments that it has not sent after all.
    pub unlent: BTreeSet<SegmentNumber>,
}

impl Tap {
    /// Returns when `source` serves the slots no more.
    pub async fn open(job: &Job, source: StoreId) -> Self {
        let node = job.node.clone();
        loop {
            let request = Request::Open {
                source,
                order: job.order.clone(),
                revision: node.latest.get().revision,
            };
            match node.ask((source, Priority::Urgent), (request, Vec::new()), node.patience()).await
            {
                Ok((Opened { session, stamp, records }, hot)) => {
                    node.store.membership().catch_up(stamp);
                    // They come again with the rest, so a lack of room need not hold requests up.
                    _ = job.logs[0].lock().replay(&mut &hot[..]);
                    return Self { node, source, session, records, unlent: BTreeSet::new() };
                }
                Err(trouble) => job.pause_after(&trouble).await,
            }
        }
    }

    /// Tries again for as long as the source has the same session.
    pub async fn pull<T: DeserializeOwned>(
        &self,
        job: &Job,
        priority: Priority,
        pull: impl Fn() -> Pull,
    ) -> Result<(T, Vec<u8>)> {
        let mut timeout = self.node.patience();
        loop {
            let request = (Request::Pull(self.session, pull()), Vec::new());
            let (began, outcome) = (
                self.node.world.now(),
                self.node.ask((self.source, priority), request, timeout).await,
            );
            let trouble = match outcome {
                Ok(((answer, stamp), body)) => {
                    self.node.store.membership().catch_up(stamp);
                    return Ok((answer, body));
                }
                Err(trouble) => trouble,
            };
            if self.node.world.now() - began >= timeout {
                timeout = LONGEST_PULL.min(2 * timeout);
            }
            job.pause_after(&trouble).await;
            if Self::open(job, self.source).await.session != self.session {
                return Err(trouble);
            }
        }
    }
}
