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
use tenon_store::{Table, Tenant};

use crate::frame::KEPT_BYTES;
use crate::library::Library;
use crate::log::Log;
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

/// A tenant's functions at one instant, each under `extension.function`.
#[derive(Default)]
struct Functions(HashMap<Box<[u8]>, Arc<Function>>);

struct Extension {
    version: u64,
    library: Arc<Library>,
    /// It lasts from one version to the next.
    log: Arc<Log>,
}

/// The extensions of one tenant of a store. Any thread may use them.
pub struct Extensions {
    runtime: Runtime,
    tenant: Tenant,
    installed: Mutex<BTreeMap<String, Extension>>,
    /// Replaced whole with each change, so that a call sees one version or the other.
    functions: Published<Functions>,
}

impl Extensions {
    /// Starts with none. Their functions will see the records of `tenant` and no others.
    pub fn new(runtime: &Runtime, tenant: &Tenant) -> Self {
        let (runtime, tenant) = (runtime.clone(), tenant.clone());
        Self {
            runtime,
            tenant,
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
        let library = self.runtime.library(file_name, source)?;
        let mut installed = self.installed.lock();
        let (version, log) = match installed.get(name) {
            Some(old) => (old.version + 1, old.log.clone()),
            None if installed.len() < MOST_EXTENSIONS => (1, Arc::default()),
            None => {
                let message = format!("a tenant may have {MOST_EXTENSIONS} extensions; remove one");
                return Err(Error::new(ErrorKind::Limit, message));
            }
        };
        let extension = Extension { version, library, log };
        let pushed = Pushed {
            extension: extension.info(name),
            warnings: extension.library.warnings.clone(),
        };
        installed.insert(name.to_owned(), extension);
        self.publish(&installed);
        Ok(pushed)
    }

    /// Removes an extension and its log. Calls under way finish, and its records stay.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let mut installed = self.installed.lock();
        installed.remove(name).ok_or_else(|| no_extension(name.as_bytes()))?;
        self.publish(&installed);
        Ok(())
    }

    /// Removes every extension.
    pub fn clear(&self) {
        let mut installed = self.installed.lock();
        installed.clear();
        self.publish(&installed);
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
        let mut suspended = None;
        let outcome = block_on(|waker| {
            loop {
                let progress = with_turn(|turn| match suspended.take() {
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
                });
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
        functions.0.get(name).ok_or_else(|| functions.not_found(name))
    }

    fn publish(&self, installed: &BTreeMap<String, Extension>) {
        let mut functions = Functions::default();
        for (name, Extension { library, log, .. }) in installed {
            for (info, entry) in &library.functions {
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
                functions.0.insert(full_name.into_bytes().into(), Arc::new(function));
            }
        }
        self.functions.replace(functions);
    }
}

impl Extension {
    fn info(&self, name: &str) -> ExtensionInfo {
        let functions = self.library.functions.iter().map(|(info, _)| info.clone()).collect();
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
        let siblings = self.0.iter().filter(|(other, _)| other.starts_with(&name[..=dot]));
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

fn no_extension(name: &[u8]) -> Error {
    let message = format!("there is no extension {}; push it with `tenon ext push`", quoted(name));
    Error::new(ErrorKind::NotFound, message)
}
