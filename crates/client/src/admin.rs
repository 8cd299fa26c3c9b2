//! Extensions, tenants and backups. Each command is written once, here, and becomes a method of
//! the async client and of the blocking client.

use tenon_protocol::control::{BackupBytes, Command};

use crate::{
    Backup, BackupId, Client, ExtensionInfo, LogLine, Pushed, QuotaChanges, Quotas, Result,
    ServerInfo, TenantInfo, Token, Url, blocking,
};

macro_rules! commands {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($arg:ident: $kind:ty),*) -> $result:ty = |$client:ident| $body:expr;
    )*) => {
        /// Extensions, tenants and backups.
        impl Client {$(
            $(#[$doc])*
            pub async fn $name(&self, $($arg: $kind),*) -> Result<$result> {
                let $client = self;
                $body
            }
        )*}

        /// Extensions, tenants and backups.
        impl blocking::Client {$(
            $(#[$doc])*
            pub fn $name(&self, $($arg: $kind),*) -> Result<$result> {
                self.wait(self.inner.$name($($arg),*))
            }
        )*}
    };
}

commands! {
    /// Builds `source` on the server and makes it the extension `name`, in place of any earlier
    /// one. Diagnostics and panics cite `file_name`.
    fn push(name: &str, file_name: &str, source: &str) -> Pushed = |client| {
        let (name, file_name, source) = (name.into(), file_name.into(), source.into());
        client.command(Command::Push { name, file_name, source }).await
    };

    /// Lists the tenant's extensions, by name.
    fn list_extensions() -> Vec<ExtensionInfo>
        = |client| client.command(Command::ListExtensions).await;

    /// Returns the newest lines of an extension's log, oldest first.
    fn extension_logs(name: &str) -> Vec<LogLine>
        = |client| client.extension_logs_from(name, 0).await;

    /// The same, from the line with this number on.
    fn extension_logs_from(name: &str, from: u64) -> Vec<LogLine>
        = |client| client.command(Command::ExtensionLogs { name: name.into(), from }).await;

    /// Puts a kept version of an extension back: `version`, or else the one before the present.
    fn roll_back_extension(name: &str, version: Option<u64>) -> ExtensionInfo
        = |client| client.command(Command::RollBackExtension { name: name.into(), version }).await;

    /// Removes an extension. The records that it wrote stay.
    fn remove_extension(name: &str) -> ()
        = |client| client.command(Command::RemoveExtension { name: name.into() }).await;

    /// Makes a tenant and returns its URL, which cannot be looked up later. For the operator.
    fn create_tenant(name: &str) -> Url
        = |client| client.create_tenant_with(name, Quotas::new()).await;

    /// The same for a tenant that starts with some quotas.
    fn create_tenant_with(name: &str, quotas: Quotas) -> Url = |client| {
        let token = client.command(Command::CreateTenant { name: name.into(), quotas }).await?;
        Ok(client.url_of(name, token))
    };

    /// Changes a tenant's quotas, with effect at once. For the operator.
    fn update_tenant(name: &str, changes: QuotaChanges) -> TenantInfo
        = |client| client.command(Command::UpdateTenant { name: name.into(), changes }).await;

    /// Lists the tenants, by name. For the operator.
    fn list_tenants() -> Vec<TenantInfo> = |client| client.command(Command::ListTenants).await;

    /// Says what a tenant uses, and may use. For the operator, or the tenant itself.
    fn tenant_info(name: &str) -> TenantInfo
        = |client| client.command(Command::ShowTenant { name: name.into() }).await;

    /// Gives a tenant a new token and returns its new URL. The old one stops working at once. For
    /// the operator.
    fn rotate_token(name: &str) -> Url = |client| {
        let token = client.command(Command::RotateToken { name: name.into() }).await?;
        Ok(client.url_of(name, token))
    };

    /// Removes a tenant with its records and extensions. For the operator.
    fn delete_tenant(name: &str) -> ()
        = |client| client.command(Command::DeleteTenant { name: name.into() }).await;

    /// Describes the server's workers and memory. For the operator.
    fn server_info() -> ServerInfo = |client| client.command(Command::ShowServer).await;

    /// Takes a snapshot of the server's store, which lasts until it is ended or has gone unused for
    /// a minute. For the operator.
    fn begin_backup() -> Backup = |client| client.command(Command::BeginBackup).await;

    /// Reads one object of a snapshot. For the operator.
    fn read_backup(backup: BackupId, object: &str) -> Vec<u8> = |client| {
        let command = Command::ReadBackup { backup, object: object.into() };
        client.command::<BackupBytes>(command).await.map(Vec::from)
    };

    /// Releases a snapshot. For the operator.
    fn end_backup(backup: BackupId) -> ()
        = |client| client.command(Command::EndBackup { backup }).await;

    /// Gives a tenant the token whose SHA-256 hash this is, as a restore does. The one that it had
    /// stops working at once. For the operator.
    fn set_token_hash(name: &str, hash: [u8; 32]) -> ()
        = |client| client.command(Command::SetTokenHash { name: name.into(), hash }).await;
}

impl Client {
    fn url_of(&self, name: &str, token: Token) -> Url {
        let endpoint = self.channel.endpoint();
        let (address, is_tls) = (endpoint.address.clone(), endpoint.is_tls());
        Url { name: name.into(), token, address, is_tls }
    }
}
