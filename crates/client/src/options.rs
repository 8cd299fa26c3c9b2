//! The timeouts and bounds of a connection, and whom it trusts.

use std::path::PathBuf;
use std::time::Duration;

/// Settings for [`Client::connect_with`](crate::Client::connect_with).
#[derive(Clone, Debug)]
pub struct Options {
    /// How long a request may take, with any wait for room or for a connection. 10 s by default.
    pub timeout: Duration,
    /// The same for a push, which waits for a build. 3 minutes by default.
    pub push_timeout: Duration,
    /// How long connecting and signing in may take. A server that stays silent for this long after
    /// a request has timed out is connected to again. 5 s by default.
    pub connect_timeout: Duration,
    /// How many requests may be unanswered before the next one waits. 65,536 by default.
    pub in_flight_requests: u32,
    /// How many bytes those requests may have. 256 MiB by default. A request or a pipeline that
    /// is over either bound by itself is sent alone.
    pub in_flight_bytes: u32,
    /// Whether a request that is refused for the tenant's rate is sent again, after a pause, until
    /// its timeout. Those of a pipeline never are, since later ones may have run. Off by default.
    pub waits_for_rate: bool,
    /// How often a transaction runs before its conflict is returned. 100 by default.
    pub transaction_attempts: u32,
    /// For `tenons://`: a PEM file with the certificates to trust, in place of the platform's
    /// roots. It may hold the server's own. It is read once, on connecting.
    pub tls_ca: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            push_timeout: Duration::from_secs(180),
            connect_timeout: Duration::from_secs(5),
            in_flight_requests: 1 << 16,
            in_flight_bytes: 256 << 20,
            waits_for_rate: false,
            transaction_attempts: 100,
            tls_ca: None,
        }
    }
}
