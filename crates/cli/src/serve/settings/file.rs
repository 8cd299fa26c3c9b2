//! Reads a TOML file as values for flags, each with its line.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Arg;
use toml::de::{DeTable, DeValue};

use super::{Setting, Source, is_path, is_unexpanded, name};
use crate::decode::Decoded;
use crate::text;

const FILE_BYTES: usize = 1 << 20;

/// Returns the settings in the order written.
pub fn read<'a>(path: &Path, flags: &[&'a Arg]) -> Result<Vec<(&'a Arg, Setting)>> {
    let (shown, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| Decoded::new(file).take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() <= FILE_BYTES, "{shown} is over the limit of 1 MiB for a config file");
    let line = |offset: usize| bytes[..offset].split(|byte| *byte == b'\n').count();
    let at = |offset| Source::Line(path.to_owned(), line(offset));

    let text = str::from_utf8(&bytes).map_err(|cause| {
        anyhow!(
            "{}: this is not UTF-8, or it is broken UTF-16; save the file as UTF-8",
            at(cause.valid_up_to())
        )
    })?;
    let table = DeTable::parse(text).map_err(|error| {
        let (source, cause) = (at(error.span().unwrap_or_default().start), error.message());
        anyhow!("{source}: {cause}; the file is TOML, with lines such as memory = \"512MiB\"")
    })?;

    let mut settings: Vec<(&Arg, Setting)> = Vec::new();
    for (key, value) in table.get_ref() {
        let source = at(key.span().start);
        let (flag, value) = setting(key.get_ref(), value.get_ref(), flags, path)
            .with_context(|| source.to_string())?;
        if let Some((_, earlier)) = settings.iter().find(|(earlier, _)| *earlier == flag) {
            bail!("{source}: {} is set at {} too; keep one", name(flag), earlier.source);
        }
        settings.push((flag, Setting { value, source }));
    }
    Ok(settings)
}

/// The flag that `key` names, and `value` as it would be typed after that flag.
fn setting<'a>(
    key: &str,
    value: &DeValue,
    flags: &[&'a Arg],
    path: &Path,
) -> Result<(&'a Arg, OsString)> {
    let quoted = text::quoted(key);
    ensure!(
        !value.is_table(),
        "{quoted} is a section, and the file has none; write each setting by its flag's name, \
         such as tls-cert = \"cert.pem\""
    );
    let Some(&flag) = flags.iter().find(|flag| text::is_same_name(key, name(flag))) else {
        match text::likely_name(key, flags.iter().map(|flag| name(flag))) {
            Some(likely) => bail!("there is no setting {quoted}; did you mean \"{likely}\"?"),
            None => bail!("there is no setting {quoted}; `tenon serve --help` lists them"),
        }
    };
    let typed = match value {
        DeValue::String(text) => text.to_string(),
        _ if is_path(flag) => bail!("{quoted} takes a path, in quotes"),
        DeValue::Boolean(value) => value.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        other => bail!("{quoted} takes one text, number or boolean, and no {}", other.type_str()),
    };
    // What is left as it was typed is refused later, if it is wrong.
    let is_as_typed = !is_path(flag)
        || typed.is_empty()
        || tenon_tier::is_url(&typed)
        || is_unexpanded(typed.as_ref());
    Ok((flag, if is_as_typed { typed.into() } else { path.with_file_name(typed).into() }))
}
