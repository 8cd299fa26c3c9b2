//! Logs what a tenant or the operator has done.

/// Logs an event with the field `by`. A tenant can act as often as it likes, so its own events are at
/// debug level, where they cannot flood the log.
macro_rules! log_deed {
    ($party:expr, $($event:tt)*) => {
        match $party {
            tenon_protocol::control::Party::Operator => tracing::info!(by = "operator", $($event)*),
            tenon_protocol::control::Party::Tenant => tracing::debug!(by = "tenant", $($event)*),
        }
    };
}

pub(crate) use log_deed;
