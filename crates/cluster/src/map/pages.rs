//! The map as it is stored: a head, and the tenants on a fixed number of pages. So a change rewrites
//! little, and one of every tenant still fits one transaction of etcd's.
//!
//! ```text
//! | format version u8 | postcard |   for each page
//! ```

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Map;

const FORMAT_VERSION: u8 = 1;

impl Map {
    /// How many pages it has, with the head, which is the first and changes each time.
    pub const PAGES: usize = 65;

    /// All its pages.
    pub fn to_pages(&self) -> Vec<Vec<u8>> {
        let mut pages = vec![Vec::new(); Self::PAGES - 1];
        self.tenants
            .iter()
            .for_each(|tenant| pages[tenant.0.0 as usize % (Self::PAGES - 1)].push(tenant));
        [encode(self)].into_iter().chain(pages.iter().map(encode)).collect()
    }

    /// Reads them.
    pub fn from_pages(pages: &[impl AsRef<[u8]>]) -> io::Result<Self> {
        let [head, pages @ ..] = <&[_; Self::PAGES]>::try_from(pages)
            .map_err(|_| io::Error::other("the cluster's map lacks some of its keys"))?;
        let mut map: Self = decode(head.as_ref())?;
        for page in pages {
            map.tenants.extend(decode::<Vec<_>>(page.as_ref())?);
        }
        Ok(map)
    }
}

fn encode(page: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(page, vec![FORMAT_VERSION]).expect("a page has known lengths")
}

fn decode<T: DeserializeOwned>(page: &[u8]) -> io::Result<T> {
    let problem = match page {
        [FORMAT_VERSION, rest @ ..] => match postcard::from_bytes(rest) {
            Ok(page) => return Ok(page),
            Err(cause) => format!("is malformed ({cause})"),
        },
        [other, ..] => {
            format!("has format version {other}, and this release reads version {FORMAT_VERSION}")
        }
        [] => "has an empty key".to_owned(),
    };
    Err(io::Error::other(format!("the cluster's map {problem}")))
}
