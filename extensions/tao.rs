//! A social graph, after Facebook's TAO (Bronson and others, USENIX ATC 2013): typed objects, and
//! typed associations from one object to another, which are listed newest first.
//!
//! Each list is an ordered map, so a short one is one record and a long one a few levels of them.
//! Ids stay within 53 bits, so that they survive any language's JSON.

use tenon_sdk::prelude::*;

/// An object, under its id in decimal: the same bytes as the argument, so they are prefetched.
const OBJECTS: Table = Table::new(60);
const LISTS: Table = Table::new(61);
/// The time of each association, by which it is found in its list.
const TIMES: Table = Table::new(62);
const COUNTS: Table = Table::new(63);
const INVERSES: Table = Table::new(64);

/// The most associations that one query returns.
const MOST: usize = 6000;

/// A node of the graph.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Object<'a> {
    /// Its type.
    pub otype: u32,
    /// Its fields, in any form.
    pub data: &'a str,
}

/// An association as a query returns it: its target, its time and its data.
pub type Assoc = (u64, u64, String);

/// Makes an object, and returns its id.
pub async fn object_add(db: &Db, otype: u32, data: &str) -> Result<u64> {
    loop {
        let id = db.random() >> 11;
        if db.get(OBJECTS, id.to_string()).await.is_none() {
            return db.save(OBJECTS, id.to_string(), &Object { otype, data }).map(|()| id);
        }
    }
}

/// Returns an object's type and data.
pub async fn object_get(db: &Db, id: &[u8]) -> Result<Option<(u32, String)>> {
    let Some(record) = db.get(OBJECTS, id).await else { return Ok(None) };
    let Object { otype, data } = tenon_sdk::decode(&record)?;
    Ok(Some((otype, data.into())))
}

/// Replaces an object's data.
pub async fn object_update(db: &Db, id: &[u8], data: &str) -> Result<()> {
    let (otype, _) = object_get(db, id).await?.ok_or("no such object")?;
    db.save(OBJECTS, id, &Object { otype, data })
}

/// Removes an object, but not its associations. Returns false if there was none.
pub async fn object_delete(db: &Db, id: &[u8]) -> bool {
    db.get(OBJECTS, id).await.inspect(|_| db.delete(OBJECTS, id)).is_some()
}

/// Has each association of one type kept with one of the other, which may be the same, going back.
pub async fn inverse_set(db: &Db, atype: u32, inverse: u32) -> Result<()> {
    for (from, to) in [(atype, inverse), (inverse, atype)] {
        if inverse_of(db, from).await?.is_some_and(|known| known != to) {
            return Err(format!("type {from} has another inverse already").into());
        }
        db.save(INVERSES, from.to_be_bytes(), &to)?;
    }
    Ok(())
}

/// Adds an association, and its inverse, in place of any from `id1` to `id2` of that type.
pub async fn assoc_add(
    db: &Db,
    id1: u64,
    atype: u32,
    id2: u64,
    time: u64,
    data: String,
) -> Result<()> {
    List::new(db, id1, atype).insert(id2, time, &data).await?;
    match inverse_of(db, atype).await? {
        Some(inverse) => List::new(db, id2, inverse).insert(id1, time, &data).await,
        None => Ok(()),
    }
}

/// Removes an association and its inverse, and returns the time and data that it had.
pub async fn assoc_delete(
    db: &Db,
    id1: u64,
    atype: u32,
    id2: u64,
) -> Result<Option<(u64, String)>> {
    let removed = List::new(db, id1, atype).remove(id2).await?;
    if let Some(inverse) = inverse_of(db, atype).await? {
        List::new(db, id2, inverse).remove(id1).await?;
    }
    Ok(removed)
}

/// Gives an association another type, with the inverse of that. Returns false if there was none.
pub async fn assoc_change_type(
    db: &Db,
    id1: u64,
    atype: u32,
    id2: u64,
    new_type: u32,
) -> Result<bool> {
    let Some((time, data)) = assoc_delete(db, id1, atype, id2).await? else { return Ok(false) };
    assoc_add(db, id1, new_type, id2, time, data).await.map(|()| true)
}

