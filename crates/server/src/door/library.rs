//! `FUNCTION`'s subcommands. Redis's libraries are Tenon's extensions, and control threads manage them.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use tenon_dispatch::{Buffer, Next};
use tenon_protocol::control::{self, ExtensionInfo};
use tenon_protocol::{Error, List};
use tenon_resp::{Command, Glob, Protocol, Refusal, Verb, Writer};

use super::client::Door;
use super::records::{Outcome, is_word, leading};
use super::tables::check_flush_mode;
use crate::control::{Chore, Control, check_command_size, too_many_replies};
use crate::tenants::{Buffered, Grant, Identity};
use crate::transact::check_size;

/// It counts against its tenant until a worker takes it.
type Reply = (Vec<u8>, Option<Buffered>);

/// Where a control thread leaves its reply, and whom it wakes then.
pub struct Errand {
    state: Mutex<(Option<Reply>, Option<Waker>)>,
    pub memory_bytes: usize,
}

impl Errand {
    pub fn poll(&self, waker: &Waker, out: &mut Vec<u8>) -> Next {
        let (reply, waiter) = &mut *self.state.lock();
        *waiter = Some(waker.clone());
        reply.take().map_or(Next::Wait, |(reply, _)| {
            out.extend_from_slice(&reply);
            Next::Done
        })
    }
}

pub fn submit(
    encoded: &[u8],
    protocol: Protocol,
    (door, grant): (&Door, &Arc<Grant>),
) -> Result<Arc<Errand>, Error> {
    check_command_size(encoded.len())?;
    let errand = Arc::new(Errand { state: Mutex::default(), memory_bytes: encoded.len() });
    let (own, encoded, asker) = (errand.clone(), encoded.to_vec(), grant.clone());
    let builds = Command::decode(&mut &encoded[..]).verb == Verb::FunctionLoad;
    let chore: Chore = Box::new(move |control| {
        let mut out = Vec::new();
        let command = Command::decode(&mut &encoded[..]);
        let outcome = carry_out(command, (control, &asker), &mut protocol.writer(&mut out));
        let memory = outcome.and_then(|()| {
            match Buffered::take(&asker.account, Buffer::Replies, out.len()) {
                None if command.verb == Verb::FunctionList => Err(too_many_replies().into()),
                memory => Ok(memory),
            }
        });
        if let Err(refusal) = &memory {
            out = Vec::new();
            protocol.writer(&mut out).refusal(refusal);
        }
        let (_, waiter) =
            std::mem::replace(&mut *own.state.lock(), (Some((out, memory.ok().flatten())), None));
        waiter.into_iter().for_each(Waker::wake);
    });
    door.queues.submit_chore(grant, builds, chore).map(|()| errand)
}

fn carry_out(
    Command { verb, mut args, .. }: Command,
    (control, grant): (&Control, &Arc<Grant>),
    reply: &mut Writer,
) -> Outcome {
    grant.check()?;
    let subcommand = args.next().unwrap_or_default();
    match verb {
        Verb::FunctionLoad => reply.bytes(load(args, control, grant)?),
        Verb::FunctionList => list(args, grant, reply)?,
        Verb::FunctionDelete => {
            let name = String::from_utf8_lossy(leading::<1>(args)[0]);
            grant.extensions.check_exists(&name).map_err(|_| "ERR Library not found")?;
            remove(control, grant, &name)?;
            reply.ok();
        }
        _ if args.count() > 1 => {
            let before = "ERR unknown subcommand or wrong number of arguments for '";
            return Err(Refusal::quoting(before, subcommand, "'. Try FUNCTION HELP."));
        }
        _ => {
            check_flush_mode(args).ok_or("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")?;
            grant.extensions.list()?.iter().try_for_each(|it| remove(control, grant, &it.name))?;
            reply.ok();
        }
    }
    Ok(())
}

