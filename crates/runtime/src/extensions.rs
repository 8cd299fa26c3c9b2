//! One tenant's extensions: pushing, listing and removing them, and finding a function by name.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tenon_protocol::control::{ExtensionInfo, FunctionInfo, LogLine, Party, Pushed};
use tenon_protocol::{Error, ErrorKind};
use tenon_sdk::abi;
use tenon_store::engine::{Burst, Published, Turn};
use tenon_store::{Store, Tenant};

use crate::function::{Function, Functions, Unloaded, no_extension};
use crate::library::{Code, Described, Library};
use crate::log::{Log, Paper};
use crate::outside::Outside;
use crate::runtime::digest;
use crate::saved::{Entry, History, Shelf};
use crate::stats::Stats;
use crate::{Kills, Limits, Rate, Runtime, check_name, store_error};

/// How many versions of an extension are kept, besides the present one.
const OTHER_VERSIONS: usize = 4;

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

pub(crate) struct Installed {
    pub extensions: BTreeMap<String, Extension>,
    limits: Limits,
    /// The names that cannot be called, whatever is pushed under them.
    pub disabled: BTreeMap<String, Party>,
}

pub(crate) struct Extension {
    pub history: History,
    pub library: Result<Arc<Library>, Unloaded>,
    /// It lasts from one version to the next.
    pub log: Arc<Log>,
    /// For each function of the present version, from when that is first loaded.
    pub stats: OnceLock<Vec<Arc<Stats>>>,
}

impl Extension {
    fn new(history: History, library: Option<Arc<Library>>, log: Arc<Log>) -> Self {
        Self { history, library: library.ok_or(Unloaded::Dormant), log, stats: OnceLock::new() }
    }

    /// `code` is that of the present version.
    fn info(&self, name: &str, code: Code, disabled_by: Option<Party>) -> ExtensionInfo {
        let describe = |(at, Described { name, signature, doc }): (usize, _)| {
            let mut info = FunctionInfo { name, signature, doc, ..FunctionInfo::default() };
            self.stats.get().and_then(|all| all.get(at)).inspect(|stats| stats.fill(&mut info));
            info
        };
        let is_callable = !matches!(self.library, Err(Unloaded::Disabled(_)));
        let functions =
            code.functions.into_iter().filter(|_| is_callable).enumerate().map(describe).collect();
        let kept_versions = self.history.versions();
        ExtensionInfo {
            name: name.to_owned(),
            version: self.history.present.version,
            kept_versions,
            functions,
            disabled_by,
        }
    }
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

    /// Builds `source` and makes it the extension `name`. Diagnostics and panics cite `file_name`.
    ///
    /// Calls under way finish on the version before, which is then unloaded. If the source is
    /// refused, that version stays.
    pub fn push(&self, name: &str, file_name: &str, source: &str) -> Result<Pushed, Error> {
        self.push_if(name, file_name, source, || Ok(()))
    }

