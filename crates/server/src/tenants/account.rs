//! What a tenant uses of the server, and what it may use. It outlasts the tenant's tokens.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use tenon_dispatch::Buffer;
use tenon_protocol::control::TenantInfo;
use tenon_protocol::limits::REQUEST_BYTES;
use tenon_protocol::monitor::TenantUse;
use tenon_protocol::{Error, Quota, Quotas};
use tenon_runtime::{Extensions, Kills, Limits, Rate};
use tenon_store::engine::{Commons, Share};

use super::resources::{PERCENT, Resources};
use crate::calls::Roster;

/// Those who have not signed in share an account, with room for the handshakes of many tenants.
const STRANGER_WEIGHT: u32 = 4;

pub struct Account {
    id: u32,
    weight: AtomicU32,
    pub kills: Arc<Kills>,
    /// 0 for no limit.
    requests_per_sec: AtomicU64,
    /// The part of that which is this node's, if the tenant is on several.
    share_per_sec: AtomicU64,
    rate: Rate,
    requests: AtomicU64,
    throttled_requests: AtomicU64,
    cpu_time_ns: AtomicU64,
    pub connections: Share,
    /// The calls that are suspended, and the memory of all requests that are.
    pub calls: Share,
    pub memory: Share,
    /// The part of that memory which is of calls that wait.
    pub asleep_bytes: AtomicU64,
    /// What those calls keep the store from freeing, counted once for each.
    pub stranded: Share,
    pub buffers: [Share; 2],
    is_overdrawn: AtomicBool,
    /// Boxed, since a batch of many tenants prefetches each one's whole account.
    pub roster: Box<Roster>,
}

impl Account {
    pub fn new(id: u32, kills: Arc<Kills>, resources: &Resources) -> Arc<Self> {
        Arc::new(Self {
            id,
            weight: 1.into(),
            kills,
            requests_per_sec: 0.into(),
            share_per_sec: u64::MAX.into(),
            rate: Rate::default(),
            requests: 0.into(),
            throttled_requests: 0.into(),
            cpu_time_ns: 0.into(),
            connections: resources.connections.join(),
            calls: resources.calls.join(),
            memory: resources.memory.join(),
            asleep_bytes: 0.into(),
            stranded: resources.stranded.join(),
            buffers: resources.buffers.each_ref().map(Commons::join),
            is_overdrawn: false.into(),
            roster: Roster::new(id, resources.slow.clone()).into(),
        })
    }

    pub fn stranger(resources: &Resources) -> Arc<Self> {
        let mut account = Self::new(u32::MAX, Arc::default(), resources);
        let own = Arc::get_mut(&mut account).expect("it is new");
        // What they hold is bounded for each connection, and leaves tenants no less.
        own.buffers = [(); 2].map(|()| Commons::new(u64::MAX >> 1, PERCENT).join());
        own.weight = STRANGER_WEIGHT.into();
        account
    }

    /// Puts `quotas` in force, and the defaults for the rest.
    pub fn set_quotas(&self, quotas: &Quotas, extensions: &Extensions) {
        let get = |quota| quotas.get(&quota).copied();
        let stored =
            get(Quota::StoredBytes).map_or(tenon_store::Quota::Fair, tenon_store::Quota::Bytes);
        extensions.tenant().set_quota(stored);
        self.weight.store(get(Quota::CpuWeight).map_or(1, |weight| weight as u32), Relaxed);
        self.requests_per_sec.store(get(Quota::RequestsPerSec).unwrap_or(0), Relaxed);
        self.connections.set_quota(get(Quota::Connections));
        self.calls.set_quota(get(Quota::Calls));
        self.memory.set_quota(get(Quota::MemoryBytes));
        let default = Limits::DEFAULT;
        extensions.set_limits(Limits {
            cpu_time: get(Quota::CallTimeMs).map_or(default.cpu_time, Duration::from_millis),
            memory_bytes: default
                .memory_bytes
                .min(get(Quota::MemoryBytes).unwrap_or(u64::MAX) as usize),
            extensions: get(Quota::Extensions).map_or(default.extensions, |count| count as usize),
            log_bytes_per_sec: get(Quota::LogBytesPerSec).unwrap_or(default.log_bytes_per_sec),
        });
    }

    pub fn info(&self, name: &str, quotas: Quotas, extensions: &Extensions) -> TenantInfo {
        let (usage, of_calls) = (extensions.stored(), extensions.limits());
        let limits = [
            (Quota::StoredBytes, extensions.tenant().limit_bytes()),
            (Quota::CpuWeight, Some(self.weight.load(Relaxed).into())),
            (Quota::RequestsPerSec, self.rate_quota()),
            (Quota::Connections, Some(self.connections.limit())),
            (Quota::Calls, Some(self.calls.limit())),
            (Quota::MemoryBytes, Some(self.memory.limit())),
            (Quota::Extensions, Some(of_calls.extensions as u64)),
            (Quota::LogBytesPerSec, Some(of_calls.log_bytes_per_sec)),
            (Quota::CallTimeMs, Some(of_calls.cpu_time.as_millis() as u64)),
        ];
        TenantInfo {
            name: name.to_owned(),
            records: usage.records,
            stored_bytes: usage.stored_bytes,
            extensions: extensions.count() as u64,
            connections: self.connections.held(),
            calls: self.calls.held(),
            memory_bytes: self.memory.held(),
            requests: self.requests(),
            throttled_requests: self.throttled_requests.load(Relaxed),
            killed_calls: self.kills.count(),
            is_penalized: self.kills.is_any_recent(),
            cpu_time_us: self.cpu_time_us(),
            quotas,
            limits: limits.into_iter().filter_map(|(quota, limit)| Some((quota, limit?))).collect(),
            is_spread: extensions.tenant().is_spread(),
            ..TenantInfo::default()
        }
    }

