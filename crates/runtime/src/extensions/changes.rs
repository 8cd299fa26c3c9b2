//! Pushes, rolls back and removes extensions. Each change is saved, and then put in force.

use tenon_protocol::control::{ExtensionInfo, Pushed};
use tenon_protocol::{Error, ErrorKind};

use super::{Extension, Extensions, Inner};
use crate::function::no_extension;
use crate::log::Log;
use crate::runtime::digest;
use crate::saved::{Entry, History};
use crate::{check_name, store_error};

/// How many versions of an extension are kept, besides the present one.
const OTHER_VERSIONS: usize = 4;

impl Extensions {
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
}
