//! A request that has begun and not ended, counted against its tenant's quotas.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::Call;
use tenon_store::Tenant;
use tenon_store::engine::Txn;

use crate::calls::Listed;
use crate::codec::Form;
use crate::door::Ongoing;
use crate::tenants::{Account, Grant};

/// However much other tenants hold, a request may have this.
const SMALL_BYTES: u64 = 64 << 10;

pub struct Pending {
    pub form: Form,
    pub grant: Arc<Grant>,
    pub stage: Stage,
    pub booking: Booking,
    /// When its request came, or its function last stopped waiting. Its latency counts from then.
    pub since: Instant,
}

pub enum Stage {
    /// It has its place on the roster from the end of its first slice.
    Call(Call, Option<Listed>),
    /// The encoded request, between two attempts.
    Retry(Vec<u8>, Box<Txn>),
    Door(Box<Ongoing>),
}

impl Stage {
    /// What its transaction holds, with the cold records that it has asked for.
    pub fn transaction_bytes(&mut self) -> usize {
        match self {
            Self::Call(call, _) => call.transaction_bytes(),
            Self::Retry(encoded, txn) => encoded.len() + txn.memory_bytes(),
            Self::Door(ongoing) => ongoing.memory_bytes(),
        }
    }

    /// Whether it will take effect whatever happens, so that it must not be answered with an error.
    pub fn is_irrevocable(&self) -> bool {
        matches!(self, Self::Door(ongoing) if ongoing.is_irrevocable())
    }

    /// The memory that the store would free if it were not for the records that it has read.
    fn stranded_bytes(&mut self, tenant: &Tenant) -> u64 {
        match self {
            Self::Call(call, _) => call.stranded_bytes(),
            Self::Retry(..) => 0,
            Self::Door(ongoing) => {
                ongoing.sequence().map_or(0, |it| it.txn().stranded_bytes(tenant))
            }
        }
    }

    /// Lets go of all that it has read and done, so that it starts over.
    fn rewind(&mut self) {
        match self {
            Self::Call(call, _) => call.rewind(),
            Self::Retry(_, txn) => **txn = Txn::default(),
            Self::Door(ongoing) => ongoing.sequence().into_iter().for_each(|it| it.rewind()),
        }
    }

    fn is_call(&mut self) -> bool {
        match self {
            Self::Call(..) => true,
            Self::Retry(..) => false,
            Self::Door(ongoing) => ongoing.sequence().is_some_and(|it| it.is_in_call()),
        }
    }

    /// Whether it is a call whose function waits.
    pub fn is_asleep(&mut self) -> bool {
        if let Self::Call(call, _) = self { call.is_asleep() } else { false }
    }

    /// If so, the longest that it should be left to sleep.
    pub fn time_left(&mut self) -> Option<Duration> {
        if let Self::Call(call, _) = self { call.time_left() } else { None }
    }

    fn memory_bytes(&mut self) -> u64 {
        let bytes = match self {
            Self::Call(call, _) => call.memory_bytes() + Listed::BYTES,
            _ => size_of::<Txn>() + self.transaction_bytes(),
        };
        (size_of::<Pending>() + bytes) as u64
    }
}

impl Pending {
    /// For a request that is kept from running. It starts over later, if it has let go of anything.
    pub fn release(&mut self, is_all: bool) {
        if is_all {
            self.stage.rewind();
        }
        self.booking.count_stranded(&mut self.stage, &self.grant.tenant);
        self.booking.set_bytes(self.stage.memory_bytes());
    }
}

/// What a request has been counted as. Dropping it gives that back.
pub struct Booking {
    account: Arc<Account>,
    bytes: u64,
    stranded_bytes: u64,
    /// All of `bytes` while it is asleep.
    asleep_bytes: u64,
    is_call: bool,
}

impl Booking {
    pub fn new(account: &Arc<Account>) -> Self {
        Self {
            account: account.clone(),
            bytes: 0,
            stranded_bytes: 0,
            asleep_bytes: 0,
            is_call: false,
        }
    }

    /// Counts the request as it is now. After an error it must end.
    pub fn update(&mut self, stage: &mut Stage, tenant: &Tenant) -> Result<(), Error> {
        let refuse = |what: String| {
            let message =
                format!("the tenant is at its quota of {what}; send fewer at once, or raise it");
            Err(Error::new(ErrorKind::Limit, message))
        };
        if stage.is_call() && !self.is_call {
            self.is_call = self.account.calls.try_take(1);
            if !self.is_call {
                return refuse(format!("{} calls in flight", self.account.calls.limit()));
            }
        }
        self.count_stranded(stage, tenant);
        let (before, bytes) = (self.bytes, stage.memory_bytes());
        self.set_bytes(bytes);
        let was_asleep = self.asleep_bytes > 0;
        let all_asleep_bytes = self.set_asleep_bytes(if stage.is_asleep() { bytes } else { 0 });
        let memory = &self.account.memory;
        // They must leave room for the requests that would wake them.
        if self.asleep_bytes > 0 && !was_asleep && all_asleep_bytes > memory.limit() / 2 {
            return refuse(format!("{} bytes for calls that wait", memory.limit() / 2));
        }
        // A request by itself is bounded by its own limits.
        let is_excused =
            memory.held() == bytes && (bytes <= SMALL_BYTES || !memory.commons().is_overrun());
        if bytes > before
            && memory.held() > memory.limit()
            && !is_excused
            && !stage.is_irrevocable()
        {
            return refuse(format!("{} bytes for requests in flight", memory.limit()));
        }
        Ok(())
    }

    /// Rewinds a call whose records the store has since moved or replaced, if such ones hold too much.
    fn count_stranded(&mut self, stage: &mut Stage, tenant: &Tenant) {
        let (share, bytes) = (&self.account.stranded, stage.stranded_bytes(tenant));
        if bytes != self.stranded_bytes {
            share.add(-(std::mem::take(&mut self.stranded_bytes) as i64));
            if bytes == 0 || share.try_take(bytes) {
                self.stranded_bytes = bytes
            } else {
                stage.rewind()
            }
        }
    }

    /// Returns those of all the tenant's calls.
    fn set_asleep_bytes(&mut self, bytes: u64) -> u64 {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.asleep_bytes, bytes));
        self.account.asleep_bytes.fetch_add(change, Relaxed).wrapping_add(change)
    }

    fn set_bytes(&mut self, bytes: u64) {
        if bytes != self.bytes {
            self.account
                .memory
                .add(bytes as i64 - std::mem::replace(&mut self.bytes, bytes) as i64);
        }
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.set_bytes(0);
        self.set_asleep_bytes(0);
        if self.is_call {
            self.account.calls.add(-1);
        }
        if self.stranded_bytes != 0 {
            self.account.stranded.add(-(self.stranded_bytes as i64));
        }
    }
}
