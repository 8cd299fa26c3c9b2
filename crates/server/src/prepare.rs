//! Looks ahead in a batch: hashes every key of a group and prefetches its bucket, then prefetches
//! each record a few requests before its own. So a group waits for memory once, not twice for each request.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tenon_protocol::{Error, List, Request, RequestId, Session};
use tenon_runtime::Function;
use tenon_store::engine::{Burst, Key, PREFETCH_KEYS, Turn};

use crate::codec::{Aim, Calling, Codec, Form, Intent};
use crate::sessions::Sessions;
use crate::tenants::{Account, Grant, Identity};

/// A request of this size may name hundreds of keys, or take microseconds to copy.
const LONG_BYTES: usize = 2048;

/// Records are prefetched this many requests ahead, and this many together.
const LEAD: usize = 4;
const STRIDE: usize = 4;

/// What has been looked up for a request ahead of its turn. Whatever is missing is looked up again
/// when it runs, which then reports why.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub encoded: &'a [u8],
    pub form: Form,
    pub grant: Option<&'a Arc<Grant>>,
    /// The record that it will probably touch first.
    pub key: Option<Key<'a>>,
    pub path: Path<'a>,
    /// Whether it may take long, though it is not a call and its reply is short.
    pub may_be_long: bool,
}

/// The commonest requests need no second decoding.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Get,
    Put,
    /// With whether its caller has the type of its result, and whether it is read-only.
    Call(&'a Arc<Function>, List<'a>, bool, bool),
    /// A call with an idempotency key, that has waited elsewhere, or of a function that is not loaded; and
    /// then once that is found.
    Unresolved(&'a [u8]),
    Resolved(&'a Arc<Function>),
    Say(&'a [u8]),
    General,
}

impl<'a> Prepared<'a> {
    pub const NONE: Self = Self {
        encoded: &[],
        form: Form::Native(RequestId(0)),
        grant: None,
        key: None,
        path: Path::General,
        may_be_long: false,
    };

    #[inline(always)]
    pub fn intent(&self, codec: impl Codec) -> Intent<'a> {
        codec.decode(&mut { self.encoded }).expect("it was decoded before")
    }
}

/// Fills `group` from the front of `batch`, and returns how many requests it got.
#[inline(never)]
pub fn prepare<'a>(
    (mut batch, codec): (&'a [u8], impl Codec),
    admit: impl Fn(Session) -> Option<&'a Arc<Grant>>,
    group: &mut [Prepared<'a>],
    turn: &'a Turn,
) -> Result<usize, Error> {
    let (mut count, mut burst) = (0, Burst::default());
    // A request usually has the session, and the function, of the one before.
    let (mut session, mut grant, mut called) = (None, None, None);
    while !batch.is_empty() && count < group.len() {
        let start = batch;
        let intent = match codec.decode(&mut batch) {
            Ok(intent) => intent,
            // A malformed request is reported when those before it have run.
            Err(_) if count > 0 => break,
            Err(error) => return Err(error),
        };
        if session != Some(intent.session) {
            (session, grant, called) = (Some(intent.session), admit(intent.session), None);
        }
        let prepared = &mut group[count];
        (prepared.encoded, prepared.form) = (&start[..start.len() - batch.len()], intent.form);
        (prepared.grant, prepared.key, prepared.path) = (grant, None, Path::General);
        prepared.may_be_long = prepared.encoded.len() > LONG_BYTES || intent.may_be_long;
        count += 1;
        let (grant, table, key, writes) = match (intent.aim, grant) {
            (Aim::Get(table, key), Some(grant)) => {
                prepared.path = Path::Get;
                (grant, table, key, false)
            }
            (Aim::Put(table, key, _), Some(grant)) => {
                prepared.path = Path::Put;
                (grant, table, key, true)
            }
            (Aim::Read(table, key), Some(grant)) => (grant, table, key, false),
            (Aim::Write(table, key), Some(grant)) => (grant, table, key, true),
            (
                Aim::Call(Calling { function: name, mut args, manner, is_read_only }),
                Some(grant),
            ) => {
                if called.is_none_or(|(last_name, _)| last_name != name) {
                    called = grant.extensions.find(name, turn).map(|function| (name, function));
                    called.inspect(|(_, function)| function.prefetch_code(&mut burst));
                }
                let Some((_, function)) =
                    called.filter(|_| manner.once.is_none() && manner.waited_ms == 0)
                else {
                    prepared.path = Path::Unresolved(name);
                    continue;
                };
                prepared.path = Path::Call(function, args, manner.is_typed, is_read_only);
                let Some(key) = args.next() else { continue };
                (grant, function.routing_table(), key, function.has_written())
            }
            (Aim::Say(reply), _) => {
                prepared.path = Path::Say(reply);
                continue;
            }
            (Aim::Settings, _) => break,
            _ => continue,
        };
        if let Ok(key) = grant.tenant.key(table, key) {
            grant.tenant.prefetch_bucket(&key, writes, turn, &mut burst);
            prepared.key = Some(key);
        }
    }
    burst.issue();
    prefetch_records(&mut group[..count.min(LEAD)], turn);
    Ok(count)
}

/// Call it before running request `at` of a group. The misses then pass while others run.
#[inline(always)]
pub fn keep_ahead<'a>(group: &mut [Prepared<'a>], at: usize, turn: &'a Turn) {
    if at.is_multiple_of(STRIDE)
        && let Some(rest) = group.get_mut(at + LEAD..)
    {
        let count = rest.len().min(STRIDE);
        prefetch_records(&mut rest[..count], turn);
    }
}

#[inline(never)]
fn prefetch_records<'a>(requests: &mut [Prepared<'a>], turn: &'a Turn) {
    let mut burst = Burst::default();
    for prepared in requests {
        if let (Some(grant), Some(key)) = (prepared.grant, &mut prepared.key) {
            grant.tenant.prefetch_record(key, turn, &mut burst);
        }
    }
    burst.issue();
}

/// For a connection of many tenants: overlaps the misses on what each of them has of its own, one
/// link of the chain at a time.
#[inline(never)]
pub fn prefetch_tenants(mut batch: &[u8], sessions: &Sessions, turn: &Turn) {
    let (mut grants, mut last, mut burst) =
        (ArrayVec::<&Grant, PREFETCH_KEYS>::new(), None, Burst::default());
    for request in std::iter::from_fn(|| Request::decode(&mut batch).ok()).take(PREFETCH_KEYS) {
        if last.replace(request.session) != Some(request.session)
            && let Some(Identity::Tenant(grant)) = sessions.find(request.session)
        {
            burst.add(Arc::as_ptr(grant), size_of::<Grant>());
            grants.push(grant);
        }
    }
    burst.issue();
    for grant in &grants {
        grant.tenant.prefetch_own(&mut burst);
        grant.extensions.prefetch(&mut burst);
        burst.add(Arc::as_ptr(&grant.account), size_of::<Account>());
    }
    burst.issue();
    grants.iter().for_each(|grant| grant.extensions.prefetch_table(turn, &mut burst));
    burst.issue();
}
