//! Tells the request path what each request of Tenon's own protocol is about.

use std::sync::Arc;

use tenon_dispatch::Next;
use tenon_protocol::{Error, Operation, Request};
use tenon_store::Version;
use tenon_store::engine::Key;

use crate::codec::{Aim, Calling, Codec, Form, Intent, Put};
use crate::operation::{Executor, Unfinished};
use crate::pending::Stage;
use crate::tenants::Grant;
use crate::transact::{store_expiry, store_table, transact};

/// The codec of Tenon's own protocol.
#[derive(Clone, Copy)]
pub struct Native;

impl Codec for Native {
    #[inline(always)]
    fn decode<'a>(self, batch: &mut &'a [u8]) -> Result<Intent<'a>, Error> {
        let Request { id, session, operation } = Request::decode(batch)?;
        let aim = match operation {
            Operation::Get { table, key } => Aim::Get(store_table(table), key),
            Operation::GetRecord { table, key } => Aim::Read(store_table(table), key),
            Operation::Put { table, key, value, expiry, if_version } => {
                let put = Put {
                    value,
                    expiry: store_expiry(expiry),
                    if_version: if_version.map(Version),
                };
                Aim::Put(store_table(table), key, put)
            }
            Operation::Delete { table, key }
            | Operation::Increment { table, key, .. }
            | Operation::Expire { table, key, .. } => Aim::Write(store_table(table), key),
            Operation::Call { function, args, manner } => {
                Aim::Call(Calling { function, args, manner, is_read_only: false })
            }
            Operation::GetMany { .. } | Operation::Scan { .. } | Operation::Commit { .. } => {
                Aim::Other
            }
        };
        let may_be_long = matches!(operation, Operation::Expire { .. } | Operation::Scan { .. });
        Ok(Intent { form: Form::Native(id), session, aim, may_be_long })
    }

    fn is_rated(self, mut encoded: &[u8]) -> bool {
        !matches!(
            Request::decode(&mut encoded),
            Ok(Request { operation: Operation::Delete { .. }, .. })
        )
    }

    fn needs_view(self, _: &[u8]) -> bool {
        true
    }

    fn start(
        self,
        executor: &mut Executor,
        grant: &Arc<Grant>,
        (encoded, _): (&[u8], Option<Key>),
        out: &mut Vec<u8>,
    ) -> Unfinished {
        let next =
            transact(encoded, &grant.tenant, executor.txn, (executor.turn, executor.waker), out);
        (next != Next::Done).then(|| {
            let txn = Box::new(std::mem::take(executor.txn));
            Box::new((Stage::Retry(encoded.into(), txn), next))
        })
    }
}
