//! Runs commands as one transaction, slice after slice: those of an `EXEC`, or one that has to wait.
//!
//! As in Redis, a command of an `EXEC` that fails has its error as its reply, and the others take
//! effect. Each is a part of the transaction, so one that fails leaves none of its own writes.

use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tenon_dispatch::Next;
use tenon_protocol::{ErrorKind, RequestId};
use tenon_resp::{Class, Command, Verb, Writer};
use tenon_runtime::{Call, Joint};
use tenon_store::engine::{Abort, Txn};

use super::client::Client;
use super::records::{Outcome, Records, refusal};
use super::settings::Settings;
use super::tables::Survey;
use super::watched::Watched;
use super::{call, refuse};
use crate::calls::Listed;
use crate::codec::Form;
use crate::operation::{Executor, after_slice};
use crate::tenants::Grant;
use crate::transact::check_size;

pub struct Sequence {
    client: Arc<Client>,
    commands: Vec<u8>,
    /// For an `EXEC`, the keys that must be untouched.
    watched: Option<Watched>,
    joint: Joint,
    attempt: Option<Attempt>,
}

/// All of it counts only if the transaction commits.
struct Attempt {
    /// Where the command that has not ended starts, and how many have.
    position: usize,
    count: usize,
    current: Option<Current>,
    replies: Vec<u8>,
    settings: Settings,
    now_ms: Option<u64>,
    newly_watched: Watched,
}

#[expect(clippy::large_enum_variant, reason = "it lies in a box")]
enum Current {
    Call(Call, Listed),
    Survey(Survey),
}

/// A command has ended, or needs a slice of this kind. [`Next::Continue`] is at once, if there is time.
type Step = ControlFlow<Next, Outcome>;

impl Sequence {
    /// `txn` may have made attempts at the command.
    pub fn alone(client: &Arc<Client>, command: &[u8], txn: Txn) -> Self {
        let mut joint = Joint::default();
        joint.txn = txn;
        Self {
            client: client.clone(),
            commands: command.into(),
            watched: None,
            joint,
            attempt: None,
        }
    }

    pub fn exec(client: &Arc<Client>, commands: &[u8]) -> Self {
        let watched = Some(mem::take(&mut *client.watched.lock()));
        Self { watched, ..Self::alone(client, commands, Txn::default()) }
    }

    pub fn memory_bytes(&mut self) -> usize {
        let attempt_bytes = self.attempt.as_mut().map_or(0, |attempt| {
            attempt.replies.len()
                + match &mut attempt.current {
                    Some(Current::Call(call, _)) => call.memory_bytes() + Listed::BYTES,
                    Some(Current::Survey(survey)) => survey.memory_bytes(),
                    None => 0,
                }
        });
        self.commands.len() + self.joint.memory_bytes() + attempt_bytes
    }

    pub fn is_in_call(&self) -> bool {
        matches!(self.attempt, Some(Attempt { current: Some(Current::Call(..)), .. }))
    }

    pub fn txn(&self) -> &Txn {
        &self.joint.txn
    }

    /// Lets go of all that it has read and done. It starts over with its next slice.
    pub fn rewind(&mut self) {
        (self.attempt, self.joint) = (None, Joint::default());
    }

    pub fn run(
        &mut self,
        executor: &mut Executor,
        (grant, deadline): (&Arc<Grant>, Instant),
        reply: &mut Writer,
    ) -> Next {
        loop {
            let ending = match self.advance(executor, grant) {
                Continue(ending) => ending,
                Break(Next::Continue) if Instant::now() < deadline => continue,
                Break(Next::Continue | Next::Resume) if self.joint.txn.is_queued() => {
                    return Next::Insist;
                }
                Break(Next::Continue) => return Next::Resume,
                Break(next) => return next,
            };
            let (attempt, tenant) = (self.attempt.take(), &grant.tenant);
            let ended = match ending {
                Ok(true) => self.joint.txn.commit(tenant, executor.turn).map(drop),
                _ => self.joint.txn.abort(tenant, executor.turn),
            };
            let is_killed = ending.as_ref().is_err_and(|it| it.kind() == ErrorKind::Killed);
            let is_last = ended != Err(Abort::Retry) || is_killed;
            self.joint.end_attempt(tenant, is_last);
            let start = reply.out.len();
            match (ended, ending, attempt) {
                _ if !is_last && Instant::now() < deadline => continue,
                _ if !is_last => return Next::Insist,
                (Err(Abort::Failed(error)), ..) => refuse(reply, start, &refusal(error)),
                (_, Err(refusal), _) => refuse(reply, start, &refusal),
                (_, Ok(true), Some(attempt)) => self.conclude(attempt, reply),
                _ => reply.no_array(),
            }
            return Next::Done;
        }
    }