fn load<'a>(args: List<'a>, control: &Control, grant: &Arc<Grant>) -> Outcome<&'a str> {
    let (options, code) = (args.take(args.count() - 1), args.last().unwrap_or_default());
    if let Some(other) = options.clone().find(|option| !is_word(option, "replace")) {
        return Err(Refusal::quoting("ERR Unknown option given: ", other, ""));
    }
    let (name, source) = split_header(code)?;
    if options.count() == 0 && grant.extensions.check_exists(name).is_ok() {
        return Err(Refusal::quoting("ERR Library '", name.as_bytes(), "' already exists"));
    }
    let file_name = format!("{name}.rs");
    let push = control::Command::Push { name: name.into(), file_name, source: source.into() };
    control.route(&Identity::Tenant(grant.clone()), push)?;
    Ok(name)
}

fn remove(control: &Control, grant: &Arc<Grant>, name: &str) -> Result<(), Error> {
    let remove = control::Command::RemoveExtension { name: name.into() };
    control.route(&Identity::Tenant(grant.clone()), remove).map(drop)
}

/// Returns the name in the first line, and the source with that line empty, so that the compiler
/// counts lines as the author does.
fn split_header(code: &[u8]) -> Outcome<(&str, &str)> {
    let remedy = "; the first line must be `#!rust name=NAME`";
    let code = str::from_utf8(code).map_err(|_| "ERR the source is not UTF-8; save it as that")?;
    let code = code.trim_start_matches('\u{feff}');
    let (header, source) = code.split_at(code.find('\n').unwrap_or(code.len()));
    let missing = || Refusal::quoting("ERR Missing library metadata", b"", remedy);
    let (mut words, mut name) =
        (header.strip_prefix("#!").ok_or_else(missing)?.split_whitespace(), None);
    match words.next().unwrap_or_default() {
        engine if engine.eq_ignore_ascii_case("rust") => {}
        engine => {
            return Err(Refusal::quoting(
                "ERR Engine '",
                engine.as_bytes(),
                &format!("' not found{remedy}"),
            ));
        }
    }
    for word in words {
        match word.split_once('=') {
            Some((key, value)) if key.eq_ignore_ascii_case("name") && name.is_none() => {
                name = Some(value)
            }
            _ => {
                return Err(Refusal::quoting(
                    "ERR Invalid metadata value given: ",
                    word.as_bytes(),
                    "",
                ));
            }
        }
    }
    Ok((name.ok_or("ERR Library name was not given")?, source))
}

fn list(mut args: List, grant: &Grant, reply: &mut Writer) -> Outcome {
    let (mut has_code, mut glob) = (false, None);
    while let Some(word) = args.next() {
        if is_word(word, "withcode") && !has_code {
            has_code = true;
        } else if is_word(word, "libraryname") && glob.is_none() {
            let pattern = args.next().ok_or("ERR library name argument was not given")?;
            glob = Some(Glob::new(&pattern.to_ascii_lowercase())?);
        } else {
            return Err(Refusal::quoting("ERR Unknown argument ", word, ""));
        }
    }
    let (mut extensions, sources) =
        (grant.extensions.list()?, grant.extensions.sources(&grant.name));
    extensions.retain(|it| {
        glob.as_ref().is_none_or(|glob| glob.matches(it.name.to_lowercase().as_bytes()))
    });
    reply.array(extensions.len());
    for ExtensionInfo { name, functions, .. } in &extensions {
        reply.map(3 + usize::from(has_code));
        ["library_name", name, "engine", "RUST", "functions"].iter().for_each(|it| reply.bytes(it));
        reply.array(functions.len());
        for function in functions {
            reply.map(3);
            ["name", &format!("{name}.{}", function.name), "description"]
                .iter()
                .for_each(|it| reply.bytes(it));
            reply.optional(Some(function.doc.as_bytes()).filter(|doc| !doc.is_empty()));
            reply.bytes("flags");
            reply.set(0);
        }
        if has_code {
            let digest = sources.iter().find(|it| it.name == *name).map(|it| it.digest);
            let source = grant.extensions.source(&digest.unwrap_or_default())?.text;
            reply.bytes("library_code");
            reply.bytes(format!(
                "#!rust name={name}\n{}",
                source.strip_prefix('\n').unwrap_or(&source)
            ));
            check_size(reply.out.len())?;
        }
    }
    Ok(())
}
