//! A B+tree of byte strings, with one record for each node.
//!
//! Nothing is shared that need not be, so that changes to different leaves do not conflict: there is
//! no count and no link between leaves, the root has a fixed id, and other ids are random. A node
//! goes when it is empty. Merging would add conflicts, and saves little unless removals dominate.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use crate::node::{EMPTY_LEAF, Node};
use crate::{Db, ReadBuf, Result, Table};

/// Random, and long enough that no two are ever the same.
type Id = [u8; 12];

const ROOT: Id = [0; 12];

const KEY_LIMIT_BYTES: usize = 4096;

pub struct Tree<'a> {
    db: &'a Db,
    table: Table,
    /// The key of each other node's record is the same, with its own id at the end.
    root_key: Vec<u8>,
}

/// A node on the way down, with the position of the child that was taken.
struct Step {
    id: Id,
    record: ReadBuf,
    at: usize,
}

/// The leaf in which a key belongs, and the nodes above it.
struct Path {
    above: Vec<Step>,
    id: Id,
    /// None if the tree is empty.
    record: Option<ReadBuf>,
}

impl Path {
    fn leaf(&self) -> Result<Node<'_>> {
        Node::new(self.record.as_deref().unwrap_or(&EMPTY_LEAF))
    }
}

impl<'a> Tree<'a> {
    /// All its records have one `{tag}`: that of `name`, or else `name` itself.
    pub fn new(db: &'a Db, table: Table, name: &[u8]) -> Self {
        let mut after_brace = name.iter().skip_while(|byte| **byte != b'{').skip(1);
        let has_tag = after_brace.position(|byte| *byte == b'}').is_some_and(|len| len > 0);
        let (before, after): (&[u8], &[u8]) = if has_tag { (b"", b"#") } else { (b"{", b"}:") };
        let mut root_key = Vec::with_capacity(name.len() + 3 + ROOT.len());
        for part in [before, name, after, &ROOT] {
            root_key.extend_from_slice(part);
        }
        Self { db, table, root_key }
    }

    /// Shows `look` the value under `key`.
    pub async fn get<T>(
        &self,
        key: &[u8],
        look: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let path = self.descend(key).await?;
        let leaf = path.leaf()?;
        leaf.search(key).ok().map(|at| look(leaf.value(at))).transpose()
    }

    /// Shows `look` the value that is replaced.
    pub async fn insert<T>(
        &self,
        key: &[u8],
        value: &[u8],
        look: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        if key.len() > KEY_LIMIT_BYTES {
            let len = key.len();
            return Err(format!(
                "an ordered map's key of {len} bytes is over the limit of {KEY_LIMIT_BYTES}"
            )
            .into());
        }
        let path = self.descend(key).await?;
        let leaf = path.leaf()?;
        let replaced = leaf.search(key).map_or_else(|at| at..at, |at| at..at + 1);
        let old = replaced.clone().next().map(|at| look(leaf.value(at))).transpose()?;
        let mut is_last = replaced.start == leaf.len();
        for step in &path.above {
            is_last = is_last && step.at + 1 == Node::new(&step.record)?.len();
        }
        self.store_grown(&path, leaf.splice(replaced, Some((key, value))), is_last).map(|()| old)
    }

    /// Shows `look` the value that is removed.
    pub async fn remove<T>(
        &self,
        key: &[u8],
        look: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let path = self.descend(key).await?;
        let (mut id, mut node) = (path.id, path.leaf()?);
        let Ok(mut at) = node.search(key) else { return Ok(None) };
        let (old, mut above) = (Some(look(node.value(at))?), path.above.iter().rev());
        while node.len() == 1 {
            self.db.delete(self.table, self.key_of(id));
            let Some(parent) = above.next() else { return Ok(old) };
            (id, node, at) = (parent.id, Node::new(&parent.record)?, parent.at);
        }
        let mut bytes = node.splice(at..at + 1, None);
        // A root with one child gives way to that.
        while id == ROOT
            && let root @ Node { height: 1.., .. } = Node::new(&bytes)?
            && root.len() == 1
        {
            let child = child(root, 0)?;
            bytes = self.read(child).await?.to_vec();
            self.db.delete(self.table, self.key_of(child));
        }
        self.write(id, &bytes);
        Ok(old)
    }

