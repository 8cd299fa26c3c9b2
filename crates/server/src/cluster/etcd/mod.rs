//! etcd as the [`Registry`].
//!
//! ```text
//! PREFIX/map/page/00 .. 64   the map's pages, of which the first is its head
//! PREFIX/map/lease/ID        there for as long as the lease is
//! ```
//!
//! One range has both, so a read sees exactly the leases that had ended at its revision.

mod gateway;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tenon_cluster::{LeaseId, Map, Registry, Soon};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::gateway::CALL_TIME;
pub use self::gateway::Gateway;

/// A watch is begun anew this often, since one that has died may only be silent.
const WATCH_TIME: Duration = Duration::from_secs(30);
/// How often a watch looks whether calls have moved on from its endpoint, and the pause after it ends.
const WATCH_PAUSE: Duration = Duration::from_millis(250);

pub struct Etcd {
    gateway: Arc<Gateway>,
    changed: Arc<Notify>,
    /// None only while it is dropped.
    runtime: Option<Runtime>,
}

/// The gateway leaves out what is zero or empty. Each answer has a header, so an error is none of these.
#[derive(Deserialize)]
struct Answer {
    #[serde(rename = "header")]
    _header: IgnoredAny,
    #[serde(default)]
    kvs: Vec<Pair>,
    #[serde(default)]
    succeeded: bool,
    #[serde(rename = "ID")]
    lease: Option<String>,
    #[serde(rename = "TTL")]
    seconds: Option<String>,
}

#[derive(Deserialize)]
struct Pair {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
struct Streamed {
    result: Answer,
}

impl Etcd {
    pub fn start(gateway: Arc<Gateway>) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("etcd").enable_all().build()?;
        let changed = Arc::<Notify>::default();
        runtime.spawn(watch(gateway.clone(), changed.clone()));
        Ok(Self { gateway, changed, runtime: Some(runtime) })
    }

    async fn call<T>(&self, method: &'static str, request: Value) -> io::Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let runtime = self.runtime.as_ref().expect("the runtime lasts until the drop");
        let gateway = self.gateway.clone();
        runtime.spawn(async move { gateway.call(method, request).await }).await?
    }

    fn page_key(&self, page: usize) -> String {
        encode(format!("{}map/page/{page:02}", self.gateway.prefix))
    }

    fn lease_key(&self, lease: LeaseId) -> String {
        encode(format!("{}map/lease/{:016x}", self.gateway.prefix, lease.0))
    }
}

impl Registry for Etcd {
    fn read(&self) -> Soon<'_, io::Result<Option<Map>>> {
        Box::pin(async move {
            let Answer { kvs, .. } = self.call("kv/range", whole_range(&self.gateway)).await?;
            let find = |key| kvs.iter().find(|pair| pair.key == key);
            let pages = (0..Map::PAGES).filter_map(|page| find(self.page_key(page)));
            let pages = pages.map(|pair| BASE64_STANDARD.decode(&pair.value));
            let pages = pages.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
            if pages.is_empty() {
                return Ok(None);
            }
            let invalid = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
            let mut map = Map::from_pages(&pages).map_err(invalid)?;
            let keys: BTreeSet<_> = kvs.iter().map(|pair| &pair.key).collect();
            for member in map.members.values_mut() {
                member.is_lapsed = !keys.contains(&self.lease_key(member.lease));
            }
            Ok(Some(map))
        })
    }

    fn replace<'a>(&'a self, old: Option<&'a Map>, new: &'a Map) -> Soon<'a, io::Result<bool>> {
        Box::pin(async move {
            let (old, key) = (old.map(Map::to_pages).unwrap_or_default(), self.page_key(0));
            let compare = match old.first() {
                Some(head) => json!({ "key": key, "target": "VALUE", "value": encode(head) }),
                None => json!({ "key": key, "target": "VERSION", "version": "0" }),
            };
            let pages = new.to_pages().into_iter().enumerate();
            let puts: Vec<_> = (pages.filter(|(at, page)| old.get(*at) != Some(page)))
                .map(|(at, page)| json!({ "key": self.page_key(at), "value": encode(page) }))
                .map(|put| json!({ "request_put": put }))
                .collect();
            let request = json!({ "compare": [compare], "success": puts });
            Ok(self.call::<Answer>("kv/txn", request).await?.succeeded)
        })
    }

    fn changed(&self) -> Soon<'_, ()> {
        Box::pin(self.changed.notified())
    }

    fn grant(&self, time: Duration) -> Soon<'_, io::Result<LeaseId>> {
        Box::pin(async move {
            let request = json!({ "TTL": time.as_secs() + u64::from(time.subsec_nanos() > 0) });
            let Answer { lease, .. } = self.call("lease/grant", request).await?;
            let lease = lease.and_then(|id| id.parse().ok()).map(LeaseId);
            let lease = lease.ok_or_else(|| io::Error::other("it has granted no lease"))?;
            let put = json!({ "key": self.lease_key(lease), "lease": lease.0.to_string() });
            self.call::<Answer>("kv/put", put).await.map(|_| lease)
        })
    }

    fn renew(&self, lease: LeaseId) -> Soon<'_, io::Result<bool>> {
        Box::pin(async move {
            let request = json!({ "ID": lease.0.to_string() });
            let Streamed { result } = self.call("lease/keepalive", request).await?;
            Ok(result.seconds.is_some_and(|left| left.parse().is_ok_and(|left: i64| left > 0)))
        })
    }
}

impl Drop for Etcd {
    /// A runtime's own drop waits for its threads, and so panics inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A watch first says that it has begun, which stands for all that was missed before.
async fn watch(gateway: Arc<Gateway>, changed: Arc<Notify>) {
    let request = json!({ "create_request": whole_range(&gateway) });
    loop {
        let opened = timeout(CALL_TIME, gateway.open("watch", &request, WATCH_TIME)).await;
        if let Ok(Ok((turn, mut events))) = opened {
            while gateway.turn() == turn {
                match timeout(WATCH_PAUSE, events.chunk()).await {
                    Ok(Ok(Some(_))) => changed.notify_one(),
                    Ok(_) => break,
                    Err(_) => {}
                }
            }
        }
        tokio::time::sleep(WATCH_PAUSE).await;
    }
}

fn whole_range(Gateway { prefix, .. }: &Gateway) -> Value {
    // `0` is the byte after `/`.
    json!({ "key": encode(format!("{prefix}map/")), "range_end": encode(format!("{prefix}map0")) })
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}
