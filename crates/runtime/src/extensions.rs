//! One tenant's extensions: pushing, listing and removing them, and finding a function by name.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::Poll;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tenon_protocol::control::{ExtensionInfo, LogLine, Pushed};
use tenon_protocol::{Error, ErrorKind, FromValue, IntoArgs, List};
use tenon_sdk::abi;
use tenon_store::engine::{Published, Turn, block_on, with_turn};
use tenon_store::{Store, Table, Tenant};

use crate::frame::KEPT_BYTES;
use crate::library::Library;
use crate::log::Log;
use crate::runtime::digest;
use crate::saved::{Entry, Shelf};
use crate::{Limits, Progress, Runner, Runtime, check_name, quoted, store_error};

/// How many extensions a tenant may have.
const MOST_EXTENSIONS: usize = 256;

/// A function that can be called. It keeps its version of its extension loaded.
pub struct Function {
    pub(crate) entry: abi::Function,
    pub(crate) limits: Limits,
    pub(crate) name: String,
    pub(crate) log: Arc<Log>,
    routing_table: AtomicU32,
    has_written: AtomicBool,
    _library: Arc<Library>,
}

impl Function {
    /// The table in which its calls last used their first argument as a key: the one to prefetch.
    #[inline]
    pub fn routing_table(&self) -> Table {
        Table::new(self.routing_table.load(Ordering::Relaxed))
    }

