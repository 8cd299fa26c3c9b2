//! An extension's file: reading it, and having it checked or pushed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, ExtensionInfo};
use tenon_sandbox_compiler::{Compiler, Error, SOURCE_LIMIT_BYTES, default_cache_dir};

use crate::failure::Refused;
use crate::log;
use crate::output::{self, escape};

/// An extension's source, and the name that diagnostics cite.
pub struct Source {
    pub file_name: String,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(SOURCE_LIMIT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            bytes.len() <= SOURCE_LIMIT_BYTES,
            "{shown} is over the limit of {SOURCE_LIMIT_BYTES} bytes for an extension's source"
        );
        let text = String::from_utf8(bytes).map_err(|cause| {
            let valid = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
            let line = valid.split(|byte| *byte == b'\n').count();
            anyhow!("{shown} is not UTF-8 at line {line}; an extension is one Rust source file")
        })?;
        Ok(Self { file_name: path.file_name().unwrap_or_default().display().to_string(), text })
    }

    pub fn stem(&self) -> String {
        Path::new(&self.file_name).file_stem().unwrap_or_default().display().to_string()
    }

    pub fn check(&self) -> Result<()> {
        // It says what a tenant of a server is not told.
        log::start(log::Format::Text, log::Level::Info);
        let compiler = Compiler::new(default_cache_dir()?);
        let artifact = match compiler.build(&self.file_name, &self.text) {
            Err(Error::Refused(diagnostics)) => Err(self.refused(diagnostics))?,
            other => other?,
        };
        self.warn(&artifact.warnings);
        artifact.functions.iter().try_for_each(|function| {
            output::print(escape::line(&format!("{}{}", function.name, function.signature)))
        })
    }

    pub fn push(&self, client: &Client, name: &str) -> Result<ExtensionInfo> {
        let pushed = match client.push(name, &self.file_name, &self.text) {
            Err(error) if error.kind() == ErrorKind::Build => Err(self.refused(error.to_string()))?,
            other => other?,
        };
        self.warn(&pushed.warnings);
        Ok(pushed.extension)
    }

    fn refused(&self, diagnostics: String) -> Refused {
        Refused { file_name: self.file_name.clone(), diagnostics }
    }

    fn warn(&self, warnings: &str) {
        if !warnings.is_empty() {
            let (file_name, block) = (escape::line(&self.file_name), escape::block(warnings));
            output::note(format_args!("{file_name} was built with warnings\n{block}"));
        }
    }
}
