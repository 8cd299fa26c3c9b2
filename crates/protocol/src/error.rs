//! The error of a request, as it travels and as its caller sees it.

/// What went wrong, which tells the caller what to do next.
///
/// After any kind but [`OutcomeUnknown`](Self::OutcomeUnknown) and
/// [`UnexpectedType`](Self::UnexpectedType), the request has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The function returned its own error; the message is the function's.
    Function = 1,
    /// The function panicked; the message has the line.
    Panic,
    /// A size, memory or time limit was reached.
    Limit,
    /// The request cannot be right: a bad name, bad arguments, a counter that is not a number.
    Invalid,
    /// No such tenant, extension or function.
    NotFound,
    /// A tenant of that name exists.
    AlreadyExists,
    /// A record does not have the version that the request expected.
    Conflict,
    /// The name or token is wrong, or does not allow this request.
    Unauthorized,
    /// The source was refused; the message holds the diagnostics.
    Build,
    /// The request did not run, and may succeed later: no connection, a full queue, no `rustc`.
    Unavailable,
    /// The other end does not speak this protocol. The connection closes.
    Protocol,
    /// The node does not serve the request now, so it is to be routed again. The client does that.
    StaleView,
    /// No reply came, or the server could not make its outcome durable. It may or may not have taken effect.
    OutcomeUnknown,
    /// The operator has suspended the tenant.
    Suspended,
    /// The call was ended with `tenon calls kill`.
    Killed,
    /// The request succeeded, but its result is not of the type that the caller asked for.
    UnexpectedType,
}

impl ErrorKind {
    /// The kinds that a server sends.
    pub const SENT: [Self; 15] = [
        Self::Function,
        Self::Panic,
        Self::Limit,
        Self::Invalid,
        Self::NotFound,
        Self::AlreadyExists,
        Self::Conflict,
        Self::Unauthorized,
        Self::Build,
        Self::Unavailable,
        Self::Protocol,
        Self::StaleView,
        Self::OutcomeUnknown,
        Self::Suspended,
        Self::Killed,
    ];

    /// Its name in metrics and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Panic => "panic",
            Self::Limit => "limit",
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::AlreadyExists => "already_exists",
            Self::Conflict => "conflict",
            Self::Unauthorized => "unauthorized",
            Self::Build => "build",
            Self::Unavailable => "unavailable",
            Self::Protocol => "protocol",
            Self::StaleView => "stale_view",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Suspended => "suspended",
            Self::Killed => "killed",
            Self::UnexpectedType => "unexpected_type",
        }
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::SENT.into_iter().find(|kind| *kind as u8 == code)
    }
}

/// How a refusal for a tenant's rate ends, which tells it from those for other limits.
const OVER_RATE: &str = "requests a second; slow down, or raise it";

/// A failed request: a kind to match on, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of this kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The refusal of a request that would take its tenant past `per_sec` requests a second.
    #[cold]
    pub fn over_rate(per_sec: u64) -> Self {
        Self::new(
            ErrorKind::Limit,
            format!("the tenant is over its quota of {per_sec} {OVER_RATE}"),
        )
    }

    /// Whether it is such a refusal. The request has not run, and will pass when it is sent later.
    pub fn is_over_rate(&self) -> bool {
        self.kind() == ErrorKind::Limit && self.message().ends_with(OVER_RATE)
    }

    /// The last word of a server that stops after answering all that it has run.
    #[cold]
    pub fn stopping() -> Self {
        Self::new(ErrorKind::StaleView, "the server is stopping")
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The cause and, where there is one, the remedy. It may hold a tenant's text.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    #[cold]
    pub(crate) fn malformed(what: &str) -> Self {
        Self::new(ErrorKind::Protocol, format!("malformed {what}"))
    }
}