/// Returns the associations to those of the ids that follow, if their time is from `high` down to `low`.
pub async fn assoc_get(
    db: &Db,
    id1: u64,
    atype: u32,
    high: u64,
    low: u64,
    id2s: Args,
) -> Result<Vec<Assoc>> {
    let (list, mut found) = (List::new(db, id1, atype), Vec::new());
    for id2 in id2s {
        let id2 = str::from_utf8(id2)?.parse()?;
        if let Some(time) = list.time_of(id2).await?.filter(|time| (low..=high).contains(time)) {
            found.extend(list.edges.get((time, id2)).await?.map(|data| (id2, time, data)));
        }
    }
    Ok(found)
}

/// Returns how many associations of a type go from `id1`.
pub async fn assoc_count(db: &Db, id1: u64, atype: u32) -> Result<u64> {
    Ok(db.load(COUNTS, List::new(db, id1, atype).name).await?.unwrap_or(0))
}

/// Returns up to `limit` of them, from the one at `position` on.
pub async fn assoc_range(
    db: &Db,
    id1: u64,
    atype: u32,
    position: usize,
    limit: usize,
) -> Result<Vec<Assoc>> {
    let list = List::new(db, id1, atype);
    list.edges.all().rev().skip(position).limit(limit.min(MOST)).entries().await.map(assocs)
}

/// Returns up to `limit` of them whose time is from `high` down to `low`.
pub async fn assoc_time_range(
    db: &Db,
    id1: u64,
    atype: u32,
    high: u64,
    low: u64,
    limit: usize,
) -> Result<Vec<Assoc>> {
    let list = List::new(db, id1, atype);
    list.edges
        .range((low, 0)..=(high, u64::MAX))
        .rev()
        .limit(limit.min(MOST))
        .entries()
        .await
        .map(assocs)
}

async fn inverse_of(db: &Db, atype: u32) -> Result<Option<u32>> {
    db.load(INVERSES, atype.to_be_bytes()).await
}

fn assocs(edges: Vec<((u64, u64), String)>) -> Vec<Assoc> {
    edges.into_iter().map(|((time, id2), data)| (id2, time, data)).collect()
}

/// The associations of one type from one object.
struct List<'a> {
    db: &'a Db,
    name: Vec<u8>,
    /// Their data, by time and target.
    edges: OrderedMap<'a, (u64, u64), String>,
}

impl<'a> List<'a> {
    fn new(db: &'a Db, id1: u64, atype: u32) -> Self {
        let name = [&id1.to_be_bytes()[..], &atype.to_be_bytes()].concat();
        Self { db, edges: OrderedMap::new(db, LISTS, &name), name }
    }

    async fn insert(&self, id2: u64, time: u64, data: &String) -> Result<()> {
        self.remove(id2).await?;
        self.edges.insert((time, id2), data).await?;
        self.db.save(TIMES, self.time_key(id2), &time)?;
        self.count(1).await
    }

    async fn remove(&self, id2: u64) -> Result<Option<(u64, String)>> {
        let Some(time) = self.time_of(id2).await? else { return Ok(None) };
        self.db.delete(TIMES, self.time_key(id2));
        self.count(-1).await?;
        Ok(self.edges.remove((time, id2)).await?.map(|data| (time, data)))
    }

    async fn time_of(&self, id2: u64) -> Result<Option<u64>> {
        self.db.load(TIMES, self.time_key(id2)).await
    }

    async fn count(&self, change: i64) -> Result<()> {
        let before: u64 = self.db.load(COUNTS, &self.name).await?.unwrap_or(0);
        match before.saturating_add_signed(change) {
            0 => self.db.delete(COUNTS, &self.name),
            count => self.db.save(COUNTS, &self.name, &count)?,
        }
        Ok(())
    }

    fn time_key(&self, id2: u64) -> Vec<u8> {
        [&self.name[..], &id2.to_be_bytes()].concat()
    }
}
