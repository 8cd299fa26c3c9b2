//! Sends a pipeline as runs of requests for one node, each when the one before has been answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::exchange::Attempts;
use super::{Map, Router};
use crate::connection::{Outcome, not_sent};
use crate::message::{Body, Message, take_request};
use crate::{Error, ErrorKind, Result};

impl Router {
    /// Sends a pipeline and returns its encoded results. After an error, no request took effect.
    pub async fn exchange_all(
        self: &Arc<Self>,
        pipeline: &Message<'_>,
        timeout: Duration,
    ) -> Result<Vec<Result<Bytes>>> {
        let now = Instant::now();
        self.renew(now);
        let (mut attempts, mut rest) = (Attempts::new(now, timeout), *pipeline);
        let mut results = Vec::with_capacity(pipeline.requests);
        loop {
            let before = results.len();
            let outcome = self.send_run(&rest, &mut attempts, &mut results).await;
            if results.len() == pipeline.requests {
                return Ok(results);
            }
            let is_unknown = |result: &Result<_>| {
                result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutcomeUnknown)
            };
            let error = match outcome {
                // That one might yet take effect, after those that follow it.
                _ if results[before..].iter().any(is_unknown) => {
                    not_sent("the outcome of an earlier one in its pipeline is unknown")
                }
                Ok(()) if attempts.is_overdue() => not_sent("its pipeline has timed out"),
                Ok(()) => {
                    rest = skip(&rest, results.len() - before);
                    continue;
                }
                Err(error) if results.is_empty() => return Err(error),
                Err(error) => error,
            };
            results.resize(pipeline.requests, Err(error));
            return Ok(results);
        }
    }

    /// Sends the first run of `rest` once, and adds the results that stand. The requests after those
    /// have changed nothing, and after an error they are not to be sent.
    async fn send_run(
        self: &Arc<Self>,
        rest: &Message<'_>,
        attempts: &mut Attempts,
        results: &mut Vec<Result<Bytes>>,
    ) -> Result<()> {
        let map = self.map();
        let run = match first_run(&map, rest) {
            Ok(run) => run,
            Err(invalid) => {
                results.push(Err(invalid));
                return Ok(());
            }
        };
        let target = self.target_by(&map, &run, attempts.refuser())?;
        let (mut tickets, start) = (Vec::with_capacity(run.requests), results.len());
        let unsent = self.queue(&target, &run, attempts, |new| tickets.push(new)).await;
        let mut refusal = match unsent {
            Some(Outcome::Final(Err(error))) if error.kind() != ErrorKind::StaleView => {
                return Err(error);
            }
            Some(Outcome::Final(Err(refusal))) => Some(refusal),
            _ => None,
        };
        let (mut has_lost, mut is_cut) = (false, false);
        for ticket in tickets {
            let result = match self.wait(&target, &run, ticket).await {
                Outcome::Final(Err(error)) if error.kind() == ErrorKind::StaleView => {
                    (refusal, is_cut) = (refusal.or(Some(error)), true);
                    continue;
                }
                Outcome::NotSent => {
                    is_cut = true;
                    continue;
                }
                // The node runs none after one that it has refused, whatever became of their replies.
                _ if is_cut => continue,
                Outcome::Final(result) => result,
                Outcome::Lost(error) => {
                    if !std::mem::replace(&mut has_lost, true) && attempts.may_repeat(&run) {
                        results.truncate(start);
                        break;
                    }
                    Err(error)
                }
            };
            results.push(result);
            attempts.begin_anew();
        }
        if let Some(refusal) = refusal {
            self.after_refusal(&target, refusal, attempts).await?;
        }
        if results.len() - start < run.requests {
            attempts.note_resend();
        }
        Ok(())
    }
}

/// The requests at the front that go to one node, or why the very first can go to none.
fn first_run<'a>(map: &Map, rest: &Message<'a>) -> Result<Message<'a>, Error> {
    if !map.is_spread {
        return Ok(*rest);
    }
    let all = encoded(rest);
    let (mut unread, mut owner) = (all, None);
    let mut run = Message { requests: 0, bytes: 0, repeatable: true, ..*rest };
    while !unread.is_empty() {
        let operation = take_request(&mut unread).operation;
        match (map.owner_number(operation), owner) {
            (Ok(number), _) if *owner.get_or_insert(number) == number => {}
            (Err(invalid), None) => return Err(invalid),
            _ => break,
        }
        (run.requests, run.bytes) = (run.requests + 1, all.len() - unread.len());
        run.repeatable &= Message::operation(operation)?.repeatable;
    }
    Ok(Message { body: Body::Pipeline(&all[..run.bytes]), ..run })
}

fn skip<'a>(pipeline: &Message<'a>, requests: usize) -> Message<'a> {
    let mut rest = encoded(pipeline);
    (0..requests).for_each(|_| _ = take_request(&mut rest));
    let requests = pipeline.requests - requests;
    Message { body: Body::Pipeline(rest), requests, bytes: rest.len(), ..*pipeline }
}

fn encoded<'a>(pipeline: &Message<'a>) -> &'a [u8] {
    let Body::Pipeline(encoded) = pipeline.body else { unreachable!("it is a pipeline") };
    encoded
}
