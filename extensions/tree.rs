//! A search down linked records. A client needs a round trip for each level, and a call needs one.
//!
//! The nodes are plain structs that the search looks at in place. A client may write them itself.

use tenon_sdk::prelude::*;

/// The record of a node of a binary search tree, under the tree's name and then its id.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub struct Node {
    /// What the tree is ordered by.
    pub key: u64,
    /// What a search returns.
    pub value: u64,
    /// The ids of the nodes with lower and with higher keys, or 0, which is the root's.
    pub children: [u64; 2],
}

/// Returns the value under `key`.
pub async fn find(db: &Db, tree: &[u8], key: u64) -> Result<Option<u64>> {
    let found = descend(db, tree, key).await?;
    Ok(found.filter(|(_, node)| { node.key } == key).map(|(_, node)| node.value))
}

/// Stores `value` under `key`. The tree is not balanced, so give it keys in no order.
pub async fn insert(db: &Db, tree: &[u8], key: u64, value: u64) -> Result<()> {
    let store = |id: u64, node: Node| {
        db.set(Table::DEFAULT, [tree, id.as_bytes()].concat(), node.as_bytes())
    };
    let leaf = Node { key, value, children: [0; 2] };
    match descend(db, tree, key).await? {
        None => store(0, leaf),
        Some((id, node)) if { node.key } == key => store(id, Node { value, ..node }),
        Some((id, mut parent)) => {
            let child = db.random().max(1);
            parent.children[usize::from(key > parent.key)] = child;
            store(id, parent);
            store(child, leaf);
        }
    }
    Ok(())
}

/// The node with `key`, or else the one below which that belongs, with its id.
async fn descend(db: &Db, tree: &[u8], key: u64) -> Result<Option<(u64, Node)>> {
    let (mut id, mut record_key) = (0, [tree, &[0; 8]].concat());
    while let Some(record) = db.get(Table::DEFAULT, &record_key).await {
        let node: &Node = record.view()?;
        let child = node.children[usize::from(key > node.key)];
        if { node.key } == key || child == 0 {
            return Ok(Some((id, *node)));
        }
        id = child;
        record_key[tree.len()..].copy_from_slice(id.as_bytes());
    }
    if id == 0 { Ok(None) } else { Err("a node of the tree is missing".into()) }
}
