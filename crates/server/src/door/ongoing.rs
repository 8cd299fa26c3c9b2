//! A command that may need more than one slice.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tenon_dispatch::Next;
use tenon_resp::Writer;
use tenon_store::Table;
use tenon_store::engine::Clearing;

use super::library::Errand;
use super::records::refusal;
use super::refuse;
use super::sequence::Sequence;
use crate::operation::{Executor, Unfinished};
use crate::pending::Stage;
use crate::tenants::Grant;

/// How long it runs before others get their turn.
const SLICE: Duration = Duration::from_micros(100);

#[expect(clippy::large_enum_variant, reason = "it lies in a box")]
pub enum Ongoing {
    Sequence(Sequence),
    Clearing(Clearing),
    /// `DBSIZE` by the store's count, which is right only while no slot of the tenant moves.
    Count(Table),
    Errand(Arc<Errand>),
}

impl Ongoing {
    /// Runs a slice of it, and replies if that is the last.
    pub fn run(
        mut self: Box<Self>,
        executor: &mut Executor,
        grant: &Arc<Grant>,
        mut reply: Writer,
    ) -> Unfinished {
        let deadline = Instant::now() + SLICE;
        let next = match &mut *self {
            Self::Sequence(sequence) => sequence.run(executor, (grant, deadline), &mut reply),
            Self::Errand(errand) => errand.poll(executor.waker, reply.out),
            Self::Count(table) => match grant.tenant.poll_settled(executor.turn, executor.waker) {
                Poll::Pending => Next::Wait,
                Poll::Ready(Ok(())) => {
                    grant.tenant.ask_for_reaping();
                    reply.integer(grant.tenant.count(&(*table..=*table), executor.turn) as i64);
                    Next::Done
                }
                Poll::Ready(Err(error)) => fail(&mut reply, error),
            },
            Self::Clearing(clearing) => loop {
                match clearing.step(executor.turn, executor.waker) {
                    Poll::Pending => break Next::Wait,
                    Poll::Ready(Ok(true)) if Instant::now() < deadline => continue,
                    Poll::Ready(Ok(true)) => break Next::Finish,
                    Poll::Ready(Ok(false)) => reply.ok(),
                    Poll::Ready(Err(error)) => break fail(&mut reply, error),
                }
                break Next::Done;
            },
        };
        (next != Next::Done).then(|| Box::new((Stage::Door(self), next)))
    }

    /// Whether it will take effect whatever happens, so that it must not be answered with an error.
    pub fn is_irrevocable(&self) -> bool {
        match self {
            Self::Sequence(_) | Self::Count(_) => false,
            Self::Clearing(clearing) => clearing.has_begun(),
            Self::Errand(_) => true,
        }
    }

    pub fn sequence(&mut self) -> Option<&mut Sequence> {
        if let Self::Sequence(sequence) = self { Some(sequence) } else { None }
    }

    pub fn memory_bytes(&mut self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Sequence(sequence) => sequence.memory_bytes(),
                Self::Clearing(_) | Self::Count(_) => 0,
                Self::Errand(errand) => errand.memory_bytes,
            }
    }
}

fn fail(reply: &mut Writer, error: tenon_store::Error) -> Next {
    let start = reply.out.len();
    refuse(reply, start, &refusal(error));
    Next::Done
}