    /// The main figures. It waits for no change of an extension, as [`info`](Self::info) may.
    pub fn usage(&self, name: &str, extensions: &Extensions, is_suspended: bool) -> TenantUse {
        let usage = extensions.stored();
        TenantUse {
            id: self.id,
            name: name.to_owned(),
            is_suspended,
            requests: self.requests(),
            throttled_requests: self.throttled_requests.load(Relaxed),
            cpu_time_us: self.cpu_time_us(),
            records: usage.records,
            stored_bytes: usage.stored_bytes,
            connections: self.connections.held(),
            calls: self.calls.held(),
        }
    }

    #[inline]
    pub fn count_requests(&self, count: u64) {
        self.requests.fetch_add(count, Relaxed);
    }

    #[inline]
    pub fn has_rate(&self) -> bool {
        self.requests_per_sec.load(Relaxed) != 0
    }

    /// Its quota of requests a second, if it has one.
    pub fn rate_quota(&self) -> Option<u64> {
        Some(self.requests_per_sec.load(Relaxed)).filter(|it| *it != 0)
    }

    /// Holds it to a part of that here, or to all of it again.
    pub fn set_rate_share(&self, per_sec: Option<u64>) {
        self.share_per_sec.store(per_sec.unwrap_or(u64::MAX), Relaxed);
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn cpu_time_us(&self) -> u64 {
        self.cpu_time_ns.load(Relaxed) / 1000
    }

    /// Takes one request from its rate.
    pub fn pass_rate(&self) -> Result<(), Error> {
        let per_sec = self.requests_per_sec.load(Relaxed);
        if per_sec == 0 || self.rate.try_take(1, per_sec.min(self.share_per_sec.load(Relaxed))) {
            return Ok(());
        }
        self.throttled_requests.fetch_add(1, Relaxed);
        Err(Error::over_rate(per_sec))
    }

    /// Whether its suspended requests hold so much that new ones should wait. The other half of its
    /// memory is for those to grow in.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        let asleep = self.asleep_bytes.load(Relaxed);
        let awake = self.memory.held().saturating_sub(asleep);
        awake != 0 && awake >= self.memory.limit().saturating_sub(asleep) / 2
    }
}

impl tenon_dispatch::Account for Account {
    fn id(&self) -> u32 {
        self.id
    }

    fn weight(&self) -> u32 {
        self.weight.load(Relaxed)
    }

    fn is_penalized(&self) -> bool {
        self.kills.is_any_recent()
    }

    fn charge(&self, time: Duration) {
        self.cpu_time_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    fn add_buffered(&self, buffer: Buffer, bytes: i64) {
        self.buffers[buffer as usize].add(bytes);
    }

    /// One that holds nothing may have one frame of any size, unless many have done just that.
    #[inline]
    fn has_room(&self, buffer: Buffer, bytes: usize) -> bool {
        let share = &self.buffers[buffer as usize];
        match share.held() {
            0 if bytes == 0 || !share.commons().is_overrun() => true,
            held => held + bytes as u64 <= share.limit(),
        }
    }

    /// That is enough for a stream's longest transaction, with its longest command on the way.
    fn try_overdraw(&self, bytes: usize, is_overdrawing: bool) -> bool {
        let share = &self.buffers[Buffer::Requests as usize];
        share.held() + bytes as u64 <= share.limit() + 2 * REQUEST_BYTES as u64
            && !share.commons().is_overrun()
            && (is_overdrawing || !self.is_overdrawn.swap(true, Relaxed))
    }

    fn end_overdraft(&self) {
        self.is_overdrawn.store(false, Relaxed);
    }

    fn end_connection(&self) {
        self.connections.add(-1);
    }

    fn are_replies_overrun(&self) -> bool {
        self.buffers[Buffer::Replies as usize].commons().is_overrun()
    }
}

/// Bytes that count against one of an account's buffers until this is dropped.
pub struct Buffered(Arc<Account>, Buffer, usize);

impl Buffered {
    /// Gives none if the account has no room for them.
    pub fn take(account: &Arc<Account>, buffer: Buffer, bytes: usize) -> Option<Self> {
        let has_room = account.buffers[buffer as usize].try_take(bytes as u64);
        has_room.then(|| Self(account.clone(), buffer, bytes))
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        self.0.buffers[self.1 as usize].add(-(self.2 as i64));
    }
}