    /// Runs a few commands. At the attempt's end it says whether to commit, as it should unless a watched
    /// key has been touched.
    fn advance(
        &mut self,
        executor: &mut Executor,
        grant: &Arc<Grant>,
    ) -> ControlFlow<Next, Outcome<bool>> {
        let Self { client, commands, watched, joint, attempt } = self;
        let attempt = match attempt {
            Some(attempt) => attempt,
            None if joint.txn.begin(&grant.tenant, executor.waker).is_pending() => {
                return Break(Next::Wait);
            }
            None => {
                let check =
                    |it: &Watched| it.is_untouched(&mut joint.txn, &grant.tenant, executor.turn);
                match watched.as_ref().map_or(Ok(true), check) {
                    Ok(true) => attempt.insert(Attempt::new(client)),
                    other => return Continue(other.map_err(refusal)),
                }
            }
        };
        let mut rest = &commands[attempt.position..];
        if !rest.is_empty() {
            let (command, start) = (Command::decode(&mut rest), attempt.replies.len());
            if attempt.current.is_none() {
                joint.txn.begin_part();
            }
            match attempt.step(command, joint, executor, (client, grant))? {
                Ok(()) => {}
                Err(refusal) if watched.is_none() || refusal.kind() == ErrorKind::Killed => {
                    return Continue(Err(refusal));
                }
                Err(refusal) => {
                    joint.txn.undo_part();
                    attempt.replies.truncate(start);
                    attempt.settings.protocol.writer(&mut attempt.replies).refusal(&refusal);
                }
            }
            (attempt.position, attempt.count) = (commands.len() - rest.len(), attempt.count + 1);
        }
        match check_size(attempt.replies.len().max(joint.memory_bytes())) {
            Ok(()) if !rest.is_empty() => Break(Next::Continue),
            outcome => Continue(outcome.map(|()| true).map_err(Into::into)),
        }
    }

    fn conclude(&self, attempt: Attempt, reply: &mut Writer) {
        if self.watched.is_some() {
            reply.array(attempt.count);
        }
        reply.out.extend_from_slice(&attempt.replies);
        *self.client.settings.lock() = attempt.settings;
        self.client.watched.lock().append(attempt.newly_watched);
    }
}

impl Attempt {
    fn new(client: &Client) -> Self {
        let (settings, (replies, newly_watched)) =
            (client.settings.lock().clone(), Default::default());
        Self {
            position: 0,
            count: 0,
            current: None,
            replies,
            settings,
            now_ms: None,
            newly_watched,
        }
    }

    fn step(
        &mut self,
        command: Command,
        joint: &mut Joint,
        executor: &mut Executor,
        (client, grant): (&Client, &Arc<Grant>),
    ) -> Step {
        let (table, reply) =
            (self.settings.table, self.settings.protocol.writer(&mut self.replies));
        let (tenant, txn, turn, now_ms) =
            (&grant.tenant, &mut joint.txn, executor.turn, &mut self.now_ms);
        let mut records = Records { tenant, txn, turn, table, now_ms, first_key: None, reply };
        Continue(match (command.verb.spec().class, command.verb) {
            (Class::Read | Class::Write, _) => records.apply(command),
            (Class::Call, _) => return self.call(command, joint, executor, grant),
            (Class::Table, _) => {
                let mut survey = match self.current.take() {
                    Some(Current::Survey(survey)) => survey,
                    _ => match Survey::new(command, table) {
                        Ok(survey) => survey,
                        Err(refusal) => return Continue(Err(refusal)),
                    },
                };
                let next = match survey.step(&mut records, executor.waker) {
                    Poll::Pending => Next::Wait,
                    Poll::Ready(Ok(true)) => Next::Continue,
                    Poll::Ready(outcome) => return Continue(outcome.map(drop)),
                };
                self.current = Some(Current::Survey(survey));
                return Break(next);
            }
            (_, Verb::Watch) => {
                client.watched.lock().read(&mut records, command.args, &grant.account).map(|keys| {
                    self.newly_watched = keys;
                    records.reply.ok();
                })
            }
            _ => self.settings.apply(command, (client, grant, turn), &mut self.replies),
        })
    }

    fn call(
        &mut self,
        command: Command,
        joint: &mut Joint,
        executor: &mut Executor,
        grant: &Arc<Grant>,
    ) -> Step {
        let (form, context) = (Form::Door(self.settings.protocol), (executor.turn, executor.waker));
        let buffers = (&mut self.replies, &mut *executor.scratch);
        let (progress, listed) = if let Some(Current::Call(call, mut listed)) = self.current.take()
        {
            let resume = |out: &mut _| {
                listed.slice(context.1, || executor.runner.resume_in(joint, call, context, out))
            };
            (form.result(buffers, resume), Ok(listed))
        } else {
            let found = call::calling(command).map(|calling| {
                (calling, grant.extensions.poll_find(calling.function, context.0, context.1))
            });
            let (calling, function) = match found {
                Ok((calling, Poll::Ready(Ok(function)))) => (calling, function),
                Ok((_, Poll::Pending)) => return Break(Next::Wait),
                Ok((_, Poll::Ready(Err(error)))) => return Continue(Err(error.into())),
                Err(refusal) => return Continue(Err(refusal)),
            };
            executor.first_call = Some(Instant::now());
            let start = |out: &mut _| {
                executor.runner.start_in(
                    joint,
                    (function, &grant.tenant),
                    calling.invocation(None),
                    context,
                    out,
                )
            };
            (form.result(buffers, start), Err(function))
        };
        let (call, next) = match after_slice(progress) {
            Continue(suspended) => suspended,
            Break(outcome) => return Continue(outcome.map_err(Into::into)),
        };
        // No part of a transaction waits, so there is nothing to cancel.
        let list = |function| {
            executor.list((grant, function), (RequestId::CONNECTION, &Arc::default()), next)
        };
        self.current = Some(Current::Call(call, listed.unwrap_or_else(list)));
        Break(next)
    }
}
