//! Calls that are parts of a larger transaction, which their caller begins and ends.

use std::mem;
use std::sync::Arc;

use tenon_protocol::{Error, ErrorKind};
use tenon_store::Tenant;
use tenon_store::engine::Txn;

use crate::Function;
use crate::attempt::Step;
use crate::frame::Exit;
use crate::log::Lines;
use crate::running::State;

/// A transaction that calls can take part in. Between slices it is the caller's again.
///
/// Begin a [part](Txn::begin_part) before each call, and undo it if the call fails.
#[derive(Default)]
pub struct Joint {
    /// The transaction.
    pub txn: Txn,
    /// What the attempt's calls have logged.
    logged: Vec<(Arc<Function>, Lines)>,
    logged_bytes: usize,
}

impl Joint {
    /// The memory that the attempt holds.
    pub fn memory_bytes(&self) -> usize {
        self.txn.memory_bytes() + self.logged_bytes
    }

    /// Call it when an attempt has ended. Only the last one's lines reach the extensions' logs.
    pub fn end_attempt(&mut self, tenant: &Tenant, is_last: bool) {
        self.logged_bytes = 0;
        let logged = self.logged.drain(..).filter(|_| is_last);
        logged.for_each(|(function, lines)| function.append_to_log(tenant, lines));
    }

    pub(crate) fn lend(&mut self, state: &mut State) {
        mem::swap(&mut self.txn, &mut state.txn);
        state.is_joined = true;
    }

    pub(crate) fn take_back(&mut self, state: &mut State, ended: Option<&Arc<Function>>) {
        mem::swap(&mut self.txn, &mut state.txn);
        state.is_joined = false;
        if let Some(function) = ended.filter(|_| !state.lines.is_empty()) {
            self.logged_bytes += state.lines.memory_bytes();
            self.logged.push((function.clone(), mem::take(&mut state.lines)));
        }
    }
}

/// What the end of a function means for a call that does not commit by itself.
#[cold]
pub fn end_part(exit: Exit) -> Step {
    Step::Ended(match exit {
        Exit::Failed(error) => Err(error),
        Exit::Waits(_) => Err(Error::new(
            ErrorKind::Invalid,
            "a call cannot wait inside a larger transaction; make it by itself",
        )),
        _ => Ok(()),
    })
}
