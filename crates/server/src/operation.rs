//! Executes one request and encodes its reply.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use tenon_dispatch::Next;
use tenon_protocol::{Error, List, Operation, Request, RequestId, Sink, reply};
use tenon_runtime::{Call, Functions, Progress, Runner, store_error};
use tenon_store::engine::{Abort, Change, Key, Record, Turn, Txn};
use tenon_store::{Table, TenantId, Version};

use crate::tenants::Grant;
use crate::transact::{encode_bytes, encode_uint, store_expiry, store_table, transact};

/// A request that has begun and not ended.
pub enum Pending {
    Call(RequestId, Call),
    /// It is between two attempts.
    Retry {
        encoded: Vec<u8>,
        grant: Arc<Grant>,
        txn: Box<Txn>,
    },
}

/// What is left of a request after a slice, and what that needs.
type Unfinished = Option<(Pending, Next)>;

/// A worker's means, for one slice.
pub struct Executor<'a> {
    pub turn: Turn,
    runner: &'a mut Runner,
    txn: &'a mut Txn,
    waker: &'a Waker,
    /// The functions of the tenant that called last.
    functions: Option<(TenantId, Arc<Functions>)>,
}

/// The record that a request will probably touch first.
#[inline]
pub fn routing_key<'a>(operation: &Operation<'a>) -> Option<(Table, &'a [u8])> {
    match *operation {
        Operation::Get { table, key }
        | Operation::GetRecord { table, key }
        | Operation::Put { table, key, .. }
        | Operation::Delete { table, key }
        | Operation::Increment { table, key, .. }
        | Operation::Expire { table, key, .. } => Some((store_table(table), key)),
        Operation::Call { mut args, .. } => Some((Table::DEFAULT, args.next()?)),
        Operation::GetMany { .. } | Operation::Scan { .. } | Operation::Commit { .. } => None,
    }
}

impl<'a> Executor<'a> {
    pub fn new(runner: &'a mut Runner, txn: &'a mut Txn, turn: Turn, waker: &'a Waker) -> Self {
        Self { turn, runner, txn, waker, functions: None }
    }

    /// Runs the first slice of a request. `key` is its routing key, if that is hashed already.
    #[inline]
    pub fn start(
        &mut self,
        request: &Request,
        grant: &Arc<Grant>,
        key: Option<Key>,
        out: &mut Vec<u8>,
    ) -> Unfinished {
        let (id, tenant, turn) = (request.id, &grant.tenant, &self.turn);
        // The lone get and put need no transaction. If they meet any trouble, one deals with it.
        match (request.operation, key) {
            (Operation::Call { function, args }, _) => {
                return self.call(id, grant, function, args, out);
            }
            (Operation::Get { .. }, Some(key)) => {
                if let Ok(record) = tenant.read(&key, turn) {
                    return answer(out, id, |out| {
                        encode_bytes(out, record.as_ref().map(Record::value))
                    });
                }
            }
            (Operation::Put { value, expiry, if_version, .. }, Some(key)) => {
                let change =
                    Change::put(key, value, store_expiry(expiry).resolve(|| tenant.now_ms()));
                match change
                    .map_err(Abort::from)
                    .and_then(|it| tenant.write(&it, if_version.map(Version), turn))
                {
                    Ok(version) => return answer(out, id, |out| encode_uint(out, version.0)),
                    Err(Abort::Failed(error)) => return refuse(out, id, &store_error(error)),
                    Err(Abort::Retry) => {}
                }
            }
            _ => {}
        }
        let next = transact(request, tenant, self.txn, (turn, self.waker), out);
        (next != Next::Done).then(|| {
            let mut encoded = Vec::new();
            request.encode(&mut encoded);
            (
                Pending::Retry {
                    encoded,
                    grant: grant.clone(),
                    txn: Box::new(mem::take(self.txn)),
                },
                next,
            )
        })
    }

    /// Runs the next slice of a request, and leaves in `place` what is then left of it.
    pub fn resume(&mut self, place: &mut Option<Pending>, out: &mut Vec<u8>) -> Next {
        let context = (&self.turn, self.waker);
        let unfinished = match place.take().expect("a request is pending") {
            Pending::Call(id, call) => {
                let progress =
                    self.runner.resume(call, context, |result| answer_encoded(out, id, result));
                follow(progress, id, out)
            }
            Pending::Retry { encoded, grant, mut txn } => {
                let request = Request::decode(&mut &encoded[..]).expect("we encoded it");
                let next = transact(&request, &grant.tenant, &mut txn, context, out);
                (next != Next::Done).then_some((Pending::Retry { encoded, grant, txn }, next))
            }
        };
        unfinished.map_or(Next::Done, |(pending, next)| {
            *place = Some(pending);
            next
        })
    }

    #[inline]
    fn call(
        &mut self,
        id: RequestId,
        grant: &Grant,
        name: &[u8],
        args: List,
        out: &mut Vec<u8>,
    ) -> Unfinished {
        let tenant = &grant.tenant;
        let functions = match &mut self.functions {
            Some((owner, functions)) if *owner == tenant.id() => functions,
            stale => &mut stale.insert((tenant.id(), grant.extensions.functions())).1,
        };
        let function = match functions.find(name) {
            Ok(function) => function,
            Err(error) => return refuse(out, id, &error),
        };
        let take = |result: &[u8]| answer_encoded(out, id, result);
        let progress = self.runner.start((function, tenant), args, (&self.turn, self.waker), take);
        follow(progress, id, out)
    }
}

#[inline]
fn follow(progress: Progress<()>, id: RequestId, out: &mut Vec<u8>) -> Unfinished {
    match progress {
        Progress::Ended(Ok(())) => None,
        Progress::Ended(Err(error)) => refuse(out, id, &error),
        Progress::Yielded(call) => Some((Pending::Call(id, call), Next::Resume)),
        Progress::Waiting(call) => Some((Pending::Call(id, call), Next::Wait)),
    }
}

#[inline]
fn answer(out: &mut Vec<u8>, id: RequestId, encode: impl FnOnce(&mut Vec<u8>)) -> Unfinished {
    let reply = reply::begin(out, id);
    encode(out);
    reply.finish(out);
    None
}

#[inline]
fn answer_encoded(out: &mut Vec<u8>, id: RequestId, value: &[u8]) {
    answer(out, id, |out| out.write(value));
}

#[cold]
fn refuse(out: &mut Vec<u8>, id: RequestId, error: &Error) -> Unfinished {
    reply::encode_error(out, id, error);
    None
}
