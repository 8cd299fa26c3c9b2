//! A [`Tier`] over an `object_store` client: each operation blocks, and has a deadline.

use std::error::Error as _;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, iter};

use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use tenon_store::Tier;

use crate::Error;
use crate::executor::Executor;
use crate::place::Place;

/// How long an operation may take, before the time for its bytes.
const PATIENCE: Duration = Duration::from_secs(8);

/// A transfer slower than this counts as an outage.
const SLOWEST_BYTES_PER_SECOND: u64 = 512 << 10;

pub struct Objects {
    place: Place,
    client: Arc<dyn ObjectStore>,
    prefix: Path,
    executor: Executor,
}

impl Objects {
    pub fn open(place: Place) -> Result<Self, Error> {
        let unusable = |cause| Error::Unusable(place.to_string(), io_error(cause));
        let (client, prefix) = place.client().map_err(unusable)?;
        Ok(Self { place, client, prefix, executor: Executor::start().map_err(Error::Threads)? })
    }

    fn locate(&self, name: &str) -> (Arc<dyn ObjectStore>, Path) {
        (self.client.clone(), self.prefix.clone().join(name))
    }
}

impl Tier for Objects {
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.place.prepare_for_writing()?;
        let (client, path) = self.locate(name);
        self.executor.run(async move {
            in_time(bytes.len() as u64, client.put(&path, bytes.into())).await.map(drop)
        })
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        let (client, path) = self.locate(name);
        self.executor.run(async move {
            let options = GetOptions::new().with_range(range);
            let found = in_time(0, client.get_opts(&path, options)).await?;
            in_time(found.range.end - found.range.start, found.bytes()).await.map(Vec::from)
        })
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let (client, path) = self.locate(name);
        match self.executor.run(async move { in_time(0, client.delete(&path)).await }) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", self.place)
    }
}

/// Leaves out the client, whose own `Debug` may show credentials.
impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tier({})", self.place)
    }
}

async fn in_time<T>(
    bytes: u64,
    operation: impl Future<Output = object_store::Result<T>>,
) -> io::Result<T> {
    let limit = PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, operation).await.map_err(late)?.map_err(io_error)
}

/// Keeps only a kind and a message, since the causes behind it may quote a signed request.
fn io_error(cause: object_store::Error) -> io::Error {
    let mut message = cause.to_string();
    // The client's own message leaves out why a connection failed.
    let root = iter::successors(cause.source(), |&it| it.source()).last().map(ToString::to_string);
    if let Some(root) = root.filter(|root| !message.contains(root)) {
        message = format!("{message}: {root}");
    }
    io::Error::new(io::Error::from(cause).kind(), without_secrets(&message))
}

/// Drops the passwords and queries of URLs. Of a service's XML reply, which may echo the signed
/// request with its session token, it keeps the code.
fn without_secrets(message: &str) -> String {
    let (ours, reply) = message.split_once('<').unwrap_or((message, ""));
    let code = reply.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let words = ours.split_whitespace().chain(code.map(|(code, _)| code));
    let words = words.map(|word| match word.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.split_once('?').map_or(rest, |(before, _)| before);
            format!("{scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, after)| after))
        }
        None => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_keeps_its_cause_and_loses_its_secrets() {
        let message = "PUT http://me:secret@127.0.0.1:9/b/k?sig=secret failed: 403: <?xml?>\n\
            <Error><Code>SignatureDoesNotMatch</Code><Request>token:secret</Request></Error>";
        assert_eq!(
            super::without_secrets(message),
            "PUT http://127.0.0.1:9/b/k failed: 403: SignatureDoesNotMatch"
        );
    }
}
