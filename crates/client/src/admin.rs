//! Extensions, tenants, backups and the cluster. Each command is written once, here, and becomes a method of
//! the async client and of the blocking client.

use std::time::Duration;

use tenon_protocol::control::{BackupBytes, Command};

use crate::cluster::{NodeLoad, Status};
use crate::monitor::{CallInfo, CallList, Sample, SlowCall};
use crate::{
    Backup, BackupId, Client, ExtensionInfo, LogLine, OPERATOR, Pushed, QuotaChanges, Quotas,
    Result, ServerInfo, Slots, Source, SourceInfo, Standing, TenantInfo, Token, Url, blocking,
};

macro_rules! commands {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($arg:ident: $kind:ty),*) -> $result:ty = |$client:ident| $body:expr;
    )*) => {
        /// Extensions, tenants, backups and the cluster.
        impl Client {$(
            $(#[$doc])*
            pub async fn $name(&self, $($arg: $kind),*) -> Result<$result> {
                let $client = self;
                $body
            }
        )*}

        /// Extensions, tenants, backups and the cluster.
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
        = |client| client.command(Command::ListExtensions { tenant: None }).await;

    /// The same for any tenant. For the operator.
    fn list_extensions_of(tenant: &str) -> Vec<ExtensionInfo>
        = |client| client.command(Command::ListExtensions { tenant: Some(tenant.into()) }).await;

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
    fn create_tenant_with(name: &str, quotas: Quotas) -> Url
        = |client| client.add_tenant(name, quotas, false).await;

    /// The same for a tenant that may lie on several nodes. Each of its requests may touch one slot
    /// only, on a single server too. That cannot be changed later.
    fn create_spread_tenant(name: &str, quotas: Quotas) -> Url
        = |client| client.add_tenant(name, quotas, true).await;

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
    fn rotate_token(name: &str) -> Url
        = |client| client.rotate_token_with_grace(name, Duration::ZERO).await;

    /// The same, but the old token holds for `grace` more. One before it stops working at once.
    fn rotate_token_with_grace(name: &str, grace: Duration) -> Url = |client| {
        let grace_ms = grace.as_millis().try_into().unwrap_or(u64::MAX);
        let token = client.command(Command::RotateToken { name: name.into(), grace_ms }).await?;
        Ok(client.url_of(name, token))
    };

    /// Gives the operator a new token and returns its new URL, which `admin.url` gets too. The old
    /// one stops working at once, for this client as well. For the operator.
    fn rotate_operator_token() -> Url
        = |client| Ok(client.url_of(OPERATOR, client.command(Command::RotateOperatorToken).await?));

    /// Refuses a tenant's requests, ends its calls and closes its connections. For the operator.
    fn suspend_tenant(name: &str) -> () = |client| {
        client.command(Command::SetSuspended { name: name.into(), is_suspended: true }).await
    };

    /// Ends a suspension. For the operator.
    fn resume_tenant(name: &str) -> () = |client| {
        client.command(Command::SetSuspended { name: name.into(), is_suspended: false }).await
    };

    /// Refuses the calls of an extension, and ends those under way. The operator names the tenant.
    fn disable_extension(tenant: Option<&str>, name: &str) -> () = |client| {
        let (tenant, name) = (tenant.map(Into::into), name.into());
        client.command(Command::SetDisabled { tenant, name, is_disabled: true }).await
    };

    /// Undoes that. What the operator has disabled, only the operator can enable.
    fn enable_extension(tenant: Option<&str>, name: &str) -> () = |client| {
        let (tenant, name) = (tenant.map(Into::into), name.into());
        client.command(Command::SetDisabled { tenant, name, is_disabled: false }).await
    };

    /// Sets whether a tenant is suspended and which extensions are disabled, as a restore does. For
    /// the operator.
    fn set_standing(name: &str, standing: Standing) -> ()
        = |client| client.command(Command::SetStanding { name: name.into(), standing }).await;

    /// Lists the tenant's calls that run for long or wait. The operator gets those of `tenant`, or
    /// of all.
    fn list_calls(tenant: Option<&str>) -> CallList
        = |client| client.command(Command::ListCalls { tenant: tenant.map(Into::into) }).await;

    /// Ends a call that [`list_calls`](Self::list_calls) shows. After success it is sure to change
    /// nothing.
    fn kill_call(id: u64) -> CallInfo = |client| client.command(Command::KillCall { id }).await;

    /// Returns the tenant's latest slow calls, oldest first. The operator gets those of `tenant`, or
    /// of all.
    fn slow_calls(tenant: Option<&str>) -> Vec<SlowCall>
        = |client| client.command(Command::SlowCalls { tenant: tenant.map(Into::into) }).await;

    /// Has the server read its certificate and key again. After an error the old ones stay. For the
    /// operator.
    fn reload_certificates() -> () = |client| client.command(Command::ReloadCertificates).await;

    /// Reads the server's counters, with the functions of up to 64 tenants. For the operator.
    fn sample(functions_of: &[String]) -> Sample
        = |client| client.command(Command::TakeSample { functions_of: functions_of.into() }).await;

    /// Lists the extensions of every tenant, by tenant and name. For the operator.
    fn list_sources() -> Vec<SourceInfo> = |client| {
        let mut all = Vec::<SourceInfo>::new();
        loop {
            let after = all.last().map(|last| last.tenant.clone()).unwrap_or_default();
            let page: Vec<_> = client.command(Command::ListSources { after }).await?;
            if page.is_empty() {
                break Ok(all);
            }
            all.extend(page);
        }
    };

    /// Reads a source that [`list_sources`](Self::list_sources) shows. For the operator.
    fn read_source(tenant: &str, digest: [u8; 32]) -> Source = |client| {
        client.command(Command::ReadSource { tenant: tenant.into(), digest }).await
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

    /// Describes the cluster's nodes and moves, and where some tenants are. For the operator.
    fn cluster_status(holdings_of: &[String]) -> Status
        = |client| client.command(Command::ShowCluster { holdings_of: holdings_of.into() }).await;

    /// Makes the node `to` the owner of a tenant, or of some slots of a spread one. The records
    /// follow, as a [status](Self::cluster_status) of the returned revision or a later one shows.
    /// For the operator.
    fn migrate(tenant: &str, slots: Option<Slots>, to: &str) -> u64 = |client| {
        client.command(Command::Migrate { tenant: tenant.into(), slots, to: to.into() }).await
    };

    /// Gives the moving slots of one tenant, or of all, back, and returns them. For the operator.
    fn cancel_moves(tenant: Option<&str>) -> Vec<(String, Slots)>
        = |client| client.command(Command::CancelMoves { tenant: tenant.map(Into::into) }).await;

    /// Begins to move all that a node owns to the others, and keeps it from being given more; or
    /// ends that. Returns the map's revision. For the operator.
    fn set_draining(node: &str, is_draining: bool) -> u64
        = |client| client.command(Command::SetDraining { node: node.into(), is_draining }).await;

    /// Takes a node that no longer runs out of the cluster. Unless `may_lose_data`, that is refused
    /// if it has anything that no other node has. For the operator.
    fn forget_node(node: &str, may_lose_data: bool) -> ()
        = |client| client.command(Command::ForgetNode { node: node.into(), may_lose_data }).await;

    /// Watches what each running node does for each tenant, for up to 5 s. For the operator.
    fn measure_load(time: Duration) -> Vec<NodeLoad> = |client| {
        let time_ms = time.as_millis().try_into().unwrap_or(u64::MAX);
        client.command(Command::MeasureLoad { time_ms }).await
    };
}

impl Client {
    async fn add_tenant(&self, name: &str, quotas: Quotas, is_spread: bool) -> Result<Url> {
        let create = Command::CreateTenant { name: name.into(), quotas, is_spread };
        Ok(self.url_of(name, self.command(create).await?))
    }

    fn url_of(&self, name: &str, token: Token) -> Url {
        let endpoint = self.router.endpoint();
        let (address, is_tls) = (endpoint.address.clone(), endpoint.is_tls());
        Url { name: name.into(), token, address, is_tls, is_udp: endpoint.is_udp }
    }
}