    /// Whether any of its calls has written, so that a write is worth prefetching for.
    #[inline]
    pub fn has_written(&self) -> bool {
        self.has_written.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn note_write(&self) {
        if !self.has_written() {
            self.has_written.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn note_routing_table(&self, table: Table) {
        if self.routing_table() != table {
            self.routing_table.store(table.number(), Ordering::Relaxed);
        }
    }
}

/// A tenant's functions at one instant.
#[derive(Default)]
struct Functions {
    /// Each under `extension.function`.
    callable: HashMap<Box<[u8]>, Arc<Function>>,
    /// What a caller of each disabled extension is told.
    disabled: HashMap<Box<[u8]>, Error>,
}

struct Extension {
    version: u64,
    /// Or why it is disabled.
    library: Result<Arc<Library>, Error>,
    /// It lasts from one version to the next.
    log: Arc<Log>,
}

/// The extensions of one tenant of a store. Any thread may use them.
pub struct Extensions {
    runtime: Runtime,
    tenant: Tenant,
    shelf: Option<Shelf>,
    /// Locked while a change is being saved, so a worker must not take it.
    installed: Mutex<BTreeMap<String, Extension>>,
    /// Replaced whole with each change, so that a call sees one version or the other.
    functions: Published<Functions>,
}

impl Extensions {
    /// The extensions that `store` holds for `tenant`, which is one of its own. Every change is
    /// committed to `store` before it takes effect. Keep one of these for each tenant.
    ///
    /// It needs no `rustc`, unless an extension was built for another version of the ABI. One that
    /// then fails to build is disabled: it lists no functions, and its callers are told why.
    pub fn open(runtime: &Runtime, store: &Store, tenant: &Tenant) -> Result<Self, Error> {
        let shelf = Shelf { store: store.clone(), tenant: tenant.id() };
        let mut installed = BTreeMap::new();
        for (name, entry) in shelf.entries()? {
            let library = runtime.library(entry.digest, || revive(runtime, &shelf, &name, entry));
            let library = library.map_err(|cause| {
                tracing::warn!(tenant = tenant.id().0, extension = name, ?cause, "disabled");
                let message = format!(
                    "extension {name:?} is disabled until it is pushed again, since it could not be loaded or rebuilt: {cause}"
                );
                Error::new(ErrorKind::Unavailable, message)
            });
            let extension = Extension { version: entry.version, library, log: Arc::default() };
            installed.insert(name, extension);
        }
        let extensions =
            Self { shelf: Some(shelf), installed: installed.into(), ..Self::new(runtime, tenant) };
        extensions.publish(&extensions.installed.lock());
        Ok(extensions)
    }

    /// Starts with none and, unlike [`open`](Self::open), saves none. Their functions will see the
    /// records of `tenant` and no others.
    pub fn new(runtime: &Runtime, tenant: &Tenant) -> Self {
        let (runtime, tenant) = (runtime.clone(), tenant.clone());
        Self {
            runtime,
            tenant,
            shelf: None,
            installed: Mutex::default(),
            functions: Published::new(Functions::default()),
        }
    }

    /// Builds `source` and makes it the extension `name`. Diagnostics and panics cite `file_name`.
    ///
    /// Calls under way finish on the version before, which is then unloaded. If the source is
    /// refused, that version stays.
    pub fn push(&self, name: &str, file_name: &str, source: &str) -> Result<Pushed, Error> {
        check_name("an extension", name)?;
        let digest = digest(file_name, source);
        let library = self.runtime.library(digest, || self.runtime.build(file_name, source))?;
        let mut installed = self.installed.lock();
        let (version, log) = match installed.get(name) {
            Some(old) => (old.version + 1, old.log.clone()),
            None if installed.len() < MOST_EXTENSIONS => (1, Arc::default()),
            None => {
                let message = format!("a tenant may have {MOST_EXTENSIONS} extensions; remove one");
                return Err(Error::new(ErrorKind::Limit, message));
            }
        };
        self.save(|shelf| shelf.put(name, Entry { version, digest }, &library.code))?;
        let warnings = library.code.warnings.clone();
        let extension = Extension { version, library: Ok(library), log };
        let pushed = Pushed { extension: extension.info(name), warnings };
        installed.insert(name.to_owned(), extension);
        self.publish(&installed);
        Ok(pushed)
    }

    /// Removes an extension and its log. Calls under way finish, and its records stay.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let mut installed = self.installed.lock();
        installed.get(name).ok_or_else(|| no_extension(name.as_bytes()))?;
        self.save(|shelf| shelf.remove(name))?;
        installed.remove(name);
        self.publish(&installed);
        Ok(())
    }

    /// Removes every extension.
    pub fn clear(&self) -> Result<(), Error> {
        let mut installed = self.installed.lock();
        self.save(Shelf::clear)?;
        installed.clear();
        self.publish(&installed);
        Ok(())
    }

    /// Every extension, by name.
    pub fn list(&self) -> Vec<ExtensionInfo> {
        self.installed.lock().iter().map(|(name, extension)| extension.info(name)).collect()
    }

    /// The newest lines of an extension's log, oldest first.
    pub fn logs(&self, name: &str) -> Result<Vec<LogLine>, Error> {
        let log = self.installed.lock().get(name).map(|extension| extension.log.clone());
        Ok(log.ok_or_else(|| no_extension(name.as_bytes()))?.lines())
    }

    /// Runs `extension.function` on this thread as one transaction, and returns its result.
    pub fn call<T: FromValue>(&self, function: &str, args: impl IntoArgs) -> Result<T, Error> {
        thread_local! {
            static SPARE: Cell<Option<(Runner, [Vec<u8>; 2])>> = const { Cell::new(None) };
        }
        let (mut runner, [mut encoded, mut out]) = match SPARE.try_with(Cell::take) {
            Ok(Some(spare)) => spare,
            _ => (Runner::new()?, Default::default()),
        };
        args.encode(&mut encoded);
        let (mut suspended, mut seen_epoch) = (None, 0);
        let outcome = block_on(|waker| {
            loop {
                let mut step = |turn: &Turn| match suspended.take() {
                    Some(call) => runner.resume(call, (turn, waker), &mut out),
                    None => match self.find(function.as_bytes(), turn) {
                        Ok(found) => runner.start(
                            (found, &self.tenant),
                            (List::checked(&encoded), None),
                            (turn, waker),
                            &mut out,
                        ),
                        Err(error) => Progress::Ended(Err(error)),
                    },
                };
                let progress;
                (progress, seen_epoch) = with_turn(|turn| (step(turn), turn.take_seen_epoch()));
                match progress {
                    Progress::Ended(outcome) => break Poll::Ready(outcome),
                    Progress::Yielded(call) => suspended = Some(call),
                    Progress::Waiting(call) => {
                        suspended = Some(call);
                        break Poll::Pending;
                    }
                }
            }
        });
        let outcome = self.tenant.wait_for_release(seen_epoch).and(outcome);
        let result = outcome.map_err(store_error).flatten().and_then(|()| T::decode(&out));
        let buffers = [encoded, out].map(|mut buffer| {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
            buffer
        });
        _ = SPARE.try_with(|spare| spare.set(Some((runner, buffers))));
        result
    }

    /// The present version of `extension.function`, for a [`Runner`].
    #[inline]
    pub fn find<'t>(&'t self, name: &[u8], turn: &'t Turn) -> Result<&'t Arc<Function>, Error> {
        let functions = self.functions.get(turn);
        functions.callable.get(name).ok_or_else(|| functions.not_found(name))
    }

    fn save(&self, change: impl FnOnce(&Shelf) -> Result<(), Error>) -> Result<(), Error> {
        self.shelf.as_ref().map_or(Ok(()), change)
    }

    fn publish(&self, installed: &BTreeMap<String, Extension>) {
        let mut functions = Functions::default();
        for (name, Extension { library, log, .. }) in installed {
            let library = match library {
                Ok(library) => library,
                Err(reason) => {
                    functions.disabled.insert(name.as_bytes().into(), reason.clone());
                    continue;
                }
            };
            for (info, entry) in library.code.functions.iter().zip(&library.entries) {
                let function = Function {
                    entry: *entry,
                    limits: self.runtime.limits,
                    name: info.name.clone(),
                    log: log.clone(),
                    routing_table: AtomicU32::new(0),
                    has_written: AtomicBool::new(false),
                    _library: library.clone(),
                };
                let full_name = format!("{name}.{}", info.name);
                functions.callable.insert(full_name.into_bytes().into(), Arc::new(function));
            }
        }
        self.functions.replace(functions);
    }
}

impl Extension {
    fn info(&self, name: &str) -> ExtensionInfo {
        let functions = self.library.iter().flat_map(|it| it.code.functions.clone()).collect();
        ExtensionInfo { name: name.to_owned(), version: self.version, functions }
    }
}

impl Functions {
    #[cold]
    fn not_found(&self, name: &[u8]) -> Error {
        let Some(dot) = name.iter().position(|byte| *byte == b'.') else {
            let message = format!("{} names no function; write EXTENSION.FUNCTION", quoted(name));
            return Error::new(ErrorKind::NotFound, message);
        };
        if let Some(reason) = self.disabled.get(&name[..dot]) {
            return reason.clone();
        }
        let siblings = self.callable.iter().filter(|(other, _)| other.starts_with(&name[..=dot]));
        let mut siblings: Vec<_> = siblings.map(|(_, function)| function.name.as_str()).collect();
        if siblings.is_empty() {
            return no_extension(&name[..dot]);
        }
        siblings.sort_unstable();
        let (extension, function) = (quoted(&name[..dot]), quoted(&name[dot + 1..]));
        let more = if siblings.len() > 20 { ", ..." } else { "" };
        let known = siblings[..siblings.len().min(20)].join(", ");
        let message =
            format!("extension {extension} has no function {function}; it has {known}{more}");
        Error::new(ErrorKind::NotFound, message)
    }
}

/// Loads a saved extension, or builds it again if what was saved is of no use here.
fn revive(runtime: &Runtime, shelf: &Shelf, name: &str, entry: Entry) -> Result<Library, Error> {
    let code = shelf.code(&entry.digest)?;
    if code.abi_version == abi::VERSION
        && let Ok(library) = runtime.load(code.clone())
    {
        return Ok(library);
    }
    tracing::info!(tenant = shelf.tenant.0, extension = name, "rebuilding");
    let library = runtime.build(&code.file_name, &code.source)?;
    if let Err(cause) = shelf.put(name, entry, &library.code) {
        tracing::warn!(%cause, "cannot save a rebuilt extension; the next start builds it again");
    }
    Ok(library)
}

fn no_extension(name: &[u8]) -> Error {
    let message = format!("there is no extension {}; push it with `tenon ext push`", quoted(name));
    Error::new(ErrorKind::NotFound, message)
}
