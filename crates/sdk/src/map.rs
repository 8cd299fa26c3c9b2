//! An ordered map, and scans over it.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{Bound, Range, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::node::Node;
use crate::tree::Tree;
use crate::{AsKey, Db, Key, Prefix, Result, Table, decode, encode};

/// A map in key order, kept as a B+tree of records and so a part of the call's transaction.
///
/// ```
/// use tenon_sdk::prelude::*;
///
/// const EVENTS: Table = Table::new(1);
///
/// /// Notes an event, and returns the user's last five, the newest first.
/// pub async fn note(db: &Db, user: &str, text: String) -> Result<Vec<(u64, String)>> {
///     let events = OrderedMap::<u64, String>::new(db, EVENTS, user);
///     events.insert(db.now_ms(), &text).await?;
///     events.all().rev().limit(5).entries().await
/// }
/// ```
///
/// Calls that change different leaves, of about 512 bytes each, conflict only when one is split or goes.
pub struct OrderedMap<'a, K, V> {
    tree: Tree<'a>,
    kinds: PhantomData<(K, V)>,
}

impl<'a, K: Key, V: Serialize + DeserializeOwned> OrderedMap<'a, K, V> {
    /// The map of this name in `table`. It needs no creating, and an empty one has no records.
    ///
    /// The keys of its records start with `{name}`, or with `name` if that has a `{tag}`.
    pub fn new(db: &'a Db, table: Table, name: impl AsRef<[u8]>) -> Self {
        Self { tree: Tree::new(db, table, name.as_ref()), kinds: PhantomData }
    }

    /// The value under `key`.
    pub async fn get(&self, key: impl AsKey<K>) -> Result<Option<V>> {
        self.tree.get(&bytes_of(&key), |old| decode(old)).await
    }

    /// Stores `value` under `key`, and returns what was there. A key may have 4 KiB.
    pub async fn insert(&self, key: impl AsKey<K>, value: &V) -> Result<Option<V>> {
        self.tree.insert(&bytes_of(&key), &encode(value)?, |old| decode(old)).await
    }

    /// Removes the entry under `key`, and returns its value.
    pub async fn remove(&self, key: impl AsKey<K>) -> Result<Option<V>> {
        self.tree.remove(&bytes_of(&key), |old| decode(old)).await
    }

    /// The entry with the least key.
    pub async fn first(&self) -> Result<Option<(K, V)>> {
        self.all().first().await
    }

    /// The entry with the greatest key.
    pub async fn last(&self) -> Result<Option<(K, V)>> {
        self.all().rev().first().await
    }

    /// How many entries it has. This reads every leaf, since a stored count would make all inserts
    /// conflict. Where a large map is counted often, keep a count in a record of your own.
    pub async fn count(&self) -> Result<usize> {
        self.all().count().await
    }

    /// A scan of all entries.
    pub fn all(&self) -> Scan<'_, K, V> {
        self.between(Vec::new(), None)
    }

    /// A scan of the entries whose keys are in `range`.
    pub fn range<Q: AsKey<K>>(&self, range: impl RangeBounds<Q>) -> Scan<'_, K, V> {
        let lower = match range.start_bound() {
            Bound::Included(key) => bytes_of(key),
            Bound::Excluded(key) => just_above(bytes_of(key)),
            Bound::Unbounded => Vec::new(),
        };
        let upper = match range.end_bound() {
            Bound::Included(key) => Some(just_above(bytes_of(key))),
            Bound::Excluded(key) => Some(bytes_of(key)),
            Bound::Unbounded => None,
        };
        self.between(lower, upper)
    }

    /// A scan of the entries whose keys start with some text or bytes, or whose first fields are
    /// those of a shorter tuple, such as `("alice",)`.
    pub fn prefix(&self, prefix: impl Prefix<K>) -> Scan<'_, K, V> {
        let mut lower = Vec::new();
        prefix.write_prefix(&mut lower);
        let last = lower.iter().rposition(|byte| *byte < u8::MAX);
        let upper = last.map(|last| [&lower[..last], &[lower[last] + 1]].concat());
        self.between(lower, upper)
    }

    fn between(&self, lower: Vec<u8>, upper: Option<Vec<u8>>) -> Scan<'_, K, V> {
        Scan {
            map: self,
            lower,
            upper,
            after: None,
            is_reversed: false,
            skipped: 0,
            limit: usize::MAX,
        }
    }
}

/// Some entries of an [`OrderedMap`], by rising key. It reads nothing until it is asked for them.
#[must_use = "a scan reads nothing until `entries`, `first` or `count` is awaited"]
pub struct Scan<'a, K, V> {
    map: &'a OrderedMap<'a, K, V>,
    lower: Vec<u8>,
    upper: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    is_reversed: bool,
    skipped: usize,
    limit: usize,
}

impl<K: Key, V: DeserializeOwned> Scan<'_, K, V> {
    /// Goes in the other direction.
    pub fn rev(self) -> Self {
        Self { is_reversed: !self.is_reversed, ..self }
    }

    /// Resumes an earlier scan: leaves out `key`, and all that come before it in this direction.
    pub fn after(self, key: impl AsKey<K>) -> Self {
        Self { after: Some(bytes_of(&key)), ..self }
    }

    /// Leaves out its first `count` entries. Their leaves are read, so `after` is the way to page.
    pub fn skip(self, count: usize) -> Self {
        Self { skipped: count, ..self }
    }

    /// Ends after `limit` entries.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Its keys and values.
    pub async fn entries(self) -> Result<Vec<(K, V)>> {
        let (mut entries, is_reversed) = (Vec::new(), self.is_reversed);
        self.walk(|leaf, span| {
            let start = entries.len();
            entries.reserve(span.len());
            for at in span {
                let mut bytes = leaf.key(at);
                let key = K::take(&mut bytes).filter(|_| bytes.is_empty());
                entries.push((
                    key.ok_or("the ordered map has keys of another type")?,
                    decode(leaf.value(at))?,
                ));
            }
            if is_reversed {
                entries[start..].reverse();
            }
            Ok(())
        })
        .await?;
        Ok(entries)
    }

    /// The first of them.
    pub async fn first(self) -> Result<Option<(K, V)>> {
        let limit = self.limit.min(1);
        Ok(self.limit(limit).entries().await?.pop())
    }

    /// How many there are. It reads their leaves, and decodes nothing.
    pub async fn count(self) -> Result<usize> {
        let mut count = 0;
        self.walk(|_, span| {
            count += span.len();
            Ok(())
        })
        .await?;
        Ok(count)
    }

    async fn walk(self, mut visit: impl FnMut(Node, Range<usize>) -> Result<()>) -> Result<()> {
        let Self { map, mut lower, mut upper, after, is_reversed, mut skipped, mut limit } = self;
        match after {
            Some(key) if is_reversed => upper = upper.into_iter().chain([key]).min(),
            Some(key) => lower = lower.max(just_above(key)),
            None => {}
        }
        let visit_some = |leaf: Node, span: Range<usize>| {
            let passed = span.len().min(skipped);
            let len = (span.len() - passed).min(limit);
            let start = if is_reversed { span.end - passed - len } else { span.start + passed };
            (skipped, limit) = (skipped - passed, limit - len);
            visit(leaf, start..start + len).map(|()| limit > 0)
        };
        map.tree.walk((&lower, upper.as_deref()), is_reversed, visit_some).await
    }
}

fn bytes_of<K>(key: &impl AsKey<K>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(32);
    key.write(&mut bytes);
    bytes
}

fn just_above(mut key: Vec<u8>) -> Vec<u8> {
    key.push(0);
    key
}
