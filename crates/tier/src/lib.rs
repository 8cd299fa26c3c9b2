//! Opens a folder, S3, Azure Blob Storage or Google Cloud Storage as a [`Tier`].
//!
//! ```no_run
//! let tier = tenon_tier::open("s3://bucket/tenon")?;
//! tier.put("greeting", b"hello".to_vec())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod executor;
mod objects;
mod place;

use std::io;
use std::sync::Arc;

use tenon_store::Tier;

use crate::objects::Objects;
use crate::place::Place;
pub use crate::place::is_url;

/// Why a tier was not opened. No message quotes a URL that was refused, since it may hold a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text names neither a folder nor a bucket.
    #[error(
        "the object store's URL {0}; write a folder, or s3://, az:// or gs:// and then BUCKET/PREFIX"
    )]
    Url(&'static str),
    /// The URL has a user, a password or a query.
    #[error("the object store's URL holds credentials or options; give them in the environment")]
    Credentials,
    /// The folder, or the settings in the environment, cannot be used.
    #[error("cannot use {0}: {1}")]
    Unusable(String, io::Error),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the object store's threads: {0}")]
    Threads(io::Error),
}

/// Opens a path, or a `file://`, `s3://`, `az://` or `gs://` URL, without contacting it.
///
/// Credentials and endpoints come from the `AWS_*`, `AZURE_*` and `GOOGLE_*` variables. A missing
/// folder is made, for its user alone, by the first write. The tier may be used and dropped on any
/// thread, one of an async runtime included, but its methods block.
pub fn open(url: &str) -> Result<Arc<dyn Tier>, Error> {
    Ok(Arc::new(Objects::open(Place::parse(url)?)?))
}

/// Refuses a path or a URL that [`open`] cannot take, with no look at credentials.
pub fn check(url: &str) -> Result<(), Error> {
    Place::parse(url).map(drop)
}
