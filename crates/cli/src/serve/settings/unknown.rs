//! Warns of variables that look meant for Tenon, and that nothing reads.

use std::env;

use clap::{Args, Command};

use super::{Layered, PREFIX, variable};
use crate::text;

/// The known ones are those of the settings `T`, and of any command in `program`.
pub fn warn_of_unknown_variables<T: Args>(program: &Command) {
    let mut known: Vec<_> = Layered::<T>::declaration().get_arguments().map(variable).collect();
    add_variables(program, &mut known);
    let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    for name in names.filter(|name| !known.contains(name)) {
        let upper = name.to_ascii_uppercase();
        let Some(typed) = upper.strip_prefix(PREFIX) else { continue };
        let remedy =
            text::likely_name(typed, known.iter().filter_map(|it| it.strip_prefix(PREFIX)))
                .map_or("`tenon serve --help` lists the settings".into(), |likely| {
                    format!("did you mean {PREFIX}{likely}?")
                });
        tracing::warn!("the variable {name} is not used; {remedy}");
    }
}

fn add_variables(command: &Command, known: &mut Vec<String>) {
    known.extend(command.get_arguments().filter_map(|flag| Some(flag.get_env()?.to_str()?.into())));
    command.get_subcommands().for_each(|command| add_variables(command, known));
}
