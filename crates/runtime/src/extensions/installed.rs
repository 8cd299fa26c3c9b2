//! The extensions that a tenant has now, from which its table of functions is made.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use tenon_protocol::control::{ExtensionInfo, FunctionInfo, Party};
use tenon_protocol::{Error, ErrorKind};

use super::Inner;
use crate::function::{Function, Functions, Unloaded};
use crate::library::{Code, Described, Library};
use crate::log::Log;
use crate::saved::History;
use crate::stats::Stats;
use crate::{Kills, Limits};

pub(crate) struct Installed {
    pub extensions: BTreeMap<String, Extension>,
    pub limits: Limits,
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
    pub fn new(history: History, library: Option<Arc<Library>>, log: Arc<Log>) -> Self {
        Self { history, library: library.ok_or(Unloaded::Dormant), log, stats: OnceLock::new() }
    }

    /// `code` is that of the present version.
    pub fn info(&self, name: &str, code: Code, disabled_by: Option<Party>) -> ExtensionInfo {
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

impl Installed {
    pub fn disabled_by(&self, name: &str) -> Option<Party> {
        self.disabled.get(name).copied()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.extensions.values().map(|extension| extension.history.stored_bytes()).sum()
    }

    pub fn check_room_for(&self, name: &str) -> Result<(), Error> {
        let most = self.limits.extensions;
        if self.extensions.len() < most || self.extensions.contains_key(name) {
            return Ok(());
        }
        let message =
            format!("the tenant's quota on extensions is {most}; remove one, or raise it");
        Err(Error::new(ErrorKind::Limit, message))
    }

    pub fn functions(&self, owner: &Weak<Inner>, kills: &Arc<Kills>) -> Functions {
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
