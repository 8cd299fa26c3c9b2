//! Runs a call to its end on the caller's own thread.

use std::cell::Cell;
use std::task::{Poll, ready};

use tenon_protocol::{Error, FromValue, IntoArgs, List};
use tenon_store::engine::{Turn, block_on, with_turn};

use crate::frame::KEPT_BYTES;
use crate::{Extensions, Pace, Progress, Runner, store_error};

impl Extensions {
    /// Runs `extension.function` on this thread as one transaction, and returns its result.
    pub fn call<T: FromValue>(&self, function: &str, args: impl IntoArgs) -> Result<T, Error> {
        thread_local! {
            static SPARE: Cell<Option<(Runner, [Vec<u8>; 2])>> = const { Cell::new(None) };
        }
        let (mut runner, [mut encoded, mut out]) = match SPARE.try_with(Cell::take) {
            Ok(Some(spare)) => spare,
            _ => (Runner::new(Pace::Own)?, Default::default()),
        };
        args.encode(&mut encoded);
        let (mut suspended, mut seen_epoch) = (None, 0);
        let outcome = block_on(|waker| {
            loop {
                let mut step = |turn: &Turn| {
                    Poll::Ready(match suspended.take() {
                        Some(call) => runner.resume(call, (turn, waker), &mut out),
                        None => match ready!(self.poll_find(function.as_bytes(), turn, waker)) {
                            Ok(found) => runner.start(
                                (found, self.tenant()),
                                (List::checked(&encoded), None),
                                (turn, waker),
                                &mut out,
                            ),
                            Err(error) => Progress::Ended(Err(error)),
                        },
                    })
                };
                let progress;
                (progress, seen_epoch) = with_turn(|turn| (step(turn), turn.take_seen_epoch()));
                match ready!(progress) {
                    Progress::Ended(outcome) => break Poll::Ready(outcome),
                    Progress::Yielded(call) | Progress::SetAside(call) => suspended = Some(call),
                    Progress::Waiting(call) => {
                        suspended = Some(call);
                        break Poll::Pending;
                    }
                }
            }
        });
        let outcome = self.tenant().wait_for_release(seen_epoch).and(outcome);
        let result = outcome.map_err(store_error).flatten().and_then(|()| T::decode(&out));
        let buffers = [encoded, out].map(|mut buffer| {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
            buffer
        });
        _ = SPARE.try_with(|spare| spare.set(Some((runner, buffers))));
        result
    }
}
