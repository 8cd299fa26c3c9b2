//! One page of a scan, from one node or from all that own a part of the tenant.
//!
//! A cursor is a position in an order of keys that every node shares. So any set of slots can go on
//! at its cursor on whichever nodes own it by then.

use std::collections::HashSet;

use tenon_protocol::Operation;

use crate::{
    Client, ErrorKind, FromValue, Handle, Pipeline, Result, Slots, Table, ValueReader, blocking,
};

/// One page of a scan. It may be empty before the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    /// Keys, or keys with their values.
    pub items: Vec<T>,
    /// Where the next page starts, or `None` at the end.
    pub next_cursor: Option<u64>,
}

impl FromValue for Page<(Vec<u8>, Vec<u8>)> {
    fn read(input: &mut ValueReader) -> Result<Self> {
        let (next_cursor, items) = FromValue::read(input)?;
        Ok(Self { items, next_cursor })
    }
}

impl FromValue for Page<Vec<u8>> {
    fn read(input: &mut ValueReader) -> Result<Self> {
        let (next_cursor, pairs): (_, Vec<(_, Option<Vec<u8>>)>) = FromValue::read(input)?;
        Ok(Self { items: pairs.into_iter().map(|(key, _)| key).collect(), next_cursor })
    }
}

macro_rules! pages {
    ($($(#[$doc:meta])* fn $name:ident -> $item:ty = $with_values:expr, $key_of:expr;)*) => {
        /// Pages of a scan.
        impl Client {$(
            $(#[$doc])*
            pub async fn $name(&self, cursor: u64, limit: u32) -> Result<Page<$item>> {
                let walk = Walk { table: Some(self.table), with_values: $with_values, limit };
                walk.whole_page(self, cursor, $key_of).await
            }
        )*}

        /// Pages of a scan.
        impl blocking::Client {$(
            $(#[$doc])*
            pub fn $name(&self, cursor: u64, limit: u32) -> Result<Page<$item>> {
                self.wait(self.inner.$name(cursor, limit))
            }
        )*}

        /// Pages of a scan, which in a pipeline are only for a tenant that is not spread.
        impl Pipeline {$(
            $(#[$doc])*
            pub fn $name(&mut self, cursor: u64, limit: u32) -> Handle<Page<$item>> {
                let walk = Walk { table: Some(self.client.table), with_values: $with_values, limit };
                self.add(walk.operation(&[], cursor))
            }
        )*}
    };
}

pages! {
    /// Reads about `limit` keys with their values, from `cursor` on. A scan starts at cursor 0.
    fn scan_page -> (Vec<u8>, Vec<u8>) = true, |(key, _): &(Vec<u8>, _)| key;

    /// Reads about `limit` keys, from `cursor` on. A scan starts at cursor 0.
    fn scan_keys_page -> Vec<u8> = false, |key: &Vec<u8>| key;
}

/// What a scan asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    /// `None` stands for all.
    pub table: Option<Table>,
    pub with_values: bool,
    pub limit: u32,
}

impl Walk {
    /// Reads a page of as many of the last part's slots as one node owns, takes those slots out of
    /// `parts`, and returns them. After an error, or if it is dropped, `parts` is as it was.
    pub async fn take_page<T>(
        self,
        client: &Client,
        parts: &mut Vec<(Slots, u64)>,
    ) -> Result<(Page<T>, Slots)>
    where
        Page<T>: FromValue,
    {
        let (slots, cursor) = parts.last_mut().expect("a part is left");
        loop {
            let read = client.router.map().first_part(slots);
            let encoded = if read.is_all() { Vec::new() } else { read.to_bytes() };
            let page = match client.request(self.operation(&encoded, *cursor)).await {
                Err(split) if split.kind() == ErrorKind::StaleView => continue,
                page => page?,
            };
            *slots = &*slots - &read;
            parts.pop_if(|(slots, _)| slots.is_empty());
            return Ok((page, read));
        }
    }

    /// Reads a page of all slots, so that one position is all that the caller must keep.
    ///
    /// Each node ends its page where it likes, so this one ends where the first of them does. Only a
    /// node knows a key's position, so what the others have read beyond that is found by asking them.
    async fn whole_page<T>(
        self,
        client: &Client,
        cursor: u64,
        key_of: fn(&T) -> &[u8],
    ) -> Result<Page<T>>
    where
        Page<T>: FromValue,
    {
        let owners = client.router.map().owner_count().max(1) as u32;
        let walk = Self { limit: self.limit.div_ceil(owners), ..self };
        let (mut parts, mut pages) = (vec![(Slots::all(), cursor)], Vec::new());
        while !parts.is_empty() {
            pages.push(walk.take_page::<T>(client, &mut parts).await?);
        }
        let next_cursor = pages.iter().filter_map(|(page, _)| page.next_cursor).min();
        let mut items = Vec::new();
        for (mut page, slots) in pages {
            if let Some(end) = next_cursor.filter(|_| !page.items.is_empty()) {
                let beyond = walk.keys_between(client, slots, end, page.next_cursor).await?;
                page.items.retain(|item| !beyond.contains(key_of(item)));
            }
            items.append(&mut page.items);
        }
        Ok(Page { items, next_cursor })
    }

    /// The keys of `slots` from position `start` up to `end` at least, where `None` is the very end.
    async fn keys_between(
        self,
        client: &Client,
        slots: Slots,
        start: u64,
        end: Option<u64>,
    ) -> Result<HashSet<Vec<u8>>> {
        let is_before_end = |cursor: &u64| end.is_none_or(|end| *cursor < end);
        let mut parts = Vec::from_iter(is_before_end(&start).then_some((slots, start)));
        let (walk, mut keys) = (Self { with_values: false, ..self }, HashSet::new());
        while !parts.is_empty() {
            let (page, read) = walk.take_page::<Vec<u8>>(client, &mut parts).await?;
            parts.extend(page.next_cursor.filter(is_before_end).map(|cursor| (read, cursor)));
            keys.extend(page.items);
        }
        Ok(keys)
    }

    fn operation(self, slots: &[u8], cursor: u64) -> Operation<'_> {
        let Self { table, with_values, limit } = self;
        Operation::Scan { table, slots, cursor, limit, with_values }
    }
}
