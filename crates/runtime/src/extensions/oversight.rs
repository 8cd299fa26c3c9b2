//! What a server's operator needs of a tenant's extensions: to disable them, and to see their
//! sources and their use.

use std::collections::BTreeMap;

use tenon_protocol::control::{FunctionInfo, Party, Source, SourceInfo};
use tenon_protocol::monitor::FunctionUse;
use tenon_protocol::{Error, ErrorKind};
use tenon_store::engine::with_turn;

use crate::Extensions;
use crate::function::no_extension;
use crate::library::Code;
use crate::saved::Entry;

impl Extensions {
    /// Refuses the calls of extensions with these names from now on, and of no others. That is not
    /// saved, and calls under way go on.
    pub fn set_disabled(&self, disabled: &BTreeMap<String, Party>) {
        let mut installed = self.0.installed.lock();
        if installed.disabled != *disabled {
            installed.disabled.clone_from(disabled);
            self.0.publish(&installed);
        }
    }

    /// Waits for a change that is being saved. A push that is still being built runs its
    /// [check](Self::push_if) afterwards.
    pub fn await_change(&self) {
        drop(self.0.installed.lock());
    }

    /// Fails unless there is an extension with this name.
    pub fn check_exists(&self, name: &str) -> Result<(), Error> {
        let exists = self.0.installed.lock().extensions.contains_key(name);
        exists.then_some(()).ok_or_else(|| no_extension(name.as_bytes()))
    }

    /// The present version of each extension, by name, as those of `tenant`.
    pub fn sources(&self, tenant: &str) -> Vec<SourceInfo> {
        let installed = self.0.installed.lock();
        let sources = installed.extensions.iter().map(|(name, extension)| {
            let Entry { version, digest, .. } = extension.history.present;
            SourceInfo { tenant: tenant.to_owned(), name: name.clone(), version, digest }
        });
        sources.collect()
    }

    /// The source with this digest, if it is that of an extension's present version.
    pub fn source(&self, digest: &[u8; 32]) -> Result<Source, Error> {
        let installed = self.0.installed.lock();
        if !installed.extensions.values().any(|it| it.history.present.digest == *digest) {
            return Err(Error::new(ErrorKind::NotFound, "no extension has that source now"));
        }
        let Code { file_name, source, .. } = self.0.shelf.needed_code(digest)?;
        Ok(Source { file_name, text: source })
    }

    /// The loaded functions that have been called, as those of `tenant`. It reads no record.
    pub fn usage(&self, tenant: &str) -> Vec<FunctionUse> {
        with_turn(|turn| {
            let used = self.0.functions.get(turn).callable.values().filter_map(|function| {
                let mut info = FunctionInfo::default();
                function.stats.fill(&mut info);
                let FunctionInfo { calls, errors, cpu_time_us, .. } = info;
                (calls > 0).then(|| {
                    let (tenant, function) = (tenant.to_owned(), function.full_name.clone());
                    FunctionUse { tenant, function, calls, errors, cpu_time_us }
                })
            });
            used.collect()
        })
    }
}
