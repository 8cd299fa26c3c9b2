//! Reads a URL as a folder or a bucket, and makes the client for it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

use crate::Error;

/// Enough to ride over a dropped connection. The caller decides what to do about an outage.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_millis(500),
        base: 2.0,
    },
    max_retries: 3,
    retry_timeout: Duration::from_secs(3),
};

/// Out of the way of each operation's own deadline, which grows with the object's size.
const REQUEST_TIMEOUT: &str = "10m";

#[derive(Clone, Copy)]
pub enum Cloud {
    Amazon,
    Azure,
    Google,
}

/// Where objects lie. It holds no secret.
pub enum Place {
    Folder(PathBuf),
    Bucket(Cloud, Url),
}

/// Whether `text` is meant as a URL and not as a path, even if it is mistyped, as `s3:/bucket` is.
pub fn is_url(text: &str) -> bool {
    let start = text.split_once(':').or_else(|| text.split_once("//"));
    let is_scheme = |word: &str| ["file", "s3", "az", "gs"].contains(&&*word.to_ascii_lowercase());
    text.contains("://") || start.is_some_and(|(word, _)| is_scheme(word))
}

impl Place {
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.is_empty() {
            return Err(Error::Url("is empty"));
        }
        if !is_url(text) {
            return Self::folder(text.as_ref());
        }
        if !text.contains("://") {
            return Err(Error::Url("lacks :// after its scheme"));
        }
        let url = Url::parse(text).map_err(|_| Error::Url("is malformed"))?;
        let cloud = match url.scheme() {
            "file" => None,
            "s3" => Some(Cloud::Amazon),
            "az" => Some(Cloud::Azure),
            "gs" => Some(Cloud::Google),
            _ => return Err(Error::Url("has an unknown scheme")),
        };
        if text.contains(['?', '#']) || url.authority().contains(['@', ':']) {
            return Err(Error::Credentials);
        }
        match cloud {
            None => Self::folder(&url.to_file_path().map_err(|()| Error::Url("names a host"))?),
            Some(_) if url.authority().is_empty() => Err(Error::Url("lacks a bucket")),
            Some(cloud) => Ok(Self::Bucket(cloud, url)),
        }
    }

    fn folder(given: &path::Path) -> Result<Self, Error> {
        let folder = path::absolute(given).and_then(|folder| resolve(&folder));
        folder.map(Self::Folder).map_err(|it| Error::Unusable(given.display().to_string(), it))
    }

    /// Returns the client, and the prefix of the objects' names in it.
    pub fn client(&self) -> object_store::Result<(Arc<dyn ObjectStore>, Path)> {
        let (cloud, url) = match self {
            Self::Bucket(cloud, url) => (cloud, url),
            Self::Folder(folder) => {
                let files = LocalFileSystem::new().with_fsync(true);
                return Ok((Arc::new(files), Path::from_absolute_path(folder)?));
            }
        };
        // It fails only if the program has chosen a provider already, which serves as well.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, which we do without")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        macro_rules! build {
            ($builder:ident, $key:ident) => {{
                let builder = $builder::from_env().with_url(url.as_str()).with_retry(RETRY);
                let timeout = $key::Client(ClientConfigKey::Timeout);
                Arc::new(builder.with_config(timeout, REQUEST_TIMEOUT).build()?)
            }};
        }
        let client: Arc<dyn ObjectStore> = match cloud {
            Cloud::Amazon => build!(AmazonS3Builder, AmazonS3ConfigKey),
            Cloud::Azure => build!(MicrosoftAzureBuilder, AzureConfigKey),
            Cloud::Google => build!(GoogleCloudStorageBuilder, GoogleConfigKey),
        };
        Ok((client, Path::from_url_path(url.path())?))
    }

    /// Makes a missing folder before the client does, which would let every user read it.
    pub fn prepare_for_writing(&self) -> io::Result<()> {
        let Self::Folder(folder) = self else { return Ok(()) };
        let missing = folder.ancestors().take_while(|it| !it.exists()).count();
        if missing > 0 {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let mut parents = folder.ancestors().skip(1).take(missing);
        parents.try_for_each(|parent| File::open(parent)?.sync_all())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(_, url) => url.as_str().trim_end_matches('/').fmt(f),
        }
    }
}

/// Takes `..` and links out of an absolute path whose end need not exist yet.
fn resolve(folder: &path::Path) -> io::Result<PathBuf> {
    match (folder.canonicalize(), folder.parent().zip(folder.file_name())) {
        (Ok(found), _) if !found.is_dir() => Err(io::ErrorKind::NotADirectory.into()),
        (Err(cause), Some((parent, name))) if cause.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (outcome, _) => outcome,
    }
}
