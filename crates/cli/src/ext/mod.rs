//! `tenon ext`: checks, pushes and manages extensions.

mod project;
mod rebuild;
mod source;

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, ExtensionInfo, FunctionInfo, LogLine};
use tenon_runtime::check_name;

use self::project::New;
pub use self::source::Source;
use crate::failure;
use crate::output::{self, Format, escape, times};
use crate::target::Target;

/// How often a watched file is read, and a followed log is asked for.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a cargo project for an extension, with a first function and its test
    New(New),
    /// Build a file as a push would, with no server, and list its functions
    Check {
        #[command(flatten)]
        extension: Named,
    },
    /// Send a file to be built, in place of any extension of the same name
    Push {
        #[command(flatten)]
        extension: Named,
        /// Push it again whenever it is saved, until interrupted
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List the extensions, and what their functions' calls have come to
    List {
        /// As the operator: the tenant that has them
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Print the newest lines of an extension's log
    Logs {
        /// The extension
        name: String,
        /// Go on printing lines as they come, until interrupted; with --json, one object a line
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Put an earlier version of an extension back; five are kept
    Rollback {
        /// The extension
        name: String,
        /// The version [default: the one before the present]
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
    /// Remove an extension; the records that it wrote stay
    Remove {
        /// The extension
        name: String,
    },
    /// Refuse an extension's calls and end those under way, until it is enabled
    Disable(Owned),
    /// Undo `disable`; what the operator has disabled, only the operator can enable
    Enable(Owned),
    /// Before an upgrade, run this with the new binary: it builds every tenant's extensions from the
    /// running server, lists those that it refuses, and changes nothing
    Rebuild {
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Owned {
    /// The extension
    name: String,
    /// As the operator: the tenant that has it
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
}

impl Owned {
    fn connect(&self, target: &Target) -> Result<Client> {
        if self.tenant.is_some() { target.operator() } else { target.tenant() }
    }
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
    fn read(&self) -> Result<(String, Source)> {
        let source = Source::read(&self.file)?;
        let remedy = if self.name.is_none() { "; rename the file, or give --name" } else { "" };
        let name = self.name.clone().unwrap_or_else(|| source.stem());
        check_name("an extension", &name).map_err(|refusal| anyhow!("{refusal}{remedy}"))?;
        Ok((name, source))
    }

    fn push(&self, client: &Client, format: &Format) -> Result<()> {
        let (name, source) = self.read()?;
        print_functions(format, &source.push(client, &name)?)
    }

    /// It reads the file by its name each time, so it follows an editor that saves by renaming.
    fn watch(&self, client: &Client, format: &Format) -> Result<()> {
        let read =
            || Source::read(&self.file).map(|source| source.text).map_err(|it| it.to_string());
        let (mut pushed, mut seen) = (None, read());
        output::note(format_args!(
            "watching {}; Ctrl-C stops",
            escape::line(&self.file.to_string_lossy())
        ));
        loop {
            thread::sleep(LOOK_AGAIN);
            // Two reads that agree have not caught a save halfway.
            if std::mem::replace(&mut seen, read()) == seen && pushed.as_ref() != Some(&seen) {
                pushed = Some(seen.clone());
                let Err(error) = self.push(client, format) else { continue };
                failure::report(&error);
                let kind = error.downcast_ref().map(tenon_client::Error::kind);
                if matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)) {
                    pushed = None;
                    thread::sleep(10 * LOOK_AGAIN);
                }
            }
        }
    }
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        match self {
            Self::Check { extension } => extension.read()?.1.check(),
            Self::New(new) => new.run(),
            Self::Push { extension, watch, format } => {
                extension.read()?;
                let client = target.tenant()?;
                if watch {
                    extension.watch(&client, &format)
                } else {
                    extension.push(&client, &format)
                }
            }
            Self::List { tenant, format } => {
                let extensions = match tenant {
                    Some(tenant) => target.operator()?.list_extensions_of(&tenant)?,
                    None => target.tenant()?.list_extensions()?,
                };
                let titles = ["EXTENSION", "VERSION", "FUNCTION", "CALLS", "ERRORS", "CPU", "DOC"];
                format.table(&extensions, titles, extensions.iter().flat_map(usage_rows))
            }
            Self::Logs { name, follow: true, format } => follow(&target.tenant()?, &name, &format),
            Self::Logs { name, format, .. } => {
                let lines = target.tenant()?.extension_logs(&name)?;
                if format.json {
                    output::print_json(&lines)
                } else {
                    lines.iter().try_for_each(print_log_line)
                }
            }
            Self::Rollback { name, to, format } => {
                print_functions(&format, &target.tenant()?.roll_back_extension(&name, to)?)
            }
            Self::Remove { name } => Ok(target.tenant()?.remove_extension(&name)?),
            Self::Disable(it) => {
                Ok(it.connect(target)?.disable_extension(it.tenant.as_deref(), &it.name)?)
            }
            Self::Enable(it) => {
                Ok(it.connect(target)?.enable_extension(it.tenant.as_deref(), &it.name)?)
            }
            Self::Rebuild { format } => rebuild::run(target, &format),
        }
    }
}

fn follow(client: &Client, name: &str, format: &Format) -> Result<()> {
    let mut last: Option<LogLine> = None;
    loop {
        let mut lines = match client
            .extension_logs_from(name, last.as_ref().map_or(0, |it| it.number))
        {
            // The server may be restarting.
            Err(error) if error.kind() == ErrorKind::Unavailable && last.is_some() => Vec::new(),
            // Its log has begun anew, with lower numbers.
            Ok(lines) if lines.is_empty() && last.take().is_some() => continue,
            lines => lines?,
        };
        lines.retain(|line| last.as_ref().is_none_or(|last| line.number > last.number));
        for line in lines {
            if let Some(missed) =
                last.as_ref().map(|last| line.number - last.number - 1).filter(|it| *it > 0)
            {
                output::note(format_args!("[{missed} lines came and went too quickly]"));
            }
            match format.json {
                true => output::print(escape::json(&serde_json::to_string(&line)?))?,
                false => print_log_line(&line)?,
            }
            last = Some(line);
        }
        thread::sleep(LOOK_AGAIN);
    }
}

fn print_functions(format: &Format, extension: &ExtensionInfo) -> Result<()> {
    let rows = usage_rows(extension)
        .into_iter()
        .map(|[name, version, function, ..]| [name, version, function]);
    format.table(extension, ["EXTENSION", "VERSION", "FUNCTION"], rows)
}

fn usage_rows(extension: &ExtensionInfo) -> Vec<[String; 7]> {
    let row = |FunctionInfo { name, signature, doc, calls, errors, cpu_time_us }: &FunctionInfo| {
        let (function, cpu) =
            (format!("{name}{signature}"), format!("{:.1?}", Duration::from_micros(*cpu_time_us)));
        [
            extension.name.clone(),
            extension.version.to_string(),
            function,
            calls.to_string(),
            errors.to_string(),
            cpu,
            doc.clone(),
        ]
    };
    let name =
        extension.disabled_by.map_or("(disabled)".into(), |by| format!("(disabled by {by})"));
    let disabled = FunctionInfo { name, ..FunctionInfo::default() };
    let is_disabled = extension.functions.is_empty() || extension.disabled_by.is_some();
    extension.functions.iter().chain(is_disabled.then_some(&disabled)).map(row).collect()
}

fn print_log_line(LogLine { at_ms, function, text, .. }: &LogLine) -> Result<()> {
    let at = times::date(*at_ms);
    output::print(format_args!("{at} {}", escape::line(&format!("{function}: {text}"))))
}
