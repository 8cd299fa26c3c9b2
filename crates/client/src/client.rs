//! The async client: a cheap handle that names a session, a table and a timeout.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tenon_protocol::Operation;
use tenon_protocol::control::{self, Command};

use crate::message::Message;
use crate::routing::Router;
use crate::{Error, ErrorKind, FromValue, Options, Result, Routes, Table, Url};

/// A tenant, or the operator, signed in to a server or a cluster.
///
/// Clones share one connection a node, which closes when the last of them is dropped. Requests that are
/// in flight together are concurrent; a [`pipeline`](Self::pipeline) orders them. A request whose
/// future is dropped after its first poll may still take effect, but a call stops waiting.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) table: Table,
    timeout: Option<Duration>,
}

impl Client {
    /// Connects to `tenon://TENANT:TOKEN@HOST:PORT`, with TLS to `tenons://`, or for datagrams to
    /// `tenon+udp://`, and signs in.
    ///
    /// The connection is a task on the calling tokio runtime, which needs I/O and time enabled.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(&url.parse()?, Options::default()).await
    }

    /// Connects with other options than the default ones.
    pub async fn connect_with(url: &Url, options: Options) -> Result<Self> {
        let router = Router::connect(url, options).await?;
        Ok(Self { router, table: Table::DEFAULT, timeout: None })
    }

    /// Signs another tenant in on this connection. The address in `url` is not used, but the token
    /// of a `tenons://` URL is never sent without TLS.
    pub async fn sign_in(&self, url: &Url) -> Result<Self> {
        let router = self.router.sign_in(url, self.timeout()).await?;
        Ok(Self { router, table: Table::DEFAULT, timeout: self.timeout })
    }

    /// A handle whose operations go to `table`.
    #[must_use]
    pub fn table(&self, table: Table) -> Self {
        Self { table, ..self.clone() }
    }

    /// A handle whose requests, pushes included, time out after `timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    /// Asks which node owns which of the tenant's slots. Requests find their node without this.
    pub async fn routes(&self) -> Result<Routes> {
        self.router.fetch_routes(self.timeout()).await
    }

    #[inline]
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(self.router.options().timeout)
    }

    #[inline]
    pub(crate) async fn request<T: FromValue>(&self, operation: Operation<'_>) -> Result<T> {
        let message = Message::operation(operation)?;
        T::decode(&self.router.exchange(&message, self.timeout()).await?).map_err(unreadable)
    }

    pub(crate) async fn command<T: DeserializeOwned>(&self, command: Command) -> Result<T> {
        let timeout = match command {
            Command::Push { .. } => self.timeout.unwrap_or(self.router.options().push_timeout),
            _ => self.timeout(),
        };
        let answer = self.router.exchange(&Message::control(&command)?, timeout).await?;
        control::decode_answer(&answer).map_err(unreadable)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Client"))
            .field("address", &self.router.endpoint().address)
            .field("table", &self.table)
            .finish_non_exhaustive()
    }
}

/// The error for a result that cannot be read. Its kind must say that the request took effect.
#[cold]
pub(crate) fn unreadable(error: Error) -> Error {
    if error.kind() == ErrorKind::UnexpectedType {
        return error;
    }
    let message = format!("the request succeeded, but its result cannot be read: {error}");
    Error::new(ErrorKind::UnexpectedType, message)
}
