//! What the workers do with a frame: sign in at once, queue a batch, or pass a command on.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tenon_dispatch::{Intake, Lookout, Next, Service, Slice};
use tenon_protocol::control::{self, Command, Token};
use tenon_protocol::frame::{Header, Kind, View};
use tenon_protocol::{Error, ErrorKind, Request, RequestId, limits};
use tenon_runtime::{Pace, Runner, store_error};
use tenon_store::TenantId;
use tenon_store::engine::{Session, Txn};

use crate::batch::{Batch, Origin};
use crate::control::{Control, Order, check_command_size};
use crate::door::{self, Door, Gate};
use crate::meter::{self, Answers};
use crate::operation::Executor;
use crate::peer::Peer;
use crate::pending::Pending;
use crate::rack::Pooled;
use crate::tenants::{Account, Identity};

/// The memory that a worker keeps for translating results.
const SCRATCH_BYTES: usize = 256 << 10;

pub struct Tenon {
    control: Arc<Control>,
    door: Arc<Door>,
    operator: Arc<Account>,
    stranger: Arc<Account>,
}

pub enum Work {
    Batch(Batch),
    /// One request that its batch has left behind. It is taken out while it runs.
    Request(Option<Box<Pending>>),
    /// A batch whose gets may be for other nodes of the rack.
    Pooled(Box<Pooled>),
}

impl Work {
    /// The request that has begun, if any has.
    fn pending(&mut self) -> &mut Option<Box<Pending>> {
        match self {
            Self::Batch(batch) => &mut batch.pending,
            Self::Request(pending) => pending,
            Self::Pooled(pooled) => &mut pooled.own.pending,
        }
    }

    fn batch(&self) -> Option<&Batch> {
        match self {
            Self::Batch(batch) => Some(batch),
            Self::Request(_) => None,
            Self::Pooled(pooled) => Some(&pooled.own),
        }
    }
}

pub struct Local {
    session: Session,
    runner: Runner,
    /// For requests that commit in their first slice.
    txn: Txn,
    scratch: Vec<u8>,
}

impl Service for Tenon {
    type Account = Account;
    type Peer = Peer;
    type Work = Work;
    type Local = Local;

    fn local(&self, worker: usize, reviewer: Waker, lookout: Rc<Lookout>) -> Local {
        self.control.tenants.reviewers.lock().push(reviewer);
        self.control.monitor.dials[worker].attach();
        let runner = Runner::new(Pace::Shared).expect("a new worker gets a stack and a timer");
        let runner = runner.yielding_when(move |now| lookout.sees_arrival(now));
        Local { session: Session::new(worker), runner, txn: Txn::default(), scratch: Vec::new() }
    }

    fn stranger(&self) -> &Arc<Account> {
        &self.stranger
    }

    fn room_for_strangers(&self) -> usize {
        self.control.tenants.resources.room_for_strangers()
    }

    fn review(&self, peer: &Peer) -> Result<(), Error> {
        peer.review()
    }