    /// Shows `visit` each leaf's entries from `lower` on and below `upper`, until it returns false.
    pub async fn walk(
        &self,
        (lower, upper): (&[u8], Option<&[u8]>),
        is_reversed: bool,
        mut visit: impl FnMut(Node, Range<usize>) -> Result<bool>,
    ) -> Result<()> {
        let Some(mut record) = self.db.get(self.table, &self.root_key).await else {
            return Ok(());
        };
        let mut above = Vec::new();
        loop {
            let node = Node::new(&record)?;
            let span = node.span(lower, upper);
            if node.height > 0 {
                above.push((record, span));
            } else if !visit(node, span)? {
                return Ok(());
            }
            let next = loop {
                let Some((parent, rest)) = above.last_mut() else { return Ok(()) };
                match if is_reversed { rest.next_back() } else { rest.next() } {
                    Some(at) => break child(Node::new(parent)?, at)?,
                    None => above.pop(),
                };
            };
            record = self.read(next).await?;
        }
    }

    async fn descend(&self, key: &[u8]) -> Result<Path> {
        let record = self.db.get(self.table, &self.root_key).await;
        let mut path = Path { above: Vec::new(), id: ROOT, record };
        while let node @ Node { height: 1.., .. } = path.leaf()? {
            let at = node.child_for(key);
            let id = child(node, at)?;
            let parent = path.record.replace(self.read(id).await?);
            path.above.extend(parent.map(|record| Step { id: path.id, record, at }));
            path.id = id;
        }
        Ok(path)
    }

    /// Stores the new form of the path's leaf, and splits each node that has become too large.
    fn store_grown(&self, path: &Path, mut bytes: Vec<u8>, is_last: bool) -> Result<()> {
        let (mut id, mut above) = (path.id, path.above.iter().rev());
        while let Some(middle) = Node::new(&bytes)?.split_point(is_last) {
            let node = Node::new(&bytes)?;
            let parent = above.next();
            let (left, right) = (if parent.is_some() { id } else { self.new_id() }, self.new_id());
            self.write(left, &node.splice(middle..node.len(), None));
            self.write(right, &node.splice(0..middle, None));
            let entry = Some((node.key(middle), &right[..]));
            (id, bytes) = match parent {
                Some(Step { id, record, at }) => {
                    (*id, Node::new(record)?.splice(at + 1..at + 1, entry))
                }
                None => {
                    let root = node.empty_parent().splice(0..0, Some((&[], &left)));
                    (ROOT, Node::new(&root)?.splice(1..1, entry))
                }
            };
        }
        self.write(id, &bytes);
        Ok(())
    }

    async fn read(&self, id: Id) -> Result<ReadBuf> {
        let missing =
            "a record of an ordered map has been deleted; give the map a table of its own";
        Ok(self.db.get(self.table, self.key_of(id)).await.ok_or(missing)?)
    }

    fn write(&self, id: Id, bytes: &[u8]) {
        self.db.set(self.table, self.key_of(id), bytes);
    }

    fn new_id(&self) -> Id {
        let [low, high] = [(); 2].map(|()| u128::from(self.db.random()));
        *(high << 64 | low).to_le_bytes().first_chunk().expect("it has enough bytes")
    }

    fn key_of(&self, id: Id) -> Vec<u8> {
        let mut key = self.root_key.clone();
        *key.last_chunk_mut().expect("it ends with an id") = id;
        key
    }
}

fn child(node: Node, at: usize) -> Result<Id> {
    Ok(node.value(at).try_into()?)
}
