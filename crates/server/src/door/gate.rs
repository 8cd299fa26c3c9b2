//! Turns a connection's bytes into batches. What decides whose a command is, and whether it is queued
//! for `EXEC`, is taken here as it is read; its reply goes into the batch, to leave in its turn.

use std::mem;
use std::sync::Arc;

use tenon_dispatch::{Account as _, Intake};
use tenon_protocol::control::{OPERATOR, Token};
use tenon_protocol::{Error, ErrorKind, List, limits};
use tenon_resp::{Class, Command, Parser, Protocol, Refusal, Verb, parse_integer};

use super::client::{Client, Door, Enrolment};
use super::codec::SESSION;
use super::records::{Outcome, is_word};
use super::refuse;
use super::settings::check_name;
use crate::batch::{Batch, Origin};
use crate::peer::Peer;
use crate::service::{Tenon, Work};
use crate::tenants::DEFAULT;

/// A batch ends with the command that brings it to this size.
const BATCH_BYTES: usize = 32 << 10;

const OK: &[u8] = b"+OK\r\n";
const NO_AUTH: &str = "NOAUTH Authentication required.";

pub struct Gate {
    parser: Parser,
    client: Arc<Client>,
    /// While it is signed in.
    enrolment: Option<Enrolment>,
    multi: Option<Multi>,
    has_quit: bool,
}

/// The commands since `MULTI`.
#[derive(Default)]
struct Multi {
    commands: Vec<u8>,
    /// Whether one has been refused.
    is_spoiled: bool,
}

/// The gate while it reads.
struct Reading<'r, 'i> {
    gate: &'r mut Gate,
    service: &'r Tenon,
    peer: &'r mut Peer,
    intake: &'r mut Intake<'i, Tenon>,
    batch: Vec<u8>,
}

impl Gate {
    pub fn new(door: &Arc<Door>, intake: &Intake<Tenon>) -> Self {
        let client = Client::new(door, intake.addresses());
        Self { parser: Parser::default(), client, enrolment: None, multi: None, has_quit: false }
    }

    /// Returns the memory that it needs for what is not whole yet.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        (service, peer): (&Tenon, &mut Peer),
        intake: &mut Intake<Tenon>,
    ) -> Result<usize, Error> {
        let mut reading = Reading { gate: self, service, peer, intake, batch: Vec::new() };
        let outcome = reading.read(bytes);
        reading.end_batch();
        outcome.map(|()| {
            self.parser.awaited_bytes() + self.multi.as_ref().map_or(0, |it| it.commands.len())
        })
    }
}

