//! What the connection must know of each control command.

use tenon_protocol::control::Command;
use tenon_protocol::limits::ANONYMOUS_REQUEST_BYTES;

use crate::Result;
use crate::message::{Body, FIXED_BYTES, Message, request_bytes, within};

/// The most that a range of slots takes.
const RANGE_BYTES: usize = 4;

impl<'a> Message<'a> {
    pub fn control(command: &'a Command) -> Result<Self> {
        let (bytes, repeatable) = match command {
            Command::SignIn { name, token } => {
                let limit = ANONYMOUS_REQUEST_BYTES - FIXED_BYTES;
                (within("a name and token", name.len() + token.0.len(), limit)?, true)
            }
            Command::ListTenants
            | Command::ShowServer
            | Command::ShowRoutes
            | Command::ShowRack => (0, true),
            Command::ShowTenant { name } | Command::ExtensionLogs { name, .. } => {
                (name.len(), true)
            }
            Command::CreateTenant { name, .. }
            | Command::UpdateTenant { name, .. }
            | Command::RotateToken { name, .. }
            | Command::DeleteTenant { name }
            | Command::RollBackExtension { name, .. }
            | Command::RemoveExtension { name } => (name.len(), false),
            Command::ListExtensions { tenant }
            | Command::ListCalls { tenant }
            | Command::SlowCalls { tenant } => (names_bytes(tenant), true),
            Command::TakeSample { functions_of } => (names_bytes(functions_of), true),
            Command::ShowCluster { holdings_of } => (names_bytes(holdings_of), true),
            Command::MeasureLoad { .. } => (0, true),
            Command::Migrate { tenant, slots, to } => {
                let ranges = slots.as_ref().map_or(0, |slots| slots.ranges().count());
                (tenant.len() + to.len() + ranges * RANGE_BYTES, false)
            }
            Command::CancelMoves { tenant } => (names_bytes(tenant), false),
            Command::SetDraining { node, .. } | Command::ForgetNode { node, .. } => {
                (node.len(), false)
            }
            Command::ListSources { after } => (after.len(), true),
            Command::ReadSource { tenant, digest } => (tenant.len() + digest.len(), true),
            Command::SetSuspended { name, .. } => (name.len(), false),
            Command::SetDisabled { tenant, name, .. } => (names_bytes(tenant) + name.len(), false),
            Command::SetStanding { name, standing } => {
                (names_bytes(standing.disabled.keys()) + name.len(), false)
            }
            Command::Cancel { .. }
            | Command::OpenChannel
            | Command::KillCall { .. }
            | Command::RotateOperatorToken
            | Command::ReloadCertificates
            | Command::BeginBackup => (0, false),
            Command::ReadBackup { object, .. } => (object.len(), true),
            Command::EndBackup { .. } => (0, true),
            Command::SetTokenHash { name, hash } => (name.len() + hash.len(), false),
            Command::Push { name, file_name, source } => {
                (name.len() + file_name.len() + source.len(), false)
            }
        };
        let bytes = request_bytes(bytes + FIXED_BYTES)?;
        Ok(Self { body: Body::Control(command), requests: 1, bytes, repeatable })
    }
}

fn names_bytes<'a>(names: impl IntoIterator<Item = &'a String>) -> usize {
    names.into_iter().map(|name| name.len() + FIXED_BYTES).sum()
}
