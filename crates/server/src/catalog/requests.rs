//! What nodes ask each other about the catalog. All of it may be asked twice.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_cluster::{Map, StoreId};
use tenon_runtime::saved::get_code;
use tenon_store::Store;

use super::{Catalog, Edition, Entry};
use crate::cluster::Topic;
use crate::cluster::remote::{Failure, encode};
use crate::tenants::{TenantRecord, TokenHash};

/// A `revision` is one that the map must have reached before the answer.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Asks the owner. Answers [`News`].
    News { after: Edition, revision: u64 },
    /// Has a node catch up, unless it has this edition. Answers `()`.
    Follow { edition: Edition, revision: u64 },
    /// Answers the [`Edition`] of a store's copy, when no change of that is under way.
    Edition { store: StoreId, revision: u64 },
    /// Answers every name that it has.
    Names { store: StoreId },
    /// Answers the [`Entry`] of each of the first few names, and a revision that has their tenants.
    Entries { store: StoreId, names: Vec<String> },
    /// Answers the record of a source's code, if it is still there.
    Code { store: StoreId, digest: [u8; 32] },
    /// Answers the token in the node's `NAME.url`, if it has this hash.
    Token { name: String, token_hash: TokenHash },
}

/// The owner's edition, and the names that have changed if it can tell.
pub type News = (Edition, Option<BTreeSet<String>>);

impl Catalog {
    pub(super) fn answer(&self, request: Request) -> Result<Vec<u8>, Failure> {
        Ok(match request {
            Request::News { after, revision } => {
                // So the next change is not answered without the node that asks.
                self.cluster.map_at(revision)?;
                encode(&self.news(after)?)
            }
            Request::Follow { edition, revision } => {
                self.cluster.map_at(revision)?;
                if self.edition.try_lock().is_none_or(|own| own.lead_over(edition).is_none()) {
                    self.catch_up()?;
                }
                encode(&())
            }
            Request::Edition { store, revision } => {
                self.cluster.map_at(revision)?;
                self.await_changes()?;
                encode(&Edition::of(&self.store(store)?)?)
            }
            Request::Names { store } => encode(&names(&self.store(store)?)?),
            Request::Entries { store, names } => {
                let store = self.store(store)?;
                let page = Entry::read_page(&store, &names)?;
                // No copy may have what a crash could take from the original.
                self.cluster.await_durable(&store)?;
                encode(&(page, self.cluster.node.map().revision))
            }
            Request::Code { store, digest } => {
                encode(&get_code(&self.store(store)?, &digest)?.as_deref())
            }
            Request::Token { name, token_hash } => {
                encode(&self.tenants.filed_token(&name, token_hash))
            }
        })
    }

    /// Asks the node that answers for `store`.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        (map, store): (&Map, StoreId),
        request: &Request,
        timeout: Duration,
    ) -> Result<T, Failure> {
        let gone = || Failure::not_now("the node that has the catalog is gone");
        self.cluster.ask((map.keeper_of(store).ok_or_else(gone)?, Topic::Catalog), request, timeout)
    }

    fn store(&self, id: StoreId) -> Result<Store, Failure> {
        let store = self.cluster.node.store_of(id);
        store.ok_or_else(|| Failure::not_now("it has not opened the store that it took over"))
    }
}

pub fn names(store: &Store) -> Result<BTreeSet<String>, Failure> {
    Ok(TenantRecord::all(store)?.into_keys().collect())
}
