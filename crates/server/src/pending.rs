//! A request that has begun and not ended, counted against its tenant's quotas.

use std::sync::Arc;

use tenon_protocol::{Error, ErrorKind, RequestId};
use tenon_runtime::Call;
use tenon_store::engine::Txn;

use crate::account::Account;
use crate::grant::Grant;

/// However much other tenants hold, a request may have this.
const SMALL_BYTES: u64 = 64 << 10;

pub struct Pending {
    pub id: RequestId,
    pub grant: Arc<Grant>,
    pub stage: Stage,
    pub booking: Booking,
}

pub enum Stage {
    Call(Call),
    /// The encoded request, between two attempts.
    Retry(Vec<u8>, Box<Txn>),
    /// The encoded call, while its extension is being loaded.
    Load(Vec<u8>),
}

impl Stage {
    /// What its transaction holds, with the cold records that it has asked for.
    pub fn transaction_bytes(&mut self) -> usize {
        match self {
            Self::Call(call) => call.transaction_bytes(),
            Self::Retry(encoded, txn) => encoded.len() + txn.memory_bytes(),
            Self::Load(encoded) => encoded.len(),
        }
    }

    fn memory_bytes(&mut self) -> u64 {
        let bytes = match self {
            Self::Call(call) => call.memory_bytes(),
            _ => size_of::<Txn>() + self.transaction_bytes(),
        };
        (size_of::<Pending>() + bytes) as u64
    }
}

impl Pending {
    /// Lets go of all that it has read and done. It starts over when it is resumed.
    pub fn rewind(&mut self) {
        match &mut self.stage {
            Stage::Call(call) => call.rewind(),
            Stage::Retry(_, txn) => **txn = Txn::default(),
            Stage::Load(_) => {}
        }
        self.booking.set_bytes(self.stage.memory_bytes());
    }
}

/// What a request has been counted as. Dropping it gives that back.
pub struct Booking {
    account: Arc<Account>,
    bytes: u64,
    is_call: bool,
}

impl Booking {
    pub fn new(account: &Arc<Account>) -> Self {
        Self { account: account.clone(), bytes: 0, is_call: false }
    }

    /// Counts the request as it is now. After an error it must end.
    pub fn update(&mut self, stage: &mut Stage) -> Result<(), Error> {
        let refuse = |what: String| {
            let message =
                format!("the tenant is at its quota of {what}; send fewer at once, or raise it");
            Err(Error::new(ErrorKind::Limit, message))
        };
        if matches!(stage, Stage::Call(_)) && !self.is_call {
            self.is_call = self.account.calls.try_take(1);
            if !self.is_call {
                return refuse(format!("{} calls in flight", self.account.calls.limit()));
            }
        }
        let (before, bytes) = (self.bytes, stage.memory_bytes());
        self.set_bytes(bytes);
        let memory = &self.account.memory;
        // A request by itself is bounded by its own limits.
        let is_excused =
            memory.held() == bytes && (bytes <= SMALL_BYTES || !memory.commons().is_overrun());
        if bytes > before && memory.held() > memory.limit() && !is_excused {
            return refuse(format!("{} bytes for requests in flight", memory.limit()));
        }
        Ok(())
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
        if self.is_call {
            self.account.calls.add(-1);
        }
    }
}