    fn frame_limit_bytes(&self, peer: &Peer) -> usize {
        match peer.account().is_some() {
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
        peer.admit_bytes(header.frame_bytes())?;
        match header.kind {
            Kind::Batch | Kind::Pipeline => {
                // Tenants that share a batch share its cost, which falls to the first of them.
                let first = peer
                    .sessions
                    .is_shared
                    .then(|| Some(Request::decode(&mut &body[..]).ok()?.session))
                    .flatten();
                let (work, more_bytes) = self.work_for((header, body), peer);
                self.queue(peer, (work, first, more_bytes), intake);
            }
            Kind::Control => {
                let request = control::Request::decode(&body)?;
                let id = request.id;
                if let Err(error) = self.take_command(peer, request, body.len(), intake) {
                    meter::encode_error(intake.answers, id, &error);
                }
            }
            Kind::Replies | Kind::Channel => {
                return Err(Error::new(ErrorKind::Protocol, "a server takes no replies"));
            }
        }
        Ok(())
    }

    fn receive_bytes(
        &self,
        peer: &mut Peer,
        bytes: &[u8],
        intake: &mut Intake<Self>,
    ) -> Result<usize, Error> {
        let mut gate = peer.gate.take().unwrap_or_else(|| Box::new(Gate::new(&self.door, intake)));
        let outcome = gate.receive(bytes, (self, peer), intake);
        peer.gate = Some(gate);
        outcome
    }

    fn end_stream(reason: &Error, has_signed_in: bool, out: &mut Vec<u8>) {
        door::end_stream(reason, has_signed_in, out);
    }

    fn may_begin(&self, work: &Work, account: &Account) -> bool {
        // One tenant must not hold up the others in its batch; its calls are refused instead.
        !account.is_crowded()
            || work.batch().is_some_and(|batch| batch.sessions.is_shared || batch.pending.is_some())
    }

    fn release(&self, work: &mut Work, is_stuck: bool) {
        work.pending().iter_mut().for_each(|pending| pending.release(is_stuck));
    }

    fn run(
        &self,
        local: &mut Local,
        work: &mut Work,
        slice: &mut Slice<Self>,
    ) -> Result<Next, Error> {
        let Local { session, runner, txn, scratch } = local;

        let since = match work {
            Work::Batch(batch) => batch.received,
            Work::Pooled(pooled) => pooled.own.received,
            Work::Request(pending) => pending.as_ref().expect("a request is pending").since,
        };
        let (turn, node) = (&session.turn(), self.door.node.as_ref());
        let mut executor = Executor {
            turn,
            runner,
            txn,
            scratch,
            waker: slice.waker,
            released_epoch: self.released_epoch(),
            view: node.map_or(Some(View::ANY), |node| node.view().map(View)),
            answers: Answers::since(since),
            first_call: None,
        };
        let next = match work {
            Work::Batch(batch) => batch.run(&mut executor, slice),
            Work::Request(pending) => Ok(executor.resume(pending, slice)),
            Work::Pooled(pooled) => {
                let rack = self.control.rack.as_ref().expect("only a rack's node pools");
                pooled.run(rack, &mut executor, slice)
            }
        };
        executor.answers.record();
        scratch.shrink_to(SCRATCH_BYTES);
        next
    }

    fn released_epoch(&self) -> u64 {
        let epoch = self.control.store.released_epoch();
        meter::note_released(epoch);
        epoch
    }

    fn poll_released(&self, epoch: u64, waker: &Waker) -> Poll<Result<(), Error>> {
        self.control.store.poll_released(epoch, waker).map_err(store_error)
    }

    fn tidy(&self, local: &mut Local) -> bool {
        self.control.store.clean_step(&local.session.turn())
    }
}

impl Tenon {
    pub fn new(control: &Arc<Control>, door: Arc<Door>) -> Self {
        let resources = &control.tenants.resources;
        let (operator, stranger) = (
            Account::new(TenantId::RESERVED.0, Arc::default(), resources),
            Account::stranger(resources),
        );
        Self { control: control.clone(), door, operator, stranger }
    }

    /// With the memory that it may come to hold besides its frame.
    #[inline]
    fn work_for(&self, (header, body): (Header, Vec<u8>), peer: &Peer) -> (Work, usize) {
        let sessions = peer.sessions.clone();
        if (header.kind, header.view) == (Kind::Batch, View::RACK) && self.control.rack.is_some() {
            let more_bytes = Pooled::more_bytes(body.len());
            return (Work::Pooled(Pooled::new(header, body, sessions)), more_bytes);
        }
        (Work::Batch(Batch::new(Origin::Native(header), body, sessions)), 0)
    }

    /// Queues a batch, which holds `more_bytes` besides its frame. The tenant of `payer` is charged for
    /// it, or else the connection's.
    pub fn queue(
        &self,
        peer: &mut Peer,
        (work, payer, more_bytes): (Work, Option<tenon_protocol::Session>, usize),
        intake: &mut Intake<Self>,
    ) {
        let payer = payer.and_then(|session| peer.sessions.grant(session).ok());
        let account =
            payer.map(|grant| &grant.account).or(peer.account()).unwrap_or(&self.stranger).clone();
        intake.queue(account, work, more_bytes + std::mem::take(&mut peer.copied_bytes));
    }

    fn take_command(
        &self,
        peer: &mut Peer,
        control::Request { id, session, command }: control::Request,
        bytes: usize,
        intake: &mut Intake<Self>,
    ) -> Result<(), Error> {
        check_command_size(bytes)?;
        if let Command::Cancel { request } = command {
            peer.sessions.cancels.cancel(RequestId(request));
            return Ok(());
        }
        if command == Command::OpenChannel {
            return intake.open_channel(id);
        }
        let Command::SignIn { name, token } = &command else {
            let identity = peer.sessions.identity(session)?.clone();
            return self.door.queues.submit(Order { id, identity, command, claim: intake.defer() });
        };
        self.sign_in(peer, session, (name, token), intake)
            .inspect_err(|_| peer.sign_out(session))?;
        control::encode_answer(intake.answers, id, &());
        Ok(())
    }

    /// Returns the account of whoever has signed in.
    pub fn sign_in(
        &self,
        peer: &mut Peer,
        session: tenon_protocol::Session,
        (name, token): (&str, &Token),
        intake: &mut Intake<Self>,
    ) -> Result<Arc<Account>, Error> {
        let identity = self.control.tenants.sign_in(name, token)?;
        let account = match &identity {
            Identity::Tenant(grant) => grant.account.clone(),
            Identity::Operator(_) => self.operator.clone(),
        };
        let is_first = peer.account().is_none();
        let outcome = peer.sign_in(session, identity, &account);
        if is_first && peer.account().is_some() {
            intake.sign_in(account.clone());
        }
        outcome.map(|()| account)
    }
}
