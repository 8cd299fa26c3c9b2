//! Lets each flag of a clap declaration come from a variable or a file too.
//!
//! Every value, whatever its source, goes through its flag's own parser. So the declaration is the
//! only list of settings.

mod file;
mod unknown;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Result, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};

pub use self::unknown::warn_of_unknown_variables;
use crate::text;

const PREFIX: &str = "TENON_";

/// The flags of `T` as the command line has them, before the other sources fill the gaps.
pub struct Layered<T>(ArgMatches, PhantomData<T>);

/// One value, and where it was given.
pub struct Setting {
    pub value: OsString,
    pub source: Source,
}

pub enum Source {
    Flag(String),
    Variable(String),
    Line(PathBuf, usize),
}

/// The settings that were given, by their flags' long names.
pub type Given = BTreeMap<String, Setting>;

impl<T: Args> Layered<T> {
    /// A flag beats a variable, which beats the file. A value that is beaten must be right too.
    pub fn resolve(&self, file: Option<&Path>) -> Result<(T, Given)> {
        let command = Self::declaration();
        let flags: Vec<_> = command.get_arguments().collect();
        let in_file = file.map(|path| file::read(path, &flags)).transpose()?.unwrap_or_default();
        let in_variables = flags.iter().filter_map(|&flag| {
            let name = variable(flag);
            Some((flag, Setting { value: env::var_os(&name)?, source: Source::Variable(name) }))
        });
        let on_line = flags.iter().filter_map(|&flag| Some((flag, self.on_command_line(flag)?)));

        let mut given = Given::new();
        for (flag, setting) in in_file.into_iter().chain(in_variables).chain(on_line) {
            setting.check(flag, &command)?;
            given.insert(name(flag).to_owned(), setting);
        }
        let words = given.iter().map(|(name, setting)| setting.as_word(name));
        Ok((T::from_arg_matches(&command.clone().try_get_matches_from(words)?)?, given))
    }

    fn on_command_line(&self, flag: &Arg) -> Option<Setting> {
        let id = flag.get_id().as_str();
        self.0.value_source(id).filter(|source| *source == ValueSource::CommandLine)?;
        let value = self.0.get_raw(id)?.next()?.to_owned();
        Some(Setting { value, source: Source::Flag(name(flag).to_owned()) })
    }

    fn declaration() -> Command {
        T::augment_args(Command::new("settings").no_binary_name(true)).mut_args(for_any_source)
    }
}

impl<T: Args> Args for Layered<T> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::declaration().get_arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T> FromArgMatches for Layered<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

impl Setting {
    fn as_word(&self, name: &str) -> OsString {
        OsString::from_iter([format!("--{name}=").as_ref(), self.value.as_os_str()])
    }

    fn check(&self, flag: &Arg, command: &Command) -> Result<()> {
        let (name, source) = (name(flag), &self.source);
        // Most often a substitution has failed, and the default would be the wrong guess.
        ensure!(!self.value.is_empty(), "{source}: {name} is empty; give a value or leave it out");
        ensure!(
            !(is_path(flag) && is_unexpanded(&self.value)),
            "{source}: only a shell expands ~ and $, and none has here; write the whole path"
        );
        let Err(refusal) = command.clone().try_get_matches_from([self.as_word(name)]) else {
            return Ok(());
        };
        let choices = flag.get_possible_values();
        let choices: Vec<_> =
            choices.iter().filter(|it| !it.is_hide_set()).map(|it| it.get_name()).collect();
        let remedy = match refusal.source() {
            _ if !choices.is_empty() => format!("write one of {}", choices.join(", ")),
            Some(cause) => cause.to_string(),
            None => refusal.kind().to_string(),
        };
        bail!(
            "{source}: {name} cannot be {}; {remedy}",
            text::quoted(&self.value.to_string_lossy())
        )
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(name) => write!(f, "--{name}"),
            Self::Variable(name) => f.write_str(name),
            Self::Line(path, line) => write!(f, "{}, line {line}", path.display()),
        }
    }
}

/// Lets a choice be in any letter case, and a switch take a value, so that it can be turned off.
fn for_any_source(flag: Arg) -> Arg {
    if flag.get_value_parser().type_id() != TypeId::of::<bool>() {
        return flag.ignore_case(true);
    }
    let optional = flag.action(ArgAction::Set).num_args(0..=1).require_equals(true);
    (optional.value_parser(BoolishValueParser::new()).value_name("BOOL"))
        .default_value("false")
        .default_missing_value("true")
        .hide_default_value(true)
        .hide_possible_values(true)
}

fn is_path(flag: &Arg) -> bool {
    matches!(flag.get_value_hint(), ValueHint::AnyPath | ValueHint::DirPath)
}

fn is_unexpanded(path: &OsStr) -> bool {
    matches!(path.as_encoded_bytes(), [b'~' | b'$', ..])
}

fn name(flag: &Arg) -> &str {
    flag.get_long().expect("every setting has a long flag")
}

fn variable(flag: &Arg) -> String {
    PREFIX.to_owned() + &name(flag).to_ascii_uppercase().replace('-', "_")
}
