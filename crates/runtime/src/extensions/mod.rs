//! One tenant's extensions: opening and listing them, and finding a function by name.

mod changes;
mod installed;
mod loading;
mod outside;
mod oversight;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tenon_protocol::Error;
use tenon_protocol::control::{ExtensionInfo, LogLine};
use tenon_sdk::abi;
use tenon_store::engine::{Burst, Published, Turn};
use tenon_store::{Store, Tenant};

pub(crate) use self::installed::Extension;
use self::installed::Installed;
pub(crate) use self::loading::Named;
use self::outside::Outside;
use crate::function::{Function, Functions, no_extension};
use crate::log::{Log, Paper};
use crate::saved::Shelf;
use crate::{Kills, Limits, Rate, Runtime};

/// The extensions of one tenant of a store. Clones share them, and any thread may use one.
#[derive(Clone)]
pub struct Extensions(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    this: Weak<Self>,
    pub runtime: Runtime,
    pub shelf: Shelf,
    tenant: Tenant,
    pub outside: Outside,
    paper: Arc<Paper>,
    kills: Arc<Kills>,
    /// Locked while a change is being saved, so a worker must not take it.
    pub installed: Mutex<Installed>,
    /// Replaced whole with each change, so that a call sees one version or the other.
    pub functions: Published<Functions>,
}

impl Extensions {
    /// The extensions that `store` holds for `tenant`, which is one of its own. Every change is
    /// committed to `store` before it takes effect. Keep one of these for each tenant.
    ///
    /// Each is loaded by its first call. That needs no `rustc`, unless it was built for another
    /// version of the ABI; such ones are rebuilt in the background. One that then fails to build is
    /// disabled: it lists no functions, and its callers are told why.
    pub fn open(runtime: &Runtime, store: &Store, tenant: &Tenant) -> Result<Self, Error> {
        let shelf = Shelf { store: store.clone(), tenant: tenant.id() };
        let paper = Arc::new(Paper { rate: Rate::default(), memory: runtime.log_memory().join() });
        let entries = shelf.entries()?;
        let extensions = entries.iter().map(|(name, history)| {
            (name.clone(), Extension::new(history.clone(), None, Log::new(&paper)))
        });
        let installed = Installed {
            extensions: extensions.collect(),
            limits: runtime.limits,
            disabled: BTreeMap::new(),
        };
        let outside = Outside::new(tenant, installed.stored_bytes());
        let kills = Arc::default();
        let inner = Arc::new_cyclic(|this| Inner {
            this: this.clone(),
            runtime: runtime.clone(),
            shelf,
            tenant: tenant.clone(),
            outside,
            paper,
            functions: Published::new(installed.functions(this, &kills)),
            kills,
            installed: installed.into(),
        });
        for (name, _) in entries.iter().filter(|(_, it)| it.present.abi_version != abi::VERSION) {
            inner.load_soon(name, Waker::noop());
        }
        Ok(Self(inner))
    }

    /// Every extension, by name.
    pub fn list(&self) -> Result<Vec<ExtensionInfo>, Error> {
        let installed = self.0.installed.lock();
        let describe = |(name, extension): (&String, &Extension)| {
            let code = self.0.shelf.needed_code(&extension.history.present.digest)?;
            Ok(extension.info(name, code, installed.disabled_by(name)))
        };
        installed.extensions.iter().map(describe).collect()
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.installed.lock().extensions.len()
    }

    /// The lines that an extension's log has from the one numbered `from` on, oldest first.
    pub fn logs(&self, name: &str, from: u64) -> Result<Vec<LogLine>, Error> {
        let log = self.0.installed.lock().extensions.get(name).map(|it| it.log.clone());
        Ok(log.ok_or_else(|| no_extension(name.as_bytes()))?.lines(from))
    }

    /// The limits in force. They start as the runtime's.
    pub fn limits(&self) -> Limits {
        self.0.installed.lock().limits
    }

    /// Changes the limits, for the calls that begin from now on.
    pub fn set_limits(&self, limits: Limits) {
        let mut installed = self.0.installed.lock();
        if std::mem::replace(&mut installed.limits, limits) != limits
            && installed.extensions.values().any(|it| it.library.is_ok())
        {
            self.0.publish(&installed);
        }
    }

    /// The calls that were ended at a limit.
    #[inline]
    pub fn kills(&self) -> &Arc<Kills> {
        &self.0.kills
    }

    /// The tenant whose records the functions see.
    #[inline]
    pub fn tenant(&self) -> &Tenant {
        &self.0.tenant
    }

    /// Adds what [`find`](Self::find) needs first to `burst`.
    #[inline(always)]
    pub fn prefetch(&self, burst: &mut Burst) {
        burst.add(&self.0.functions, 1);
    }

    /// Adds what it needs next.
    #[inline(always)]
    pub fn prefetch_table(&self, turn: &Turn, burst: &mut Burst) {
        burst.add(self.0.functions.get(turn), size_of::<Functions>());
    }

    /// The present version of `extension.function`, for a [`Runner`](crate::Runner), if it is loaded.
    #[inline]
    pub fn find<'t>(&'t self, name: &[u8], turn: &'t Turn) -> Option<&'t Arc<Function>> {
        self.0.functions.get(turn).callable.get(name)
    }

    /// The same, or why there is none. If it must be loaded first, `waker` is woken to ask again.
    #[inline]
    pub fn poll_find<'t>(
        &'t self,
        name: &[u8],
        turn: &'t Turn,
        waker: &Waker,
    ) -> Poll<Result<&'t Arc<Function>, Error>> {
        let functions = self.0.functions.get(turn);
        if let Some(function) = functions.callable.get(name) {
            return Poll::Ready(Ok(function));
        }
        let Some((extension, unloaded)) = functions.unloaded(name) else {
            return Poll::Ready(Err(functions.not_found(name)));
        };
        if let Some(refusal) = unloaded.refusal() {
            return Poll::Ready(Err(refusal.clone()));
        }
        self.0.load_soon(extension, waker);
        Poll::Pending
    }
}

impl Inner {
    /// Puts a change in force.
    pub fn publish(&self, installed: &Installed) {
        self.outside.set_extensions(installed.stored_bytes());
        self.functions.replace(installed.functions(&self.this, &self.kills));
    }
}
