//! A function that can be called, and the table in which a worker finds it by name.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Instant;

use hashbrown::HashMap;
use tenon_protocol::{Error, ErrorKind};
use tenon_sandbox_compiler::FUNCTION_NAME_BYTES;
use tenon_sdk::abi;
use tenon_store::engine::{Burst, Turn};
use tenon_store::{Table, Tenant};

use crate::error::NAME_BYTES;
use crate::extensions::{Extension, Inner};
use crate::library::Library;
use crate::log::{Lines, Log};
use crate::stats::Stats;
use crate::{Extensions, Kills, Limits, quoted};

/// A function that can be called. It keeps its version of its extension loaded.
pub struct Function {
    pub(crate) entry: abi::Function,
    pub(crate) limits: Limits,
    /// As `extension.function`.
    pub(crate) full_name: String,
    pub(crate) stats: Arc<Stats>,
    pub(crate) log: Arc<Log>,
    pub(crate) kills: Arc<Kills>,
    routing_table: AtomicU32,
    has_written: AtomicBool,
    owner: Weak<Inner>,
    _library: Arc<Library>,
}

impl Function {
    /// The longest that a [`full_name`](Self::full_name) can be.
    pub const FULL_NAME_BYTES: usize = NAME_BYTES + ".".len() + FUNCTION_NAME_BYTES;

    /// Those of the extension `name`, which has this library, in the order of its source.
    pub(crate) fn all_of(
        name: &str,
        extension: &Extension,
        library: &Arc<Library>,
        limits: Limits,
        (owner, kills): (&Weak<Inner>, &Arc<Kills>),
    ) -> impl Iterator<Item = Self> {
        let stats = extension
            .stats
            .get_or_init(|| library.entries.iter().map(|_| Arc::default()).collect());
        library.entries.iter().zip(stats).map(move |((own_name, entry), stats)| Self {
            entry: *entry,
            limits,
            full_name: format!("{name}.{own_name}"),
            stats: stats.clone(),
            log: extension.log.clone(),
            kills: kills.clone(),
            routing_table: AtomicU32::new(0),
            has_written: AtomicBool::new(false),
            owner: owner.clone(),
            _library: library.clone(),
        })
    }

    /// The function that has its name now.
    pub(crate) fn poll_present(
        &self,
        turn: &Turn,
        waker: &Waker,
    ) -> Poll<Result<Arc<Self>, Error>> {
        let name = self.full_name.as_bytes();
        let owner = self.owner.upgrade().ok_or_else(|| Functions::default().not_found(name))?;
        Extensions(owner).poll_find(name, turn, waker).map_ok(Arc::clone)
    }

    /// Its name, as `extension.function`.
    pub fn full_name(&self) -> &str {
        &self.full_name
    }

    pub(crate) fn append_to_log(&self, tenant: &Tenant, lines: Lines) {
        self.log.append(self.name(), tenant.now_ms(), lines, self.limits.log_bytes_per_sec);
    }

    pub(crate) fn name(&self) -> &str {
        self.full_name.split_once('.').map_or(&self.full_name, |(_, name)| name)
    }

    /// The table in which its calls last used their first argument as a key: the one to prefetch.
    #[inline]
    pub fn routing_table(&self) -> Table {
        Table::new(self.routing_table.load(Ordering::Relaxed))
    }

    /// Adds the start of its code to `burst`.
    #[inline(always)]
    pub fn prefetch_code(&self, burst: &mut Burst) {
        let start = self.entry as *const u8;
        (0..2).for_each(|part| burst.add(start.wrapping_add(part * 256), 256));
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
pub struct Functions {
    /// Each under `extension.function`.
    pub callable: HashMap<Box<[u8]>, Arc<Function>>,
    pub unloaded: HashMap<String, Unloaded>,
}

/// Why an extension is not loaded.
#[derive(Clone)]
pub enum Unloaded {
    /// It has not been called for long, or at all.
    Dormant,
    /// Its callers get this error until then, when it is tried again.
    Failed(Error, Instant),
    /// Its callers get this error until it is pushed again, or enabled.
    Disabled(Error),
}

impl Unloaded {
    /// What a caller is told now, unless it is worth loading.
    pub fn refusal(&self) -> Option<&Error> {
        match self {
            Self::Failed(error, until) if Instant::now() < *until => Some(error),
            Self::Disabled(error) => Some(error),
            Self::Dormant | Self::Failed(..) => None,
        }
    }
}

impl Functions {
    /// The extension of `extension.function`, if that is not loaded.
    pub fn unloaded(&self, name: &[u8]) -> Option<(&str, &Unloaded)> {
        let extension = &name[..name.iter().position(|byte| *byte == b'.')?];
        let (extension, unloaded) = self.unloaded.get_key_value(str::from_utf8(extension).ok()?)?;
        Some((extension, unloaded))
    }

    #[cold]
    pub fn not_found(&self, name: &[u8]) -> Error {
        let Some(dot) = name.iter().position(|byte| *byte == b'.') else {
            let message = format!("{} names no function; write EXTENSION.FUNCTION", quoted(name));
            return Error::new(ErrorKind::NotFound, message);
        };
        let siblings = self.callable.iter().filter(|(other, _)| other.starts_with(&name[..=dot]));
        let mut siblings: Vec<_> = siblings.map(|(_, function)| function.name()).collect();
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

pub fn no_extension(name: &[u8]) -> Error {
    let message = format!("there is no extension {}; push it with `tenon ext push`", quoted(name));
    Error::new(ErrorKind::NotFound, message)
}
