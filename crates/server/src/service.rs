//! What the workers do with a frame: sign in at once, queue a batch, or pass a command on.

use std::sync::Arc;
use std::task::{Poll, Waker};

use tenon_dispatch::{Account, Intake, Next, Service, Slice};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{Header, Kind};
use tenon_protocol::{Error, ErrorKind, limits, reply};
use tenon_runtime::{Runner, store_error};
use tenon_sandbox_compiler::SOURCE_LIMIT_BYTES;
use tenon_store::engine::{Session, Txn};

use crate::batch::Batch;
use crate::control::{Control, Job, Queues};
use crate::operation::{Executor, Pending};
use crate::sessions::Sessions;
use crate::tenants::Identity;

/// The largest command that is queued: a push of the longest source, with its names.
const COMMAND_BYTES: usize = SOURCE_LIMIT_BYTES + (4 << 10);

/// The account of connections on which no tenant has signed in.
const NOBODY: Account = Account(0);

pub struct Tenon {
    pub control: Arc<Control>,
    pub queues: Queues,
}

#[derive(Default)]
pub struct Peer {
    sessions: Arc<Sessions>,
    /// The first tenant to sign in. The connection lives on its home worker, and its batches use its
    /// CPU time; a request that outlasts its first slice uses its own tenant's.
    account: Option<Account>,
}

pub enum Work {
    Batch(Batch),
    /// One request that its batch has left behind. It is taken out while it runs.
    Request(Option<Pending>),
}

pub struct Local {
    session: Session,
    runner: Runner,
    /// For requests that commit in their first slice.
    txn: Txn,
}

impl Service for Tenon {
    type Peer = Peer;
    type Work = Work;
    type Local = Local;

    fn local(&self, worker: usize) -> Local {
        let runner = Runner::new().expect("a worker that has just started can map a stack");
        Local { session: Session::new(worker), runner, txn: Txn::default() }
    }

    fn frame_limit_bytes(&self, peer: &Peer) -> usize {
        match peer.sessions.has_signed_in() {
            true => limits::REQUEST_BYTES,
            false => limits::ANONYMOUS_REQUEST_BYTES,
        }
    }

    fn receive(
        &self,
        peer: &mut Peer,
        (header, body): (Header, Vec<u8>),
        intake: &mut Intake<Self>,
    ) -> Result<(), Error> {
        match header.kind {
            Kind::Batch | Kind::Pipeline => {
                let batch = Batch::new(header, body, peer.sessions.clone());
                intake.queue(peer.account.unwrap_or(NOBODY), Work::Batch(batch));
            }
            Kind::Control => {
                let request = control::Request::decode(&body)?;
                let id = request.id;
                if let Err(error) = self.take_command(peer, request, body.len(), intake) {
                    intake.claim().answer(|out| reply::encode_error(out, id, &error));
                }
            }
            Kind::Replies => {
                return Err(Error::new(ErrorKind::Protocol, "a server takes no replies"));
            }
        }
        Ok(())
    }

    fn run(
        &self,
        local: &mut Local,
        work: &mut Work,
        slice: &mut Slice<Self>,
    ) -> Result<Next, Error> {
        let Local { session, runner, txn } = local;
        let turn = &session.turn();
        let mut executor = Executor {
            turn,
            runner,
            txn,
            waker: slice.waker,
            released_epoch: self.released_epoch(),
        };
        match work {
            Work::Batch(batch) => batch.run(&mut executor, slice),
            Work::Request(pending) => Ok(executor.resume(pending, slice)),
        }
    }

    fn released_epoch(&self) -> u64 {
        self.control.store.released_epoch()
    }

    fn poll_released(&self, epoch: u64, waker: &Waker) -> Poll<Result<(), Error>> {
        self.control.store.poll_released(epoch, waker).map_err(store_error)
    }

    fn tidy(&self, local: &mut Local) -> bool {
        self.control.store.clean_step(&local.session.turn())
    }
}

impl Tenon {
    fn take_command(
        &self,
        peer: &mut Peer,
        control::Request { id, session, command }: control::Request,
        bytes: usize,
        intake: &mut Intake<Self>,
    ) -> Result<(), Error> {
        if bytes > COMMAND_BYTES {
            let message = format!(
                "a command of {bytes} bytes is too large; an extension's source may have {SOURCE_LIMIT_BYTES}"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let Command::SignIn { name, token } = &command else {
            let identity = peer.sessions.identity(session)?.clone();
            return self.queues.submit(Job {
                id,
                identity,
                command,
                claim: intake.claim().defer(),
            });
        };
        let identity = self.control.tenants.sign_in(name, token);
        Arc::make_mut(&mut peer.sessions).bind(session, identity.clone().ok());
        if let (Identity::Tenant(grant), None) = (identity?, peer.account) {
            intake.steer(*peer.account.insert(grant.account()));
        }
        intake.claim().answer(|out| control::encode_answer(out, id, &()));
        Ok(())
    }
}
