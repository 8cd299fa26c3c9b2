//! Loads an extension when it is first called, and unloads old ones when too many are loaded.
//! That waits for the disk, or even for `rustc`, so it is done on the runtime's own threads.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use tenon_protocol::{Error, ErrorKind};
use tenon_sdk::abi;

use super::Inner;
use crate::function::Unloaded;
use crate::library::Library;
use crate::saved::Entry;

/// An extension that could not be loaded, through no fault of its own, is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// How many extensions are unloaded at most for one that is loaded. Another tenant or a call may
/// hold a library, so unloading an extension does not always free one.
const UNLOADS_PER_LOAD: usize = 4;

type Loaded = Result<Arc<Library>, Error>;

/// One extension of one tenant. It does not keep the tenant's store open.
#[derive(Clone)]
pub struct Named(Weak<Inner>, String);

impl Inner {
    /// Loads the extension `name`, or finds that it cannot, and then wakes `waker`.
    #[cold]
    pub fn load_soon(self: &Arc<Self>, name: &str, waker: &Waker) {
        let (named, waker) = (Named(Arc::downgrade(self), name.to_owned()), waker.clone());
        self.runtime.loader().run(move || match named.load(Self::load_saved) {
            Err(inner) => inner.runtime.rebuilder().run(move || {
                _ = named.load(Self::rebuild);
                waker.wake();
            }),
            Ok(()) => waker.wake(),
        });
    }

    /// Call it with no lock held.
    pub fn note_loaded(self: &Arc<Self>, name: &str) {
        self.runtime.note_loaded(Named(Arc::downgrade(self), name.to_owned()));
        let oldest = std::iter::from_fn(|| self.runtime.oldest_if_crowded());
        oldest.take(UNLOADS_PER_LOAD).for_each(Named::unload);
    }

    /// Gives `None` if what was saved is of no use here.
    fn load_saved(&self, entry: Entry) -> Option<Loaded> {
        match self.shelf.needed_code(&entry.digest) {
            Ok(code) if code.abi_version != abi::VERSION => None,
            code => Some(code.and_then(|code| self.runtime.load(entry.digest, &code))),
        }
    }

    fn rebuild(&self, entry: Entry) -> Option<Loaded> {
        // Another tenant with the same source may have been first.
        self.load_saved(entry).or_else(|| {
            tracing::info!(tenant = self.shelf.tenant.0, "rebuilding an extension");
            Some(self.shelf.needed_code(&entry.digest).and_then(|old| {
                let (library, code) =
                    self.runtime.build(entry.digest, &old.file_name, &old.source)?;
                self.shelf.replace_code(&entry.digest, &code).map(|()| library)
            }))
        })
    }
}

impl Named {
    /// Gives the tenant back if `make` is not the way.
    fn load(&self, make: fn(&Inner, Entry) -> Option<Loaded>) -> Result<(), Arc<Inner>> {
        let (Some(inner), name) = (self.0.upgrade(), &self.1) else { return Ok(()) };
        let wanted = inner.installed.lock().extensions.get(name).and_then(|extension| {
            let unloaded = extension.library.as_ref().err()?;
            unloaded.refusal().is_none().then_some(extension.history.present)
        });
        let Some(entry) = wanted else { return Ok(()) };
        let Some(made) = make(&inner, entry) else { return Err(inner) };

        let mut installed = inner.installed.lock();
        let extension = installed.extensions.get_mut(name);
        let Some(extension) =
            extension.filter(|it| it.history.present == entry && it.library.is_err())
        else {
            return Ok(());
        };
        let is_loaded = made.is_ok();
        extension.library = made.map_err(|cause| {
            tracing::warn!(tenant = inner.shelf.tenant.0, extension = name, %cause, "cannot load");
            explain(name, &cause)
        });
        if is_loaded && entry.abi_version != abi::VERSION {
            extension.history.present.abi_version = abi::VERSION;
            // After a failure, the next start only looks at it once more.
            _ = inner.shelf.note_rebuilt(name, &entry.digest);
        }
        inner.publish(&installed);
        drop(installed);
        if is_loaded {
            inner.note_loaded(name);
        }
        Ok(())
    }

    fn unload(self) {
        let Some(inner) = self.0.upgrade() else { return };
        let mut installed = inner.installed.lock();
        if let Some(extension) =
            installed.extensions.get_mut(&self.1).filter(|it| it.library.is_ok())
        {
            extension.library = Err(Unloaded::Dormant);
            inner.publish(&installed);
        }
    }
}

fn explain(name: &str, cause: &Error) -> Unloaded {
    let error = |what: &str| {
        Error::new(ErrorKind::Unavailable, format!("extension {name:?} {what}: {cause}"))
    };
    match cause.kind() {
        ErrorKind::Build => Unloaded::Disabled(error(
            "is disabled until it is pushed again, since it no longer builds",
        )),
        _ => Unloaded::Failed(error("cannot be loaded"), Instant::now() + RETRY_AFTER),
    }
}
