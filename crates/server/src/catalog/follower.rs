//! Brings this node's copy of the catalog up to that of another store.

use std::collections::BTreeSet;

use tenon_cluster::{Map, StoreId};
use tenon_protocol::control::{OPERATOR, Token};
use tenon_runtime::saved::{get_code, put_code};

use super::requests::{self, News, Request};
use super::{Catalog, Edition, Entry};
use crate::cluster::remote::{Failure, PROMPTLY};
use crate::tenants::URL_NAMES;

/// How many entries are asked for at once.
const PAGE_NAMES: usize = 1024;

impl Catalog {
    pub(super) fn follow(&self, map: &Map, own: &mut Edition) -> Result<(), Failure> {
        let owner = (map, map.catalog.owner);
        let request = Request::News { after: *own, revision: map.revision };
        let (edition, names): News = self.ask(owner, &request, PROMPTLY)?;
        if edition != *own {
            self.copy(owner, names, edition)?;
            *own = edition;
        }
        Ok(())
    }

    /// Copies the entries with these names, or all, after which the copy is at least at `edition`.
    pub(super) fn copy(
        &self,
        from @ (_, store): (&Map, StoreId),
        names: Option<BTreeSet<String>>,
        edition: Edition,
    ) -> Result<(), Failure> {
        let timeout = self.cluster.patience();
        let names = match names {
            Some(names) => names,
            None => {
                let theirs = self.ask(from, &Request::Names { store }, timeout)?;
                &requests::names(self.cluster.node.store())? | &theirs
            }
        };
        let names = Vec::from_iter(names);
        let mut rest = &names[..];
        while !rest.is_empty() {
            let request =
                Request::Entries { store, names: rest[..rest.len().min(PAGE_NAMES)].into() };
            let (page, revision): (Vec<Entry>, u64) = self.ask(from, &request, timeout)?;
            self.cluster.map_at(revision)?;
            for digest in page.iter().flat_map(|it| it.listing.digests()).collect::<BTreeSet<_>>() {
                self.fetch_code(from, digest)?;
            }
            rest = rest.get(page.len()..).unwrap_or_default();
            self.tenants.adopt(page, rest.is_empty().then_some(edition))?;
        }
        if self.tenants.check_not_behind().is_ok() {
            let changed =
                URL_NAMES.into_iter().filter(|(name, _)| names.iter().any(|it| it == name));
            changed.for_each(|(name, _)| self.mend_url(name));
        }
        Ok(())
    }

    fn fetch_code(
        &self,
        from @ (_, store): (&Map, StoreId),
        digest: [u8; 32],
    ) -> Result<(), Failure> {
        let own = self.cluster.node.store();
        if get_code(own, &digest)?.is_some() {
            return Ok(());
        }
        let code: Option<Vec<u8>> =
            self.ask(from, &Request::Code { store, digest }, self.cluster.patience())?;
        let code = code.ok_or_else(|| Failure::not_now("an extension was removed meanwhile"))?;
        Ok(put_code(own, &digest, &code)?)
    }

    /// The catalog has only hashes, so a token comes from the file of a node that has it.
    pub(super) fn mend_url(&self, name: &str) {
        let map = self.cluster.node.map();
        let mut others: Vec<_> = self.cluster.others(&map).map(|(id, _)| id).collect();
        others.sort_by_key(|id| *id != map.catalog.owner);
        let fetch = |token_hash| {
            let request = Request::Token { name: name.to_owned(), token_hash };
            let ask = |id| self.ask::<Option<Token>>((&map, id), &request, PROMPTLY).ok().flatten();
            others.into_iter().find_map(ask)
        };
        if !self.tenants.mend_url(name, fetch) {
            let remedy = match name {
                OPERATOR => "tenon operator rotate --data DIR",
                _ => "tenon tenant rotate default",
            };
            tracing::warn!(
                "no running node has the token for {name}.url; `{remedy}` issues a new one"
            );
        }
    }
}