impl Reading<'_, '_> {
    fn read(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() && !self.gate.has_quit {
            if self.batch.capacity() == 0 {
                self.batch.reserve(bytes.len().min(BATCH_BYTES + 1024) + 64);
            }
            let (start, is_signed_in) = (self.batch.len(), self.gate.enrolment.is_some());
            let verb = match is_signed_in {
                true => {
                    self.gate.parser.parse(&mut bytes, &mut self.batch, limits::REQUEST_BYTES)?
                }
                false => self.parse_for_stranger(&mut bytes)?,
            };
            let Some(class) = verb.map(|verb| verb.spec().class) else { break };
            if !is_signed_in
                || self.gate.multi.is_some()
                || matches!(class, Class::Gate | Class::Own)
            {
                self.intercept(start);
            }
            if self.batch.len() >= BATCH_BYTES {
                self.end_batch();
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn parse_for_stranger(&mut self, bytes: &mut &[u8]) -> Result<Option<Verb>, Error> {
        let before = bytes.len();
        let outcome =
            self.gate.parser.parse(bytes, &mut self.batch, limits::ANONYMOUS_REQUEST_BYTES);
        self.peer.admit_bytes(before - bytes.len())?;
        outcome.map_err(|error| match error.kind() {
            ErrorKind::Limit => Error::new(ErrorKind::Protocol, format!("{error} before AUTH")),
            _ => error,
        })
    }

    fn end_batch(&mut self) {
        if !self.batch.is_empty() {
            let (body, origin) =
                (mem::take(&mut self.batch), Origin::Door(self.gate.client.clone()));
            let (bytes, batch) =
                (body.capacity(), Batch::new(origin, body, self.peer.sessions.clone()));
            self.service.queue(self.peer, (Work::Batch(batch), Some(SESSION), bytes), self.intake);
        }
    }

    /// Takes the command at `start` out of the batch, and puts in what is to come of it.
    #[inline(never)]
    fn intercept(&mut self, start: usize) {
        let encoded = self.batch.split_off(start);
        let command = Command::decode(&mut &encoded[..]);
        let (outcome, verb) = match command.verb {
            Verb::Refused => {
                let (refusal, verb) = command.refusal();
                let is_told =
                    self.gate.enrolment.is_some() || matches!(verb, Some(Verb::Auth | Verb::Reset));
                (Err(if is_told { refusal } else { NO_AUTH.into() }), verb)
            }
            verb => {
                let is_stranger = self.gate.enrolment.is_none();
                (self.take(command, &encoded), is_stranger.then_some(verb))
            }
        };
        let Err(mut refusal) = outcome else { return };
        self.gate
            .multi
            .iter_mut()
            .for_each(|multi| *multi = Multi { commands: Vec::new(), is_spoiled: true });
        if verb == Some(Verb::Exec) {
            let cause = refusal.text().strip_prefix(b"ERR ").unwrap_or(refusal.text());
            refusal = Refusal::of(&[b"EXECABORT Transaction discarded because of: ", cause]);
        }
        let mut reply = Vec::new();
        refuse(&mut Protocol::Two.writer(&mut reply), 0, &refusal);
        if verb == Some(Verb::Exec) { self.end_multi(&reply) } else { self.say(&reply) }
    }

    fn take(&mut self, Command { verb, args, .. }: Command, encoded: &[u8]) -> Outcome {
        let is_signed_in = self.gate.enrolment.is_some();
        match (verb, &mut self.gate.multi) {
            (Verb::Quit, _) => {
                self.say(OK);
                self.end_batch();
                self.gate.has_quit = true;
                self.intake.end();
            }
            (Verb::Reset, _) if is_signed_in => {
                Command::encode(&mut self.batch, Verb::StartOver, &[]);
                self.end_batch();
                self.peer.sign_out(SESSION);
                (self.gate.enrolment, self.gate.multi) = (None, None);
            }
            (Verb::Reset, _) => self.say(b"+RESET\r\n"),
            (Verb::Auth, None) => {
                match args.take(3).collect::<Vec<_>>()[..] {
                    [token] => self.sign_in(DEFAULT.as_bytes(), token)?,
                    [name, token] => self.sign_in(name, token)?,
                    _ => return Err(Refusal::syntax()),
                }
                self.say(OK);
            }
            (Verb::Hello, None) => self.hello(args)?,
            _ if !is_signed_in => return Err(NO_AUTH.into()),
            (Verb::Multi, None) => {
                self.gate.multi = Some(Multi::default());
                self.say(OK);
            }
            (Verb::Exec, None) => return Err("ERR EXEC without MULTI".into()),
            (_, None) => return Err("ERR DISCARD without MULTI".into()),
            (Verb::Discard, _) => self.end_multi(OK),
            (Verb::Exec, Some(Multi { is_spoiled: true, .. })) => {
                self.end_multi(b"-EXECABORT Transaction discarded because of previous errors.\r\n")
            }
            (Verb::Exec, Some(multi)) => {
                Command::encode(&mut self.batch, Verb::Transaction, &[&multi.commands]);
                self.gate.multi = None;
            }
            (_, Some(multi)) => {
                multi.add(verb, encoded)?;
                self.say(b"+QUEUED\r\n");
            }
        }
        Ok(())
    }

    fn say(&mut self, reply: &[u8]) {
        Command::encode(&mut self.batch, Verb::Say, &[reply]);
    }

    fn end_multi(&mut self, reply: &[u8]) {
        self.gate.multi = None;
        let verb = if self.gate.enrolment.is_some() { Verb::SayAndUnwatch } else { Verb::Say };
        Command::encode(&mut self.batch, verb, &[reply]);
    }

    fn hello(&mut self, mut args: List) -> Outcome {
        let (protocol, mut credentials, mut name) = (args.next(), None, None);
        match protocol.map(parse_integer) {
            None | Some(Some(2 | 3)) => {}
            Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
            Some(None) => {
                return Err("ERR Protocol version is not an integer or out of range".into());
            }
        }
        while let Some(word) = args.next() {
            let wrong = || Refusal::quoting("ERR Syntax error in HELLO option '", word, "'");
            match args.next() {
                Some(tenant) if is_word(word, "auth") => {
                    credentials = Some((tenant, args.next().ok_or_else(wrong)?))
                }
                Some(arg) if is_word(word, "setname") => {
                    check_name(arg, b"Client names")?;
                    name = Some(arg);
                }
                _ => return Err(wrong()),
            }
        }
        credentials.map_or(Ok(()), |(tenant, token)| self.sign_in(tenant, token))?;
        if self.gate.enrolment.is_none() {
            return Err("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time".into());
        }
        let args: Vec<_> = [protocol.unwrap_or_default()].into_iter().chain(name).collect();
        Command::encode(&mut self.batch, Verb::Greet, &args);
        Ok(())
    }

    /// After a failure, whoever was signed in still is.
    fn sign_in(&mut self, name: &[u8], token: &[u8]) -> Outcome {
        if name == OPERATOR.as_bytes() {
            return Err("WRONGPASS the operator has no records; sign in as a tenant".into());
        }
        self.end_batch();
        let [name, token] = [name, token].map(String::from_utf8_lossy);
        match self.service.sign_in(self.peer, SESSION, (&name, &Token(token.into())), self.intake) {
            Err(error) if error.kind() == ErrorKind::Unauthorized => {
                return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
            }
            outcome => {
                let tenant_id = outcome?.id();
                if self.gate.enrolment.take().is_some_and(|old| old.tenant_id() != tenant_id) {
                    Command::encode(&mut self.batch, Verb::SayAndUnwatch, &[b""]);
                }
                self.gate.enrolment = Some(Enrolment::new(&self.gate.client, tenant_id));
            }
        }
        Ok(())
    }
}

impl Multi {
    fn add(&mut self, verb: Verb, encoded: &[u8]) -> Outcome {
        if verb == Verb::Watch || matches!(verb.spec().class, Class::Gate | Class::Library) {
            let name = verb.spec().name.as_bytes();
            return Err(Refusal::quoting(
                "ERR Command '",
                name,
                "' not allowed inside a transaction",
            ));
        } else if self.commands.len() + encoded.len() > limits::REQUEST_BYTES {
            let message = format!(
                "a transaction may have {} MiB of commands; split it",
                limits::REQUEST_BYTES >> 20
            );
            return Err(Error::new(ErrorKind::Limit, message).into());
        } else if !self.is_spoiled {
            self.commands.extend_from_slice(encoded);
        }
        Ok(())
    }
}

/// One that has only been slow to sign in is closed without a word, as Redis closes an idle one: its
/// client would take an error for the reply to its `AUTH`.
pub fn end_stream(reason: &Error, has_signed_in: bool, out: &mut Vec<u8>) {
    if has_signed_in || reason.kind() != ErrorKind::Unauthorized {
        Protocol::Two.writer(out).refusal(&reason.into());
    }
}