    /// The same, unless `check` fails. It runs after the build, as a part of the change.
    pub fn push_if(
        &self,
        name: &str,
        file_name: &str,
        source: &str,
        check: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Pushed, Error> {
        let Inner { runtime, shelf, outside, .. } = &*self.0;
        check_name("an extension", name)?;
        self.0.installed.lock().check_room_for(name)?;
        let digest = digest(file_name, source);
        let saved =
            shelf.code(&digest)?.and_then(|code| Some((runtime.load(digest, &code).ok()?, code)));
        let (library, code) = saved.map_or_else(|| runtime.build(digest, file_name, source), Ok)?;

        let mut installed = self.0.installed.lock();
        check()?;
        installed.check_room_for(name)?;
        let old = installed.extensions.get(name);
        let latest = old.and_then(|old| old.history.entries().map(|it| it.version).max());
        let present = Entry::new(latest.unwrap_or(0) + 1, digest, &code);
        let mut history =
            old.map_or(History { present, others: Vec::new() }, |old| old.history.with(present));
        let log = old.map_or_else(|| Log::new(&self.0.paper), |old| old.log.clone());
        let was_loaded = old.is_some_and(|old| old.library.is_ok());
        let other_bytes =
            installed.stored_bytes() - old.map_or(0, |old| old.history.stored_bytes());
        // Those that were present longest ago make way, for the quota too.
        history.others.drain(..history.others.len().saturating_sub(OTHER_VERSIONS));
        while let Err(error) = outside.try_set_extensions(other_bytes + history.stored_bytes()) {
            if history.others.is_empty() {
                return Err(store_error(error));
            }
            history.others.remove(0);
        }
        shelf
            .put(name, &history, Some(&code))
            .inspect_err(|_| outside.set_extensions(installed.stored_bytes()))?;
        let (extension, warnings) =
            (Extension::new(history, Some(library), log), code.warnings.clone());
        let info = extension.info(name, code, installed.disabled_by(name));
        let pushed = Pushed { extension: info, warnings };
        installed.extensions.insert(name.to_owned(), extension);
        self.0.publish(&installed);
        drop(installed);
        if !was_loaded {
            self.0.note_loaded(name);
        }
        Ok(pushed)
    }

    /// Puts a kept version back: `version`, or else the lower one that was present last.
    pub fn roll_back(&self, name: &str, version: Option<u64>) -> Result<ExtensionInfo, Error> {
        let mut installed = self.0.installed.lock();
        let disabled_by = installed.disabled_by(name);
        let old =
            installed.extensions.get_mut(name).ok_or_else(|| no_extension(name.as_bytes()))?;
        let present = old.history.present.version;
        let is_wanted =
            |it: &&Entry| version.map_or(it.version < present, |wanted| it.version == wanted);
        let Some(entry) = old.history.entries().filter(is_wanted).last() else {
            let wanted = version.map_or(format!("before {present}"), |it| it.to_string());
            let kept: Vec<_> = old.history.versions().iter().map(u64::to_string).collect();
            let message =
                format!("extension {name:?} has no version {wanted}; it has {}", kept.join(", "));
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let (history, code) = (old.history.with(*entry), self.0.shelf.needed_code(&entry.digest)?);
        self.0.shelf.put(name, &history, None)?;
        *old = Extension::new(history, None, old.log.clone());
        let info = old.info(name, code, disabled_by);
        self.0.publish(&installed);
        Ok(info)
    }

    /// Removes an extension and its log. Calls under way finish, and its records stay.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let mut installed = self.0.installed.lock();
        installed.extensions.get(name).ok_or_else(|| no_extension(name.as_bytes()))?;
        self.0.shelf.remove(name)?;
        installed.extensions.remove(name);
        self.0.publish(&installed);
        Ok(())
    }

    /// Removes every extension.
    pub fn clear(&self) -> Result<(), Error> {
        let mut installed = self.0.installed.lock();
        self.0.shelf.clear()?;
        installed.extensions.clear();
        self.0.publish(&installed);
        Ok(())
    }

    /// Puts in force what the store holds now, after another node's listing has been saved there.
    /// An extension whose present version is the same stays as it is.
    #[doc(hidden)]
    pub fn reload(&self) -> Result<(), Error> {
        let mut installed = self.0.installed.lock();
        let entries = self.0.shelf.entries()?;
        if entries.iter().eq(installed.extensions.iter().map(|(name, it)| (name, &it.history))) {
            return Ok(());
        }
        let version = |history: &History| (history.present.version, history.present.digest);
        let mut old = std::mem::take(&mut installed.extensions);
        for (name, history) in entries {
            let extension = match old.remove(&name) {
                Some(old) if version(&old.history) == version(&history) => {
                    Extension { history, ..old }
                }
                Some(old) => Extension::new(history, None, old.log),
                None => Extension::new(history, None, Log::new(&self.0.paper)),
            };
            installed.extensions.insert(name, extension);
        }
        self.0.publish(&installed);
        Ok(())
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

impl Installed {
    fn disabled_by(&self, name: &str) -> Option<Party> {
        self.disabled.get(name).copied()
    }

    fn stored_bytes(&self) -> u64 {
        self.extensions.values().map(|extension| extension.history.stored_bytes()).sum()
    }

    fn check_room_for(&self, name: &str) -> Result<(), Error> {
        let most = self.limits.extensions;
        if self.extensions.len() < most || self.extensions.contains_key(name) {
            return Ok(());
        }
        let message =
            format!("the tenant's quota on extensions is {most}; remove one, or raise it");
        Err(Error::new(ErrorKind::Limit, message))
    }

    fn functions(&self, owner: &Weak<Inner>, kills: &Arc<Kills>) -> Functions {
        let mut functions = Functions::default();
        for (name, extension) in &self.extensions {
            if let Some(party) = self.disabled_by(name) {
                functions.unloaded.insert(name.clone(), Unloaded::Disabled(party.refusal(name)));
                continue;
            }
            match &extension.library {
                Ok(library) => functions.callable.extend(
                    Function::all_of(name, extension, library, self.limits, (owner, kills))
                        .map(|it| (it.full_name.as_bytes().into(), Arc::new(it))),
                ),
                Err(unloaded) => _ = functions.unloaded.insert(name.clone(), unloaded.clone()),
            }
        }
        functions
    }
}
