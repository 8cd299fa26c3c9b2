//! Tells the request path what each command is about, and starts those that have no native twin.

use std::mem;
use std::sync::Arc;

use tenon_protocol::{Error, Session};
use tenon_resp::{Class, Command, Protocol, Verb};
use tenon_store::engine::{Abort, Clearing, Key};
use tenon_store::{Expiry, Table};

use super::client::Client;
use super::counters::increment_alone;
use super::records::{Outcome, Records, leading, refusal};
use super::sequence::Sequence;
use super::{Ongoing, call, library, refuse, tables};
use crate::codec::{Aim, Codec, Form, Intent, Put};
use crate::operation::{Executor, Unfinished};
use crate::tenants::Grant;

/// The one under which a connection of the door signs in.
pub const SESSION: Session = Session(0);

/// A connection's settings, which hold until a command that aims at them.
#[derive(Clone, Copy)]
pub struct Resp<'c> {
    client: &'c Arc<Client>,
    table: Table,
    protocol: Protocol,
}

impl<'c> Resp<'c> {
    #[inline]
    pub fn of(client: &'c Arc<Client>) -> Self {
        let settings = client.settings.lock();
        Self { client, table: settings.table, protocol: settings.protocol }
    }

    /// Makes one attempt at a command on records, which nearly always is the last.
    #[inline(always)]
    fn attempt(
        self,
        executor: &mut Executor,
        grant: &Grant,
        (command, first_key): (Command, Option<Key>),
        out: &mut Vec<u8>,
    ) -> Option<Outcome> {
        let (tenant, turn, txn, reply) =
            (&grant.tenant, executor.turn, &mut *executor.txn, self.protocol.writer(out));
        txn.begin(tenant, executor.waker).is_ready().then_some(())?;
        let now_ms = &mut None;
        let outcome = Records { tenant, txn, turn, table: self.table, now_ms, first_key, reply }
            .apply(command);
        let ended = match outcome {
            Ok(()) => txn.commit(tenant, turn).map(drop),
            Err(_) => txn.abort(tenant, turn),
        };
        match ended {
            Ok(()) => Some(outcome),
            Err(Abort::Failed(error)) => Some(Err(refusal(error))),
            Err(Abort::Retry) => None,
        }
    }

    /// Runs any other command, or returns what will.
    #[inline(never)]
    fn begin(
        self,
        executor: &Executor,
        grant: &Arc<Grant>,
        encoded: &[u8],
        out: &mut Vec<u8>,
    ) -> Outcome<Option<Ongoing>> {
        let (command, client) = (Command::decode(&mut { encoded }), self.client);
        let alone = || Ongoing::Sequence(Sequence::alone(client, encoded, Default::default()));
        Ok(Some(match (command.verb, command.verb.spec().class) {
            (Verb::Transaction, _) => {
                let exec = Sequence::exec(client, leading::<1>(command.args)[0]);
                executor.check_serving()?;
                grant.account.pass_rate()?;
                Ongoing::Sequence(exec)
            }
            (Verb::DbSize, _) if !tables::is_small(&grant.tenant, executor.turn) => {
                Ongoing::Count(self.table)
            }
            (Verb::FlushDb | Verb::FlushAll, _) => Ongoing::Clearing(Clearing::new(
                &grant.tenant,
                tables::to_flush(command, self.table)?,
            )),
            (Verb::Watch, _) | (_, Class::Table | Class::Call) => alone(),
            (_, Class::Library) => {
                Ongoing::Errand(library::submit(encoded, self.protocol, (&client.door, grant))?)
            }
            _ => {
                // `CLIENT LIST` takes the locks of others, so it must not hold its own.
                let mut settings = client.settings.lock().clone();
                settings.apply(command, (client, grant, executor.turn), out)?;
                *client.settings.lock() = settings;
                return Ok(None);
            }
        }))
    }
}

impl Codec for Resp<'_> {
    #[inline(always)]
    fn decode<'a>(self, batch: &mut &'a [u8]) -> Result<Intent<'a>, Error> {
        let (command, table) = (Command::decode(batch), self.table);
        let (mut rest, mut may_be_long) = (command.args, false);
        let first = rest.next().unwrap_or_default();
        let aim = match command.verb {
            Verb::Get => Aim::Get(table, first),
            Verb::Set => match (rest.next(), rest.next()) {
                (Some(value), None) => {
                    Aim::Put(table, first, Put { value, expiry: Expiry::Never, if_version: None })
                }
                _ => Aim::Write(table, first),
            },
            Verb::Fcall | Verb::FcallRo | Verb::FcallOnce => {
                call::calling(command).map_or(Aim::Other, Aim::Call)
            }
            Verb::Incr | Verb::Decr | Verb::IncrBy | Verb::DecrBy | Verb::SetEx | Verb::Del => {
                Aim::Write(table, first)
            }
            Verb::Say => Aim::Say(first),
            Verb::Mget | Verb::Ping => Aim::Other,
            verb => {
                may_be_long = true;
                match (verb, verb.spec().class) {
                    (Verb::Select | Verb::Greet | Verb::StartOver | Verb::Transaction, _) => {
                        Aim::Settings
                    }
                    (_, Class::Read) => Aim::Read(table, first),
                    (_, Class::Write) => Aim::Write(table, first),
                    _ => Aim::Other,
                }
            }
        };
        Ok(Intent { form: Form::Door(self.protocol), session: SESSION, aim, may_be_long })
    }

    /// The commands behind a refused `SELECT` would go to the wrong table. `EXEC` is rated once it has
    /// ended its watches.
    fn is_rated(self, mut encoded: &[u8]) -> bool {
        let verb = Command::decode(&mut encoded).verb;
        let frees = matches!(verb, Verb::Del | Verb::Unlink | Verb::FlushDb | Verb::FlushAll);
        !frees
            && !matches!(verb, Verb::Select | Verb::Unwatch | Verb::Ping)
            && verb.spec().class != Class::Own
    }

    fn needs_view(self, mut encoded: &[u8]) -> bool {
        let verb = Command::decode(&mut encoded).verb;
        verb == Verb::Watch
            || matches!(verb.spec().class, Class::Read | Class::Write | Class::Call | Class::Table)
    }

    #[inline]
    fn start(
        self,
        executor: &mut Executor,
        grant: &Arc<Grant>,
        (encoded, key): (&[u8], Option<Key>),
        out: &mut Vec<u8>,
    ) -> Unfinished {
        let (command, start) = (Command::decode(&mut { encoded }), out.len());
        if let (Verb::Incr | Verb::Decr | Verb::IncrBy | Verb::DecrBy, Some(key)) =
            (command.verb, &key)
            && increment_alone(
                command,
                (&grant.tenant, key),
                executor.turn,
                self.protocol.writer(out),
            )
            .is_some()
        {
            return None;
        }
        let begun = match command.verb.spec().class {
            Class::Read | Class::Write => {
                match self.attempt(executor, grant, (command, key), out) {
                    Some(Ok(())) => return None,
                    Some(Err(refusal)) => Err(refusal),
                    None => {
                        out.truncate(start);
                        Ok(Some(Ongoing::Sequence(Sequence::alone(
                            self.client,
                            encoded,
                            mem::take(executor.txn),
                        ))))
                    }
                }
            }
            _ => self.begin(executor, grant, encoded, out),
        };
        let begun =
            begun.inspect_err(|refusal| refuse(&mut self.protocol.writer(out), start, refusal));
        Box::new(begun.ok()??).run(executor, grant, self.protocol.writer(out))
    }
}
