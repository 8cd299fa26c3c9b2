//! Tenon's cluster protocols: views, migration, replication and failover. `docs/cluster.md` gives
//! their states and why they are safe.
//!
//! A [`Node`] is a few state machines around a store, each written as an `async fn`. Time, messages
//! and threads reach them through a [`World`], etcd through a [`Registry`], and disks through a
//! [`Shelf`], so a seeded simulation runs the same code as a server.
//!
//! ```
//! use tenon_cluster::{Map, Node};
//! use tenon_store::TenantId;
//!
//! /// Moves a tenant. Its new owner serves it at once, while the records follow.
//! async fn move_to(node: &Node, tenant: TenantId, name: &str) -> Result<(), tenon_cluster::Error> {
//!     node.change(|map: &mut Map| map.migrate(tenant, None, map.find(name)?)).await
//! }
//! ```
#![forbid(unsafe_code)]

mod atlas;
mod chores;
mod custodian;
mod error;
mod lease;
mod map;
mod membership;
mod message;
mod migration;
mod node;
mod replication;
mod sweeper;
mod world;

pub use error::Error;
pub use map::{Backup, Card, Catalog, Holding, LeaseId, Map, Member, Move, Placement, StoreId};
pub use migration::{Phase, Progress};
pub use node::{Node, Settings};
pub use world::{Message, Priority, Registry, Shelf, Soon, World};
