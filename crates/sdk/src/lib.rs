//! What a Tenon extension imports.
//!
//! An extension is one Rust file. Each `pub async fn` at its top level whose first parameter is
//! `&Db` can be called by a client, and each call is one transaction.
//!
//! ```
//! use tenon_sdk::prelude::*;
//!
//! /// Appends `text` to a record and returns its new length.
//! pub async fn append(db: &Db, key: &[u8], text: &str) -> Result<usize> {
//!     let mut value = db.get(Table::DEFAULT, key).await.ok_or("no such key")?.to_vec();
//!     value.extend_from_slice(text.as_bytes());
//!     db.set(Table::DEFAULT, key, &value);
//!     Ok(value.len())
//! }
//! ```
//!
//! | | Types |
//! | --- | --- |
//! | parameters | `&[u8]`, `&str`, `Vec<u8>`, `String`, `bool`, integers, floats, a last [`Args`] |
//! | results | `()`, `bool`, integers but `u8`, floats, `String`, `&str`, `Vec<u8>`, `&[u8]`, [`ReadBuf`], [`Reply`], and `Option`, `Vec`, tuples and [`Result`] of these |
//! | either | any other type with serde's derives: postcard for a Rust client, and JSON for the rest |
#![no_std]

extern crate alloc;

#[doc(hidden)]
pub mod abi;
mod buffers;
#[cfg(feature = "serde")]
#[doc(hidden)]
pub mod codec;
mod db;
mod error;
mod heap;
#[cfg(feature = "serde")]
mod key;
#[cfg(feature = "serde")]
mod map;
#[cfg(feature = "serde")]
mod node;
mod output;
mod param;
#[doc(hidden)]
pub mod shim;
#[cfg(feature = "serde")]
mod tree;
#[cfg(feature = "serde")]
#[doc(hidden)]
pub mod typed;
#[cfg(feature = "zerocopy")]
mod view;
#[doc(hidden)]
pub mod wire;

pub use buffers::{ReadBuf, Reply, WriteBuf};
pub use db::{Db, Table};
pub use error::{Error, Result};
pub use param::Args;
#[cfg(feature = "zerocopy")]
pub use view::View;
#[cfg(feature = "serde")]
#[doc(inline)]
pub use {
    codec::{decode, encode},
    key::{AsKey, Key, Prefix},
    map::{OrderedMap, Scan},
};

/// Everything that an extension usually needs: `use tenon_sdk::prelude::*;`.
pub mod prelude {
    pub use alloc::borrow::ToOwned;
    pub use alloc::boxed::Box;
    pub use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
    pub use alloc::string::{String, ToString};
    pub use alloc::vec::Vec;
    pub use alloc::{format, vec};

    #[cfg(feature = "serde")]
    pub use serde::{Deserialize, Serialize};
    #[cfg(feature = "zerocopy")]
    pub use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

    #[cfg(feature = "serde")]
    pub use crate::OrderedMap;
    #[cfg(feature = "zerocopy")]
    pub use crate::View;

    pub use crate::{Args, Db, Error, ReadBuf, Reply, Result, Table, WriteBuf};
}

/// This crate's files, as name and text. The first is the crate root.
#[cfg(feature = "source")]
#[doc(hidden)]
pub const SOURCE: &[(&str, &str)] = &[
    ("lib.rs", include_str!("lib.rs")),
    ("abi.rs", include_str!("abi.rs")),
    ("buffers.rs", include_str!("buffers.rs")),
    ("db.rs", include_str!("db.rs")),
    ("error.rs", include_str!("error.rs")),
    ("heap.rs", include_str!("heap.rs")),
    ("output.rs", include_str!("output.rs")),
    ("param.rs", include_str!("param.rs")),
    ("shim.rs", include_str!("shim.rs")),
    ("wire.rs", include_str!("wire.rs")),
    ("codec.rs", include_str!("codec.rs")),
    ("key.rs", include_str!("key.rs")),
    ("map.rs", include_str!("map.rs")),
    ("node.rs", include_str!("node.rs")),
    ("tree.rs", include_str!("tree.rs")),
    ("typed.rs", include_str!("typed.rs")),
    ("view.rs", include_str!("view.rs")),
];
