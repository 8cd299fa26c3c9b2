//! `tenon ext`: checks, pushes and manages extensions.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, ExtensionInfo, LogLine};
use tenon_runtime::check_name;
use tenon_sandbox_compiler::{Compiler, Error, SOURCE_LIMIT_BYTES, default_cache_dir};

use crate::escape;
use crate::failure::Refused;
use crate::output::{self, Format};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a file as a push would, with no server, and list its functions
    Check {
        #[command(flatten)]
        extension: Named,
    },
    /// Send a file to be built, in place of any extension of the same name
    Push {
        #[command(flatten)]
        extension: Named,
        #[command(flatten)]
        format: Format,
    },
    /// List the extensions and their functions
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Print the newest lines of an extension's log
    Logs {
        /// The extension
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Remove an extension; the records that it wrote stay
    Remove {
        /// The extension
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The extension's source
    file: PathBuf,
    /// The extension's name [default: the file's stem]
    #[arg(long)]
    name: Option<String>,
}

impl Named {
    fn read(self) -> Result<(String, Source)> {
        let source = Source::read(&self.file)?;
        let remedy = if self.name.is_none() { "; rename the file, or give --name" } else { "" };
        let name = self.name.unwrap_or_else(|| source.stem());
        check_name("an extension", &name).map_err(|refusal| anyhow!("{refusal}{remedy}"))?;
        Ok((name, source))
    }
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        match self {
            Self::Check { extension } => extension.read()?.1.check(),
            Self::Push { extension, format } => {
                let (name, source) = extension.read()?;
                let extension = source.push(&target.tenant()?, &name)?;
                format.table(&extension, FUNCTION_TITLES, function_rows(&extension))
            }
            Self::List { format } => {
                let extensions = target.tenant()?.list_extensions()?;
                format.table(
                    &extensions,
                    FUNCTION_TITLES,
                    extensions.iter().flat_map(function_rows),
                )
            }
            Self::Logs { name, format } => {
                let lines = target.tenant()?.extension_logs(&name)?;
                if format.json {
                    return output::print_json(&lines);
                }
                lines.iter().try_for_each(print_log_line)
            }
            Self::Remove { name } => Ok(target.tenant()?.remove_extension(&name)?),
        }
    }
}

/// An extension's source, and the name that diagnostics cite.
pub struct Source {
    pub file_name: String,
    pub text: String,
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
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

    fn stem(&self) -> String {
        Path::new(&self.file_name).file_stem().unwrap_or_default().display().to_string()
    }

    fn check(&self) -> Result<()> {
        // It says what a tenant of a server is not told.
        output::start_log();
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

const FUNCTION_TITLES: [&str; 3] = ["EXTENSION", "VERSION", "FUNCTION"];

fn function_rows(extension: &ExtensionInfo) -> impl Iterator<Item = [String; 3]> {
    extension.functions.iter().map(|function| {
        let function = format!("{}{}", function.name, function.signature);
        [extension.name.clone(), extension.version.to_string(), function]
    })
}

fn print_log_line(LogLine { at_ms, function, text }: &LogLine) -> Result<()> {
    let at = SystemTime::UNIX_EPOCH + Duration::from_millis(*at_ms);
    let at = humantime::format_rfc3339_millis(at);
    output::print(format_args!("{at} {}", escape::line(&format!("{function}: {text}"))))
}
