//! What a thread needs to run extension code.

use std::{io, mem};

use tenon_protocol::{Error, ErrorKind};

use crate::Pace;
use crate::stack::Stack;
use crate::watchdog::Watchdog;

pub struct Thread {
    pub stack: Stack,
    pub watchdog: Watchdog,
    spare: Option<Stack>,
}

impl Thread {
    pub fn new(pace: Pace) -> Result<Self, Error> {
        let (stack, watchdog) =
            (Stack::new().map_err(lacking)?, Watchdog::new(pace).map_err(lacking)?);
        Ok(Self { stack, watchdog, spare: None })
    }

    /// Gives its stack away, and goes on with another.
    pub fn take_stack(&mut self) -> Result<Stack, Error> {
        let next = self.spare.take().map_or_else(Stack::new, Ok).map_err(lacking)?;
        Ok(mem::replace(&mut self.stack, next))
    }

    /// Keeps a stack that is no longer in use, unless it has one to spare.
    pub fn give_back(&mut self, stack: Stack) {
        self.spare.get_or_insert(stack);
    }
}

fn lacking(cause: io::Error) -> Error {
    let message = format!("the system has no stack or timer to spare for a call: {cause}");
    Error::new(ErrorKind::Unavailable, message)
}
